//! What is known of the client that an agent runs in.

use rmcp::{RoleServer, service::RequestContext};

/// Some frameworks give up on a call after five seconds.
const SHORT_WAIT_SECONDS: u64 = 4;
pub const LONGEST_WAIT_SECONDS: u64 = 50;
/// The clients whose names start like this allow a call a minute or more.
const PATIENT: [&str; 5] = ["claude", "codex", "gemini-cli", "cursor", "visual studio code"];

#[derive(Clone, Copy)]
pub struct Client {
    /// How long a status can wait before this client gives up on it.
    pub wait_seconds: u64,
    pub takes_tasks: bool,
}

impl Client {
    pub fn of(context: &RequestContext<RoleServer>) -> Self {
        let name = context.client_info().map(|info| info.name.to_lowercase()).unwrap_or_default();
        let is_patient = PATIENT.iter().any(|start| name.starts_with(start));
        Self {
            wait_seconds: if is_patient { LONGEST_WAIT_SECONDS } else { SHORT_WAIT_SECONDS },
            takes_tasks: context.client_capabilities().is_some_and(|it| it.supports_tasks()),
        }
    }
}
