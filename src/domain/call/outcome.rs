//! What can come of a call that is sent.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::values::parse::keywords;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// A result.
    Answered(Value),
    /// The gateway made the request itself, and the outcome is read from the provider's `answer`.
    /// `result` is only for the agent.
    Witnessed { answer: Value, result: Value },
    /// A JSON-RPC error.
    Errored { code: i32, message: String, data: Option<Value> },
    /// A remote server, or something in front of it, answered with this status and no message.
    HttpError { status: u16, cause: String },
    /// Nothing left the gateway.
    NeverSent(String),
    /// It left, and no usable answer came.
    Lost(String),
}

keywords! {
    /// What is known about a call that was claimed.
    pub enum Outcome {
        Confirmed = "confirmed",
        Pending = "pending",
        Failed = "failed",
        Unknown = "unknown",
    }
}
