//! An upstream's tools.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, OnceLock},
};

use serde_json::Value;

use super::schema::{Schema, declared_names};
use crate::domain::Pin;

pub struct Catalog {
    pub tools: Vec<Arc<Tool>>,
    by_name: HashMap<String, Arc<Tool>>,
    pub capabilities: Value,
    pub instructions: Option<String>,
    /// Set once the ledger has compared these tools with their pins.
    pub observed: tokio::sync::OnceCell<()>,
}

impl Catalog {
    /// Of two tools with one name, the first is kept.
    pub fn new(definitions: Vec<Value>, capabilities: Value, instructions: Option<String>) -> Self {
        let tool = |definition: Value| {
            let name = definition["name"].as_str().filter(|name| !name.is_empty())?.to_owned();
            let pin = Pin::of(&name, &definition);
            Some(Arc::new(Tool {
                pin,
                name,
                schema: Arc::new(definition["inputSchema"].clone()),
                arguments: declared_names(&definition["inputSchema"]),
                definition,
                input: OnceLock::new(),
            }))
        };
        let (mut tools, mut by_name) = (Vec::new(), HashMap::new());
        for tool in definitions.into_iter().filter_map(tool) {
            by_name.entry(tool.name.clone()).or_insert_with(|| {
                tools.push(tool.clone());
                tool
            });
        }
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
    arguments: BTreeSet<String>,
    input: OnceLock<Schema>,
}

impl Tool {
    pub fn has_argument(&self, name: &str) -> bool {
        self.arguments.contains(name)
    }

    /// It is compiled when it is first needed, since most tools are never called.
    pub fn input(&self) -> &Schema {
        self.input.get_or_init(|| Schema::new(&self.schema))
    }

    pub fn flaws(&self, arguments: &Value) -> Vec<String> {
        self.input().flaws(arguments, &self.arguments)
    }

    pub fn may_return(&self, structured: &Value) -> bool {
        self.definition.get("outputSchema").is_none_or(|it| Schema::new(it).accepts(structured))
    }
}
