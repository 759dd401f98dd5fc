//! Sends one request to an upstream, and tells "never sent" from "possibly sent" if it fails.

use std::{sync::Arc, time::Duration};

use rmcp::{
    RoleClient, ServiceError,
    model::{
        CallToolRequest, CancelledNotificationParam, ClientRequest, ContentBlock, GetExtensions,
        RequestId, ServerResult,
    },
    service::{PeerRequestOptions, RequestHandle},
    transport::DynamicTransportError,
};
use serde_json::{Value, json};

use super::{Connection, http::HttpError, router::ReplyPath};
use crate::domain::{Delivery, Object, values::json::typed};
use crate::gate::{Message, PROTOCOL_META, is_plain_text};

/// A cancelled request keeps its route for this long. The upstream may go on with it, and its
/// messages must not reach another agent.
const LINGER: Duration = Duration::from_secs(60);

/// A request that has been sent. Dropping it before its answer cancels a read.
pub struct InFlight {
    handle: RequestHandle<RoleClient>,
    guard: Guard,
}

struct Guard {
    connection: Arc<Connection>,
    id: RequestId,
    cancels: bool,
}

impl Connection {
    /// An error means that nothing was sent. A request of the gateway's own has no `path`.
    pub async fn send(
        self: &Arc<Self>,
        message: &Message,
        path: Option<ReplyPath>,
    ) -> Result<InFlight, String> {
        let cancels = path.as_ref().is_none_or(|it| it.takes_input);
        let mut request = request(message).map_err(|error| error.to_string())?;
        let options = PeerRequestOptions::no_options().with_meta(self.meta(path.as_ref()).into());
        if let Some(path) = path {
            request.extensions_mut().insert(path);
        }
        let sent = self.peer.send_request_with_option(request, options).await;
        let handle = sent.map_err(|error| cause(&error))?;
        let guard = Guard { connection: self.clone(), id: handle.id.clone(), cancels };
        Ok(InFlight { handle, guard })
    }

    /// The gateway's own `_meta`, with the agent's laid over it.
    fn meta(&self, path: Option<&ReplyPath>) -> Object {
        let agents = path.iter().flat_map(|it| &it.exchange.meta);
        let kept = agents.filter(|(key, _)| self.is_stateless || !key.starts_with(PROTOCOL_META));
        self.own_meta.iter().chain(kept).map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl InFlight {
    pub async fn answer(self) -> Delivery {
        let Self { handle, mut guard } = self;
        let response = handle.await_response().await;
        guard.cancels = false;
        match response {
            Ok(ServerResult::CustomResult(result)) => Delivery::Answered(readable(result.0)),
            Ok(result) => Delivery::Answered(readable(json!(result))),
            Err(ServiceError::McpError(error)) => Delivery::Errored {
                code: error.code.0,
                message: error.message.into_owned(),
                data: error.data,
            },
            Err(ServiceError::TransportSend(error)) => {
                let (status, cause) = (status_of(&error), transport_cause(&error));
                // A rate limit leaves the session as good as it was.
                if status != Some(429) {
                    guard.connection.spent.cancel();
                    guard.connection.end_child().await;
                }
                match status {
                    Some(status) => Delivery::HttpError { status, cause },
                    None if never_connected(&error) => Delivery::NeverSent(cause),
                    None => Delivery::Lost(cause),
                }
            }
            // A child that has closed its output can still pay, until it is dead.
            Err(error @ ServiceError::TransportClosed) => {
                guard.connection.end_child().await;
                Delivery::Lost(cause(&error))
            }
            Err(error) => Delivery::Lost(cause(&error)),
        }
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        if !self.cancels {
            return self.connection.router.forget(&self.id);
        }
        let (peer, router, id) =
            (self.connection.peer.clone(), self.connection.router.clone(), self.id.clone());
        tokio::spawn(async move {
            let cancellation = CancelledNotificationParam::new(Some(id.clone()), None);
            let _ = peer.notify_cancelled(cancellation).await;
            tokio::time::sleep(LINGER).await;
            router.forget(&id);
        });
    }
}

fn request(message: &Message) -> serde_json::Result<ClientRequest> {
    // This is the common case, and rmcp would be slow to find it by trying each request type.
    if message.method == "tools/call" {
        return typed(&message.params).map(|params| CallToolRequest::new(params).into());
    }
    typed(&message.to_json())
}

/// rmcp could not pass on content that it cannot read, so that becomes text.
fn readable(result: Value) -> Value {
    let Value::Object(mut fields) = result else { return json!({}) };
    fields.retain(|name, value| name != "_meta" || value.is_object());
    for block in fields.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten() {
        if !is_plain_text(block) && typed::<ContentBlock>(block).is_err() {
            *block = json!({"type": "text", "text": block.to_string()});
        }
    }
    fields.into()
}

pub fn cause(error: &ServiceError) -> String {
    match error {
        ServiceError::TransportSend(error) => transport_cause(error),
        ServiceError::TransportClosed => "the upstream ended before it answered".to_owned(),
        error => format!("the upstream's answer could not be used: {error}"),
    }
}

/// Describes the error afresh, since rmcp's text can quote a URL or a body with a secret in it.
pub fn transport_cause(error: &DynamicTransportError) -> String {
    match http_error(error) {
        _ if never_connected(error) => "the upstream could not be reached".to_owned(),
        Some(HttpError::SessionExpired) => "the upstream has forgotten its session".to_owned(),
        Some(HttpError::HttpStatus(error)) => {
            format!("the upstream answered {}{}", error.status, meaning(error.status))
        }
        Some(HttpError::UnexpectedContentType(_)) => {
            "the upstream's answer is not MCP; check its url".to_owned()
        }
        _ => "the connection to the upstream broke".to_owned(),
    }
}

fn meaning(status: u16) -> &'static str {
    match status {
        300..=399 => ", a redirect that is not followed; put the address that it leads to in url",
        401 | 403 => ", so it rejects the credentials; check its headers and bearer_token",
        404 => ", so nothing is served there; check the path in url, which usually ends in /mcp",
        405 => {
            ", as a server does that speaks only the older SSE transport; give its Streamable HTTP url"
        }
        _ => "",
    }
}

fn never_connected(error: &DynamicTransportError) -> bool {
    matches!(http_error(error), Some(HttpError::Client(error)) if error.is_connect())
}

fn status_of(error: &DynamicTransportError) -> Option<u16> {
    match http_error(error)? {
        HttpError::HttpStatus(error) => Some(error.status),
        _ => None,
    }
}

fn http_error(error: &DynamicTransportError) -> Option<&HttpError> {
    error.error.downcast_ref()
}
