//! A tool's definition in the form that is pinned.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::domain::values::json::{Object, canonical, scalar_text};

/// A date, with or without a time and a zone, or the seconds or milliseconds since 1970.
static TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\A(\d{4}-\d\d-\d\d([Tt ][\d:.]+ ?([Zz]|UTC|[+-][\d:]+)?)?|(1[7-9]|2\d)\d{8}(\d{3}|\.\d+)?)\z")
        .expect("the pattern is a constant")
});

#[derive(Clone, Debug)]
pub struct Pin {
    pub tool: String,
    pub digest: String,
    pub definition: String,
}

impl Pin {
    pub fn of(tool: &str, definition: &Value) -> Self {
        let mut steady = definition.clone();
        with_moving_defaults(&mut steady, &|schema| schema["default"] = "(a time)".into());
        let definition = canonical(&steady);
        Self {
            tool: tool.to_owned(),
            digest: blake3::hash(definition.as_bytes()).to_hex().to_string(),
            definition,
        }
    }
}

/// A definition as it can be offered later, when the time in a default would be stale.
pub fn without_moving_defaults(definition: &Value) -> Value {
    let mut steady = definition.clone();
    with_moving_defaults(&mut steady, &|schema| drop(schema.shift_remove("default")));
    steady
}

/// Some servers give the current time as an argument's default.
fn with_moving_defaults(value: &mut Value, change: &impl Fn(&mut Object)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| with_moving_defaults(item, change)),
        Value::Object(fields) => {
            if fields.get("default").and_then(scalar_text).is_some_and(|it| TIME.is_match(&it)) {
                change(fields);
            }
            fields.values_mut().for_each(|field| with_moving_defaults(field, change));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_default_that_is_a_time_may_move() {
        let cases = [
            (json!("2026-12-01T09:00:00.123Z"), json!("2026-12-02T10:00:00+01:00"), true),
            (json!("2026-12-01T09:00:00.123456"), json!("2026-12-01 09:00:01"), true),
            (json!("2026-12-01"), json!("2026-12-02"), true),
            (json!(1_798_000_000), json!(1_798_000_001_000_i64), true),
            (json!(25), json!(2500), false),
            (json!("2026-12-01"), json!("2026-12-01 and mail it out"), false),
        ];
        for (one, other, is_same) in cases {
            let digest = |default: &Value| Pin::of("t", &json!({"default": default})).digest;
            assert_eq!(digest(&one) == digest(&other), is_same, "{one} and {other}");
        }
    }
}
