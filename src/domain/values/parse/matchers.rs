//! Globs and regular expressions.

use std::{fmt, str::FromStr};

use super::{List, serde_as_text};
use crate::domain::values::{problem::Problem, text::quoted};

/// A name, in which `*` and `?` are wildcards.
#[derive(Clone, Debug, PartialEq)]
pub struct Glob {
    pattern: wildmatch::WildMatch,
    prefix: String,
}

impl Glob {
    pub fn matches(&self, name: &str) -> bool {
        name.starts_with(&self.prefix) && self.pattern.matches(name)
    }

    /// What comes before the first wildcard.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn is_literal(&self) -> bool {
        self.to_string() == self.prefix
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
            name => Ok(Self {
                pattern: wildmatch::WildMatch::new(name),
                prefix: name.split(['*', '?']).next().unwrap_or_default().to_owned(),
            }),
        }
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.pattern.fmt(f)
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

    /// What the group `(?<id>…)` matches, if the pattern has one.
    pub fn id_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(self.whole.captures(text)?.name("id")?.as_str())
    }
}

impl FromStr for Pattern {
    type Err = Problem;

    fn from_str(source: &str) -> Result<Self, Problem> {
        let whole = compile(source, &format!(r"\A(?s:{source})\z"))?;
        Ok(Self { source: source.to_owned(), whole })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}
serde_as_text!(Pattern);

/// A regular expression that may match anywhere in a value.
#[derive(Clone, Debug)]
pub struct Search(regex::Regex);

impl Search {
    pub fn finds(&self, text: &str) -> bool {
        self.0.is_match(text)
    }
}

impl FromStr for Search {
    type Err = Problem;

    fn from_str(source: &str) -> Result<Self, Problem> {
        compile(source, source).map(Self)
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
serde_as_text!(Search);

fn compile(written: &str, expression: &str) -> Result<regex::Regex, Problem> {
    regex::Regex::new(expression).map_err(|error| {
        let detail = error.to_string().lines().last().unwrap_or_default().to_owned();
        Problem::new(
            format!("{} is not a regular expression ({detail})", quoted(written)),
            "put a backslash before each of .*+?()[]{}| that stands for itself",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_the_whole_value() {
        let pattern: Pattern = "a|[0-9]+".parse().unwrap();
        assert!(pattern.matches("12"));
        assert!(!pattern.matches("a/../b") && !pattern.matches("12\n"));
    }
}
