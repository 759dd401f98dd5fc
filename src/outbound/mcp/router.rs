//! Routes an upstream's notifications and requests to the agent whose call they belong to.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rmcp::{model::RequestId, service::InboundStreamOrigin};
use serde_json::Value;
use tokio::sync::{Notify, broadcast, oneshot};

use crate::gate::{Exchange, Message, UpstreamEvent};

/// Leads back to the agent. It travels in a request's extensions, and is registered on sending.
#[derive(Clone)]
pub struct ReplyPath {
    pub exchange: Exchange,
    /// This is false for a write, since further input could change the call that was approved.
    pub takes_input: bool,
}

pub struct Router {
    /// The requests in flight, each with the progress token that the upstream knows it by.
    paths: Mutex<HashMap<RequestId, (Value, ReplyPath)>>,
    announcements: broadcast::Sender<Message>,
    pub tools_changed: Notify,
    pub broker: Option<std::sync::Arc<dyn super::Broker>>,
}

impl Router {
    pub fn new(
        announcements: broadcast::Sender<Message>,
        broker: Option<std::sync::Arc<dyn super::Broker>>,
    ) -> Self {
        Self { paths: Mutex::default(), announcements, broker, tools_changed: Notify::new() }
    }

    pub fn connect(&self, id: RequestId, progress_token: Value, path: ReplyPath) {
        self.paths().insert(id, (progress_token, path));
    }

    pub fn forget(&self, id: &RequestId) {
        self.paths().remove(id);
    }

    pub fn is_idle(&self) -> bool {
        self.paths().is_empty()
    }

    fn paths(&self) -> MutexGuard<'_, HashMap<RequestId, (Value, ReplyPath)>> {
        self.paths.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Over stdio nothing says which request a message is about, so it is routed only when all
    /// those in flight are one client's. A request that is still open and wants it is preferred.
    fn sole_path(&self, message: &Message) -> Option<ReplyPath> {
        let paths = self.paths();
        let all = || paths.values().map(|(_, path)| path);
        let best = all().max_by_key(|it| {
            (!it.exchange.events.is_closed(), it.exchange.log_level.accepts(message))
        })?;
        let is_sole = all().all(|it| it.exchange.caller == best.exchange.caller);
        let takes_input = all().all(|it| it.takes_input);
        is_sole.then(|| ReplyPath { takes_input, ..best.clone() })
    }

    pub fn route(&self, mut message: Message) {
        let path = match message.method.as_str() {
            "notifications/tools/list_changed" => return self.tools_changed.notify_one(),
            "notifications/progress" => {
                let paths = self.paths();
                let ours = &message.params["progressToken"];
                let Some((_, path)) = paths.values().find(|(it, _)| it == ours) else { return };
                let Some(theirs) = path.exchange.meta.get("progressToken") else { return };
                message.params["progressToken"] = theirs.clone();
                Some(path.clone())
            }
            "notifications/message" if !self.paths().is_empty() => self.sole_path(&message),
            "notifications/message"
            | "notifications/resources/updated"
            | "notifications/resources/list_changed"
            | "notifications/prompts/list_changed" => {
                // The subscription id is the gateway's own, and means nothing to an agent.
                let meta = message.params.get_mut("_meta").and_then(Value::as_object_mut);
                meta.map(|meta| meta.remove("io.modelcontextprotocol/subscriptionId"));
                return drop(self.announcements.send(message));
            }
            _ => None,
        };
        path.map(|path| path.exchange.events.try_send(UpstreamEvent::Notify(message)));
    }

    pub async fn ask(
        &self,
        request: Message,
        origin: Option<&InboundStreamOrigin>,
    ) -> Result<Value, String> {
        let path = match origin {
            Some(InboundStreamOrigin::OutboundRequest(id)) => {
                self.paths().get(id).map(|(_, path)| path.clone())
            }
            _ => self.sole_path(&request),
        };
        let path = path.ok_or("the gateway cannot tell which agent this request is for")?;
        if !path.takes_input {
            let why =
                "the gateway takes no input during a write, since it could change what was decided";
            return Err(why.to_owned());
        }
        let (reply, answer) = oneshot::channel();
        let gone = || "the agent is no longer listening".to_owned();
        path.exchange.events.try_send(UpstreamEvent::Ask(request, reply)).map_err(|_| gone())?;
        answer.await.map_err(|_| gone())?
    }
}
