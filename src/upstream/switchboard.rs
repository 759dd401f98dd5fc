//! Routes what an upstream says by itself to the request, and so the agent, that it belongs to.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use rmcp::{
    RoleClient, Service,
    model::{
        ClientConfig, ClientResult, ErrorData, GetExtensions, GetMeta, JsonRpcMessage, RequestId,
        ServerNotification, ServerRequest,
    },
    service::{
        InboundStreamOrigin, NotificationContext, RequestContext, RxJsonRpcMessage,
        TxJsonRpcMessage,
    },
    transport::Transport,
};
use serde_json::{Value, json};
use tokio::sync::{Notify, broadcast, oneshot};

use crate::{
    gate::{Event, Exchange, Message},
    json::typed,
};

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

    fn route(&self, mut message: Message) {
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

    async fn ask(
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

/// The gateway as an MCP client.
pub struct Operator(pub Arc<Switchboard>, pub ClientConfig);

impl Service<RoleClient> for Operator {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        match request {
            ServerRequest::PingRequest(_) => Ok(ClientResult::empty(())),
            ServerRequest::CustomRequest(request) => {
                Err(ErrorData::new(rmcp::model::ErrorCode::METHOD_NOT_FOUND, request.method, None))
            }
            request => {
                let answer =
                    self.0.ask(Message::from_json(json!(request)), context.extensions.get()).await;
                answer
                    .map(|result| ClientResult::CustomResult(rmcp::model::CustomResult(result)))
                    .map_err(|why| ErrorData::invalid_request(why, None))
            }
        }
    }

    async fn handle_notification(
        &self,
        _: ServerNotification,
        _: NotificationContext<RoleClient>,
    ) -> Result<(), ErrorData> {
        Ok(())
    }

    fn get_info(&self) -> ClientConfig {
        self.1.clone()
    }
}

impl Operator {
    /// It declares everything, and declines what the agent of the moment cannot do.
    pub fn new(switchboard: Arc<Switchboard>) -> serde_json::Result<Self> {
        let info = json!({
            "protocolVersion": "2025-11-25",
            "capabilities": {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}},
            "clientInfo": {"name": "countersign", "version": env!("CARGO_PKG_VERSION")},
        });
        Ok(Self(switchboard, typed(&info)?))
    }
}

/// Sees messages in the order of the wire. rmcp's handlers run concurrently, so there a result
/// could overtake the notifications before it.
pub struct Tap<T>(pub T, pub Arc<Switchboard>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for Tap<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(line) = sent.request.extensions().get::<Line>()
        {
            let token = json!(sent.request.get_meta().get_progress_token());
            self.1.lines().insert(sent.id.clone(), (token, line.clone()));
        }
        self.0.send(message)
    }

    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleClient>> {
        loop {
            match self.0.receive().await? {
                JsonRpcMessage::Notification(received)
                    if !matches!(
                        received.notification,
                        ServerNotification::SubscriptionsAcknowledgedNotification(_)
                            | ServerNotification::CancelledNotification(_)
                    ) =>
                {
                    self.1.route(Message::from_json(json!(received.notification)));
                }
                message => return Some(message),
            }
        }
    }

    fn close(&mut self) -> impl Future<Output = Result<(), T::Error>> + Send {
        self.0.close()
    }
}
