//! Values as people write them in TOML: keywords, periods, patterns, and one-or-many lists.

mod matchers;
pub mod or_off;
mod period;

use std::{borrow::Cow, fmt, marker::PhantomData, ops::Deref, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

pub use self::{
    matchers::{Glob, Pattern, Search},
    or_off::Count,
    period::Period,
};
use super::problem::Problem;

/// Gives a type the JSON Schema that an editor holds its values to.
macro_rules! schema_is {
    ($type:ty, $schema:tt) => {
        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use schema_is;

/// Serialises a type through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        $crate::domain::values::parse::serde_as_text!($type, {"type": "string"});
    };
    ($type:ty, $schema:tt) => {
        $crate::domain::values::parse::schema_is!($type, $schema);
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::domain::values::parse::one(from)
            }
        }
    };
}
pub(crate) use serde_as_text;

/// An enum whose variants are fixed words, read in any letter case.
macro_rules! keywords {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name { $($(#[$doc])* $variant,)+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }
        }
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }
        impl std::str::FromStr for $name {
            type Err = $crate::domain::values::problem::Problem;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| {
                    let cause = format!("{} is not a choice here", $crate::domain::values::text::quoted(text));
                    Self::Err::unknown_word(cause, text, [$($word),+])
                })
            }
        }
        $crate::domain::values::parse::serde_as_text!($name, {"type": "string", "enum": [$($word),+]});
    };
}
pub(crate) use keywords;

/// Reads one value from its text. A bare number is handed over as text too, so that the type can
/// answer with the form that it wants.
pub fn one<'de, D: Deserializer<'de>, T: FromStr<Err = Problem>>(from: D) -> Result<T, D::Error> {
    let mut values = from.deserialize_any(Texts { lists: false, item: PhantomData })?;
    values.pop().ok_or_else(|| de::Error::custom("a value is missing"))
}

struct Texts<T> {
    lists: bool,
    item: PhantomData<T>,
}

impl<'de, T: FromStr<Err = Problem>> de::Visitor<'de> for Texts<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.lists { "text in quotes, or a list of them" } else { "text in quotes" })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        Ok(vec![text.parse().map_err(E::custom)?])
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Vec<T>, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Vec<T>, E> {
        self.visit_str(&format!("{number:?}"))
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<Vec<T>, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        if !self.lists {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let mut values = Vec::new();
        while let Some(Item(value)) = items.next_element()? {
            values.push(value);
        }
        if values.is_empty() {
            let problem = Problem::new("this list is empty", "add a value, or remove the key");
            return Err(de::Error::custom(problem));
        }
        Ok(values)
    }
}

#[derive(Deserialize)]
#[serde(transparent, bound = "T: FromStr<Err = Problem>")]
struct Item<T>(#[serde(deserialize_with = "one")] T);

/// One value or a list of them. Empty only when the key was left out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: FromStr<Err = Problem>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Texts { lists: true, item: PhantomData }).map(Self)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("List of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let one = generator.subschema_for::<T>();
        json_schema!({"anyOf": [one, {"type": "array", "items": one, "minItems": 1}]})
    }
}

/// Text, a number or a boolean, kept as text.
#[derive(Clone, Debug)]
pub struct Literal(pub String);

impl FromStr for Literal {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
serde_as_text!(Literal, {"type": ["string", "number", "boolean"]});
