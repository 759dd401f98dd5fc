//! What travels beside a request: the agent's `_meta`, and the way back to that agent.

use serde_json::Value;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use crate::domain::{Object, values::parse::keywords};

/// What an upstream says during one request. Past this many, a slow agent misses some.
const QUEUED_EVENTS: usize = 256;

#[derive(Clone)]
pub struct Exchange {
    /// Two requests with the same caller come from one client.
    pub caller: String,
    pub meta: Object,
    pub log_level: LogLevel,
    pub events: mpsc::Sender<UpstreamEvent>,
    /// Only reads heed it. A write is settled whatever its agent does.
    pub cancelled: CancellationToken,
}

impl Exchange {
    pub fn new(
        caller: String,
        meta: Object,
        log_level: LogLevel,
    ) -> (Self, mpsc::Receiver<UpstreamEvent>) {
        let (events, receiver) = mpsc::channel(QUEUED_EVENTS);
        (Self { caller, meta, log_level, events, cancelled: CancellationToken::new() }, receiver)
    }

    /// Makes the exchange for a call that no agent is waiting on.
    pub fn unattended() -> Self {
        Self::new(String::new(), Object::new(), LogLevel::OfRequest(None)).0
    }
}

/// What the protocol's own keys in `_meta` start with.
pub const PROTOCOL_META: &str = "io.modelcontextprotocol/";

/// From this revision on there are no sessions, and no requests from the server.
pub fn is_stateless_revision(revision: &str) -> bool {
    revision >= "2026-07-28"
}

/// Whether a block of content is text and nothing more, which needs no closer look.
pub fn is_plain_text(block: &Value) -> bool {
    block["type"] == "text"
        && block["text"].is_string()
        && block.as_object().is_some_and(|it| it.len() == 2)
}

/// A JSON-RPC request or notification, without its id.
#[derive(Clone, Debug)]
pub struct Message {
    pub method: String,
    pub params: Value,
}

impl Message {
    pub fn from_json(mut json: Value) -> Self {
        Self {
            method: json["method"].as_str().unwrap_or_default().to_owned(),
            params: json.get_mut("params").map(Value::take).unwrap_or_default(),
        }
    }

    pub fn to_json(&self) -> Value {
        let params = Some(("params", self.params.clone())).filter(|(_, params)| !params.is_null());
        std::iter::once(("method", self.method.as_str().into())).chain(params).collect()
    }
}

pub enum UpstreamEvent {
    Notify(Message),
    /// Sampling, elicitation or roots. The reply is the agent's result, or why there is none.
    Ask(Message, oneshot::Sender<Result<Value, String>>),
}

keywords! {
    /// The requests that pass to an upstream with no rule. Any other method is not forwarded.
    pub enum Relayed {
        ListResources = "resources/list",
        ListTemplates = "resources/templates/list",
        ReadResource = "resources/read",
        Subscribe = "resources/subscribe",
        ListPrompts = "prompts/list",
        GetPrompt = "prompts/get",
        Complete = "completion/complete",
    }
}

impl Relayed {
    /// What an upstream must declare in order to be sent this.
    pub fn capability(self) -> &'static str {
        match self {
            Self::ListPrompts | Self::GetPrompt => "prompts",
            Self::Complete => "completions",
            _ => "resources",
        }
    }
}

const LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

/// Which of an upstream's log lines an agent wants.
#[derive(Clone)]
pub enum LogLevel {
    /// A stateless agent names a level in each request. If it names none, it wants no lines.
    OfRequest(Option<String>),
    /// An agent can change its session's level while its requests run.
    OfSession(watch::Receiver<String>),
}

impl LogLevel {
    pub fn name(&self) -> Option<String> {
        match self {
            Self::OfRequest(name) => name.clone(),
            Self::OfSession(name) => Some(name.borrow().clone()),
        }
    }

    /// Accepts every message except a log line below this level.
    pub fn accepts(&self, message: &Message) -> bool {
        let rank = |level: Option<&str>| LEVELS.iter().position(|known| Some(*known) == level);
        let line = rank(message.params["level"].as_str());
        message.method != "notifications/message"
            || self.name().is_some_and(|level| rank(Some(&level)) <= line)
    }
}
