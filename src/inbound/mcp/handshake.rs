//! What direct calls need of the session that they come in, and the way to cancel them.

use std::sync::{Arc, Mutex, OnceLock};

use rmcp::model::{CancelledNotification, RequestId};
use serde_json::Value;
use tokio::sync::oneshot;

use super::screen::Screened;
use crate::gate::LogLevel;
use crate::inbound::lock;

/// It is set once the handshake is over. Until then, a session's calls go to rmcp.
pub type SharedHandshake = Arc<OnceLock<Handshake>>;

pub struct Handshake {
    pub caller: String,
    /// This is `None` for a stateless client, which declares them in each request.
    pub capabilities: Option<Value>,
    pub log_level: LogLevel,
    /// The direct calls, oldest first. Some clients give several of them one id.
    running: Mutex<Vec<(RequestId, oneshot::Sender<()>)>>,
}

impl Handshake {
    pub fn new(caller: String, capabilities: Option<Value>, log_level: LogLevel) -> Self {
        Self { caller, capabilities, log_level, running: Mutex::default() }
    }

    pub fn until_cancelled(&self, id: &RequestId) -> oneshot::Receiver<()> {
        let ((cancel, cancelled), mut running) = (oneshot::channel(), lock(&self.running));
        running.retain(|(_, cancel)| !cancel.is_closed());
        running.push((id.clone(), cancel));
        cancelled
    }

    /// If this is a cancellation, it ends the oldest call with its id. A front calls this before it
    /// takes the client's next message, so that no later call is hit.
    pub fn heed_cancellation(&self, message: &Screened) {
        let is_cancellation = message.outline.method.as_deref() == Some("notifications/cancelled");
        let text = message.text.as_ref().ok().filter(|_| is_cancellation);
        let read = text.and_then(|text| serde_json::from_slice::<CancelledNotification>(text).ok());
        let Some(id) = read.and_then(|it| it.params.request_id) else { return };
        let mut running = lock(&self.running);
        if let Some(oldest) =
            running.iter().position(|(it, cancel)| *it == id && !cancel.is_closed())
        {
            let _ = running.remove(oldest).1.send(());
        }
    }

    pub fn cancel_all(&self) {
        for (_, cancel) in lock(&self.running).drain(..) {
            // A call that has ended needs no cancelling.
            let _ = cancel.send(());
        }
    }
}
