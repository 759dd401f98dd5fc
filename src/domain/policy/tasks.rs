//! Which agents are answered with an MCP task when a call of theirs is held.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::domain::values::parse::{Glob, List};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// The agents that get no tasks. Some SDKs wait for one inside their call, for hours.
    off_for: List<Glob>,
}

impl TaskSettings {
    pub fn are_for(&self, agent: &str) -> bool {
        !self.off_for.matches(agent)
    }
}
