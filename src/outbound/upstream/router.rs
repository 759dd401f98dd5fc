//! Routes what an upstream says by itself to the request, and so the agent, that it belongs to.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use rmcp::{model::RequestId, service::InboundStreamOrigin};
use serde_json::Value;
use tokio::sync::{Notify, broadcast, oneshot};

use crate::gate::{Event, Exchange, Message};

/// Put into a request's extensions, to connect it as it leaves.
#[derive(Clone)]
pub struct Line {
    pub exchange: Exchange,
    /// False for a write: input could change what was decided on.
    pub takes_input: bool,
}

pub struct Switchboard {
    /// The requests in flight, each with the progress token that rmcp gave it.
    lines: Mutex<HashMap<RequestId, (Value, Line)>>,
    announcements: broadcast::Sender<Message>,
    pub tools_changed: Notify,
}

impl Switchboard {
    pub fn new(announcements: broadcast::Sender<Message>) -> Self {
        Self { lines: Mutex::default(), announcements, tools_changed: Notify::new() }
    }

    pub fn connect(&self, id: RequestId, progress_token: Value, line: Line) {
        self.lines().insert(id, (progress_token, line));
    }

    pub fn hang_up(&self, id: &RequestId) {
        self.lines().remove(id);
    }

    fn lines(&self) -> MutexGuard<'_, HashMap<RequestId, (Value, Line)>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Over stdio nothing says which request a message is about, so it is routed only when all
    /// those in flight are one client's.
    fn sole_line(&self) -> Option<Line> {
        let lines = self.lines();
        let (_, first) = lines.values().next()?;
        let is_sole = lines.values().all(|(_, line)| line.exchange.caller == first.exchange.caller);
        let takes_input = lines.values().all(|(_, line)| line.takes_input);
        is_sole.then(|| Line { takes_input, ..first.clone() })
    }

    pub fn route(&self, mut message: Message) {
        let line = match message.method.as_str() {
            "notifications/tools/list_changed" => return self.tools_changed.notify_one(),
            "notifications/progress" => {
                let lines = self.lines();
                let line =
                    lines.values().find(|(token, _)| *token == message.params["progressToken"]);
                let Some((line, token)) =
                    line.and_then(|(_, it)| Some((it, it.exchange.meta.get("progressToken")?)))
                else {
                    return;
                };
                message.params["progressToken"] = token.clone();
                Some(line.clone())
            }
            "notifications/message" if !self.lines().is_empty() => self.sole_line(),
            "notifications/message"
            | "notifications/resources/updated"
            | "notifications/resources/list_changed"
            | "notifications/prompts/list_changed" => {
                // The subscription that it names is ours, and means nothing to an agent.
                let meta = message.params.get_mut("_meta").and_then(Value::as_object_mut);
                meta.map(|meta| meta.remove("io.modelcontextprotocol/subscriptionId"));
                return drop(self.announcements.send(message));
            }
            _ => None,
        };
        line.map(|line| line.exchange.events.try_send(Event::Notify(message)));
    }

    pub async fn ask(
        &self,
        request: Message,
        origin: Option<&InboundStreamOrigin>,
    ) -> Result<Value, String> {
        let line = match origin {
            Some(InboundStreamOrigin::OutboundRequest(id)) => {
                self.lines().get(id).map(|(_, line)| line.clone())
            }
            _ => self.sole_line(),
        };
        let line = line.ok_or("the gateway cannot tell which agent this request is for")?;
        if !line.takes_input {
            return Err(
                "the gateway takes no input during a write, since it could change what was decided"
                    .to_owned(),
            );
        }
        let (reply, answer) = oneshot::channel();
        let gone = || "the agent is no longer listening".to_owned();
        line.exchange.events.try_send(Event::Ask(request, reply)).map_err(|_| gone())?;
        answer.await.map_err(|_| gone())?
    }
}
