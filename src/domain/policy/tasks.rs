//! Which agents are answered with an MCP task when a call of theirs is held.

use serde::{Deserialize, Serialize};

use crate::domain::values::parse::{Glob, List};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TaskSettings {
    /// Some SDKs wait for a task inside their call, which would block these agents for hours.
    off_for: List<Glob>,
}

impl TaskSettings {
    pub fn are_for(&self, agent: &str) -> bool {
        !self.off_for.matches(agent)
    }
}
