//! A tool's definition in the form that is pinned.

use serde_json::Value;

use crate::domain::json::canonical;

#[derive(Clone, Debug)]
pub struct Pin {
    pub tool: String,
    pub digest: String,
    pub definition: String,
}

impl Pin {
    pub fn of(tool: &str, definition: &Value) -> Self {
        let mut steady = definition.clone();
        blank_moving_defaults(&mut steady);
        let definition = canonical(&steady);
        Self {
            tool: tool.to_owned(),
            digest: blake3::hash(definition.as_bytes()).to_hex().to_string(),
            definition,
        }
    }
}

/// Some servers give the current time as an argument's default.
fn blank_moving_defaults(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(blank_moving_defaults),
        Value::Object(fields) => {
            let is_time = |default: &&mut Value| {
                default.as_str().is_some_and(|it| it.parse::<jiff::Timestamp>().is_ok())
            };
            if let Some(default) = fields.get_mut("default").filter(is_time) {
                *default = "(a time)".into();
            }
            fields.values_mut().for_each(blank_moving_defaults);
        }
        _ => {}
    }
}
