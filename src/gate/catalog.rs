//! An upstream's tools, and the checking of arguments against their schemas.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use jsonschema::{ValidationError, Validator, error::ValidationErrorKind};
use serde_json::Value;

use crate::domain::{Pin, Problem, clipped, quoted, visible};

const MAX_FLAWS: usize = 5;

pub struct Catalog {
    pub tools: Vec<Arc<Tool>>,
    by_name: HashMap<String, Arc<Tool>>,
    pub capabilities: Value,
    pub instructions: Option<String>,
    /// Set once the ledger has compared these tools with their pins.
    pub observed: tokio::sync::OnceCell<()>,
}

impl Catalog {
    pub fn new(definitions: Vec<Value>, capabilities: Value, instructions: Option<String>) -> Self {
        let tool = |definition: Value| {
            let name = definition["name"].as_str().filter(|name| !name.is_empty())?.to_owned();
            Some(Arc::new(Tool {
                pin: Pin::of(&name, &definition),
                name,
                schema: Arc::new(definition["inputSchema"].clone()),
                definition,
                validator: OnceLock::new(),
            }))
        };
        let tools: Vec<_> = definitions.into_iter().filter_map(tool).collect();
        let by_name = tools.iter().rev().map(|tool| (tool.name.clone(), tool.clone())).collect();
        Self { tools, by_name, capabilities, instructions, observed: tokio::sync::OnceCell::new() }
    }

    pub fn tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.by_name.get(name)
    }
}

pub struct Tool {
    pub name: String,
    /// As the upstream listed it.
    pub definition: Value,
    pub schema: Arc<Value>,
    pub pin: Pin,
    validator: OnceLock<Result<Validator, String>>,
}

impl Tool {
    pub fn has_argument(&self, name: &str) -> bool {
        self.schema["properties"].get(name).is_some()
    }

    /// What is wrong with the arguments. Remote references are never fetched: jsonschema is built
    /// without the means.
    pub fn flaws(&self, arguments: &Value) -> Vec<String> {
        let compile = || jsonschema::validator_for(&self.schema).map_err(|error| error.to_string());
        match self.validator.get_or_init(compile) {
            Ok(validator) => validator
                .iter_errors(arguments)
                .take(MAX_FLAWS)
                .map(|it| self.explain(&it))
                .collect(),
            Err(error) => {
                vec![format!(
                    "the tool's own schema cannot be checked: {}",
                    visible(&clipped(error, 200))
                )]
            }
        }
    }

    fn explain(&self, error: &ValidationError) -> String {
        let path = error.instance_path().to_string().trim_start_matches('/').replace('/', ".");
        if let ValidationErrorKind::AdditionalProperties { unexpected } = error.kind()
            && let Some(name) = unexpected.first()
            && path.is_empty()
        {
            let known = self.schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
            let cause = format!("{} is not an argument of this tool", quoted(name));
            return Problem::unknown_word(cause, &clipped(name, 80), known.map(String::as_str))
                .one_line();
        }
        let place = if path.is_empty() { "arguments" } else { &path };
        visible(&clipped(
            &format!("{}: {}", clipped(place, 80), error.masked_with("the value")),
            300,
        ))
    }
}
