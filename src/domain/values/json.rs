//! Canonical JSON, and paths into JSON.

use std::{borrow::Cow, collections::BTreeMap, fmt, str::FromStr};

use serde::{Serialize, Serializer};

use serde_json::{Map, Value};

use super::{parse::serde_as_text, problem::Problem, text::quoted};

pub type Object = Map<String, Value>;

/// Writes no spaces, keys in code point order, and numbers digit for digit. RFC 8785 passes
/// numbers through a float, which would give two different calls one hash.
pub fn canonical(value: &Value) -> String {
    serde_json::to_string(&Sorted(value)).expect("a JSON value can be written as JSON")
}

/// Writes an object from its fields, as [`canonical`] would.
pub fn canonical_object(fields: &BTreeMap<&str, Value>) -> String {
    let mut text = Vec::with_capacity(1024);
    let sorted = fields.iter().map(|(name, it)| (name, Sorted(it)));
    serde_json::Serializer::new(&mut text)
        .collect_map(sorted)
        .expect("a JSON value can be written as JSON");
    String::from_utf8(text).expect("JSON is UTF-8")
}

/// Everywhere else, an object's keys keep the order in which they came.
struct Sorted<'a>(&'a Value);

impl Serialize for Sorted<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Array(items) => to.collect_seq(items.iter().map(Sorted)),
            Value::Object(fields) => {
                BTreeMap::from_iter(fields.iter().map(|(name, it)| (name, Sorted(it))))
                    .serialize(to)
            }
            scalar => scalar.serialize(to),
        }
    }
}

/// Converts through text, because that is the only way in which serde keeps every number's digits.
pub fn typed<T: serde::de::DeserializeOwned>(value: &Value) -> serde_json::Result<T> {
    serde_json::from_str(&serde_json::to_string(value)?)
}

/// Puts U+FFFD in the place of each half of a surrogate pair that stands alone. JavaScript writes
/// one when it cuts a string in the middle of an emoji, and serde_json refuses the whole text.
pub fn mend_surrogates(text: &mut [u8]) {
    let unit = |text: &[u8], at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(gap) = text.get(at..).and_then(|it| it.iter().position(|byte| *byte == b'\\')) {
        at += gap;
        match (unit(text, at), unit(text, at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at += 10,
            (Some(0xd800..=0xdfff), _) => text[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
}

/// Reads `10`, `10.0` and `"10"` alike.
pub fn whole_number(value: &Value) -> Option<i64> {
    let text = scalar_text(value)?;
    let (whole, decimals) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
    whole.parse().ok().filter(|_| decimals.bytes().all(|digit| digit == b'0'))
}

/// Why `value` could not be stored and read back as the same value, if it could not.
pub fn hazard(value: &Value, levels: usize) -> Option<&'static str> {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => Some("nested too deeply"),
        Value::Array(items) => items.iter().find_map(|item| hazard(item, levels - 1)),
        Value::Object(object) => object.iter().find_map(|(key, item)| {
            // serde_json gives such keys a meaning of its own when it reads them.
            let reserved =
                key.starts_with("$serde_json::private").then_some("using a reserved key");
            reserved.or_else(|| hazard(item, levels - 1))
        }),
        Value::Number(number) => {
            let (digits, exponent) =
                number.as_str().split_once(['e', 'E']).unwrap_or((number.as_str(), ""));
            (digits.len() > 400 || exponent.len() > 4)
                .then_some("holding a number that is too long")
        }
        _ => None,
    }
}

/// Whether reading `text` as `value` dropped a field, as happens to the first of two with one name.
pub fn has_lost_fields(text: &[u8], value: &Value) -> bool {
    fields_in(text) != fields_in(canonical(value).as_bytes())
}

fn fields_in(text: &[u8]) -> usize {
    let mut scanner = StringScanner::default();
    text.iter().filter(|byte| scanner.is_outside(**byte) && **byte == b':').count()
}

/// Follows JSON text byte by byte, to tell its punctuation from the contents of its strings.
#[derive(Default)]
pub struct StringScanner {
    in_string: bool,
    escaped: bool,
}

impl StringScanner {
    /// Takes the next byte, and says whether the text is then outside every string.
    pub fn is_outside(&mut self, byte: u8) -> bool {
        self.in_string ^= byte == b'"' && !self.escaped;
        self.escaped = byte == b'\\' && self.in_string && !self.escaped;
        !self.in_string
    }
}

/// Leaves out every field that is null or empty.
pub fn without_blanks(value: Value) -> Value {
    let is_blank = |it: &Value| {
        it.is_null()
            || it.as_array().is_some_and(Vec::is_empty)
            || it.as_object().is_some_and(Map::is_empty)
    };
    match value {
        Value::Array(items) => items.into_iter().map(without_blanks).collect(),
        Value::Object(fields) => {
            let fields = fields.into_iter().map(|(name, it)| (name, without_blanks(it)));
            fields.filter(|(_, it)| !is_blank(it)).collect()
        }
        other => other,
    }
}

/// The text of a string, number or boolean.
pub fn scalar_text(value: &Value) -> Option<Cow<'_, str>> {
    match value {
        Value::String(text) => Some(text.into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into()),
        _ => None,
    }
}

/// The path to the first place where two values differ.
pub fn first_difference(a: &Value, b: &Value) -> Option<Vec<String>> {
    let (Value::Object(left), Value::Object(right)) = (a, b) else {
        return (a != b).then(Vec::new);
    };
    left.keys().chain(right.keys()).find_map(|key| {
        let mut path = match (left.get(key), right.get(key)) {
            (Some(a), Some(b)) => first_difference(a, b)?,
            _ => Vec::new(),
        };
        path.insert(0, key.clone());
        Some(path)
    })
}

/// Keys and list positions joined by dots, as in `items.0.name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path(String);

impl Path {
    /// A `null` counts as absent.
    pub fn find<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let found = self.0.split('.').try_fold(root, |value, step| match value {
            Value::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => value.get(step),
        });
        found.filter(|value| !value.is_null())
    }

    /// Makes objects on the way. It is `None` if something else stands there.
    pub fn set(&self, root: &mut Value, value: Value) -> Option<()> {
        *self.0.split('.').try_fold(root, |place, step| match place {
            Value::Array(items) => items.get_mut(step.parse::<usize>().ok()?),
            Value::Object(_) | Value::Null => Some(&mut place[step]),
            _ => None,
        })? = value;
        Some(())
    }

    /// This is false only if a JSON Schema plainly rules this path out.
    pub fn may_be_in(&self, mut schema: &Value) -> bool {
        for step in self.0.split('.') {
            let item = step.parse::<usize>().ok().and(schema.get("items"));
            match schema["properties"].get(step).or(item) {
                Some(inner) => schema = inner,
                None => {
                    return schema["additionalProperties"] != false && schema["type"] != "string";
                }
            }
        }
        true
    }

    pub fn text<'a>(&self, root: &'a Value) -> Option<Cow<'a, str>> {
        scalar_text(self.find(root)?)
    }
}

impl FromStr for Path {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.trim().split('.').any(|step| step.is_empty() || step.contains(['/', '['])) {
            let cause = format!("{} is not a path", quoted(text));
            return Err(Problem::new(cause, "join keys with dots, as in \"items.0.name\""));
        }
        Ok(Self(text.trim().to_owned()))
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
serde_as_text!(Path);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_surrogate_is_replaced() {
        let cases = [
            (r#""cut \ud83d""#, "cut \u{fffd}"),
            (r#""\ude00\uD83D\ud83d\ude00""#, "\u{fffd}\u{fffd}😀"),
            (r#""\\ud83d \u00e9""#, r"\ud83d é"),
        ];
        for (text, expected) in cases {
            let mut bytes = text.as_bytes().to_vec();
            mend_surrogates(&mut bytes);
            assert_eq!(serde_json::from_slice::<String>(&bytes).unwrap(), expected);
        }
    }

    /// Every stored hash rests on this. It fails if `arbitrary_precision` is turned off.
    #[test]
    fn the_canonical_form_is_fixed() {
        let value =
            serde_json::from_str(r#"{ "b": [10.10, 18446744073709551617], "a": "\u00e9\n\/" }"#);
        assert_eq!(canonical(&value.unwrap()), r#"{"a":"é\n/","b":[10.10,18446744073709551617]}"#);
    }

    /// It fails if a dependency turns on serde_json's `raw_value`.
    #[test]
    fn a_string_is_never_parsed_again() {
        let text = r#"{"$serde_json::private::RawValue":"[[1]]"}"#;
        assert_eq!(canonical(&serde_json::from_str(text).unwrap()), text);
    }

    #[test]
    fn values_that_would_not_read_back_are_hazards() {
        let reserved = serde_json::json!({"a": {"$serde_json::private::Number": "1", "b": 2}});
        assert!(hazard(&reserved, 64).is_some());
        assert!(hazard(&serde_json::from_str("[1e999999999]").unwrap(), 64).is_some());
        assert!(hazard(&serde_json::json!([[1]]), 1).is_some());
        assert!(hazard(&serde_json::json!([[1]]), 2).is_none());
    }
}
