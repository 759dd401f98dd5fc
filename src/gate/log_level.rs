//! Which of an upstream's log lines an agent wants.

use tokio::sync::watch;

use super::Message;

const LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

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
