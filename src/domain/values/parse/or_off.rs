//! Reads and writes a limit that the word "off" turns off. Use it with `#[serde(with)]`.

use std::{fmt, str::FromStr};

use serde::{Deserializer, Serialize, Serializer};

use crate::domain::values::{problem::Problem, text::quoted};

const OFF: &str = "off";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Count(pub u32);

super::schema_is!(Count, {"type": ["integer", "string"], "pattern": r"^(\d+|off)$"});

impl FromStr for Count {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        text.trim().parse().map(Self).map_err(|_| {
            Problem::new(format!("{} is not a count", quoted(text)), "write a whole number")
        })
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct OrOff<T>(Option<T>);

impl<T: FromStr<Err = Problem>> FromStr for OrOff<T> {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.trim().eq_ignore_ascii_case(OFF) {
            return Ok(Self(None));
        }
        let with_off = |it: Problem| Problem::new(it.cause, format!("{}, or \"{OFF}\"", it.fix));
        text.parse().map(|value| Self(Some(value))).map_err(with_off)
    }
}

pub fn deserialize<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: FromStr<Err = Problem>,
{
    super::one(from).map(|OrOff(value)| value)
}

pub fn serialize<S: Serializer, T: Serialize>(value: &Option<T>, to: S) -> Result<S::Ok, S::Error> {
    match value {
        Some(value) => value.serialize(to),
        None => to.serialize_str(OFF),
    }
}
