//! Values as people write them in TOML: keywords, periods, patterns, and one-or-many lists.

use std::{fmt, marker::PhantomData, ops::Deref, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{problem::Problem, text::quoted};

/// Serialises a type through `Display` and `FromStr`.
macro_rules! serde_as_text {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                $crate::written::one(from)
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
            type Err = $crate::problem::Problem;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let found = Self::ALL.iter().find(|it| it.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| {
                    let cause = format!("{} is not a choice here", $crate::text::quoted(text));
                    Self::Err::unknown_word(cause, text, [$($word),+])
                })
            }
        }
        $crate::written::serde_as_text!($name);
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

/// A name, in which `*` and `?` are wildcards.
#[derive(Clone, Debug)]
pub struct Glob(wildmatch::WildMatch);

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        self.0.matches(name)
    }

    pub fn is_literal(&self) -> bool {
        !self.to_string().contains(['*', '?'])
    }
}

impl List<Glob> {
    pub fn matches(&self, name: &str) -> bool {
        self.iter().any(|glob| glob.matches(name))
    }

    /// Like `matches`, but a list that was left out narrows nothing.
    pub fn admits(&self, name: &str) -> bool {
        self.is_empty() || self.matches(name)
    }
}

impl FromStr for Glob {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match text.trim() {
            "" => Err(Problem::new("this name is empty", "write a name, or \"*\" for all")),
            name => Ok(Self(wildmatch::WildMatch::new(name))),
        }
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
serde_as_text!(Glob);

/// A regular expression that must match a whole value.
#[derive(Clone, Debug)]
pub struct Pattern {
    source: String,
    whole: regex::Regex,
}

impl Pattern {
    pub fn matches(&self, text: &str) -> bool {
        self.whole.is_match(text)
    }
}

impl FromStr for Pattern {
    type Err = Problem;

    fn from_str(source: &str) -> Result<Self, Problem> {
        let whole = regex::Regex::new(&format!(r"\A(?s:{source})\z")).map_err(|error| {
            let detail = error.to_string().lines().last().unwrap_or_default().to_owned();
            Problem::new(
                format!("{} is not a regular expression ({detail})", quoted(source)),
                "put a backslash before each of .*+?()[]{}| that stands for itself",
            )
        })?;
        Ok(Self { source: source.to_owned(), whole })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
serde_as_text!(Pattern);

/// A length of time, above zero and at most ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    const LONGEST: Self = Self::hours(24 * 3660);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::seconds(hours * 3600)
    }

    pub fn after(self, time: Timestamp) -> Timestamp {
        time.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }

    pub fn before(self, time: Timestamp) -> Timestamp {
        time.checked_sub(self.0).unwrap_or(Timestamp::MIN)
    }
}

impl FromStr for Period {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        // A lone "M" means months to some people and minutes to others.
        let ambiguous = text.trim().ends_with('M');
        match humantime::parse_duration(&text.trim().to_lowercase()).map(Self) {
            Ok(period) if !ambiguous && !period.0.is_zero() && period <= Self::LONGEST => {
                Ok(period)
            }
            _ => Err(Problem::new(
                format!("{} is not a length of time between 1 ms and 10 years", quoted(text)),
                "write a number and a unit, as in \"30s\", \"15m\", \"24h\" or \"7d\"",
            )),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let units = [("d", 86_400_000, 2), ("h", 3_600_000, 1), ("m", 60_000, 1), ("s", 1000, 1)];
        let fits = |(_, size, least): &(&str, u128, u128)| {
            millis.is_multiple_of(*size) && millis / size >= *least
        };
        let (unit, size, _) = units.into_iter().find(fits).unwrap_or(("ms", 1, 1));
        write!(f, "{}{unit}", millis / size)
    }
}
serde_as_text!(Period);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_people_type_them() {
        for (typed, shown) in
            [("24H", "24h"), (" 30 min", "30m"), ("7 days", "7d"), ("1.5s", "1500ms")]
        {
            assert_eq!(typed.parse::<Period>().unwrap().to_string(), shown);
        }
        for typed in ["24", "0s", "1M", "-1h", "100y", "soon"] {
            assert!(typed.parse::<Period>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_pattern_covers_the_whole_value() {
        let pattern: Pattern = "a|[0-9]+".parse().unwrap();
        assert!(pattern.matches("12"));
        assert!(!pattern.matches("a/../b") && !pattern.matches("12\n"));
    }
}
