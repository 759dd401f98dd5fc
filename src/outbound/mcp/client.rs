//! Acts as an upstream's MCP client, and passes what the upstream sends to the router.

use std::sync::Arc;

use rmcp::{
    RoleClient, Service,
    model::{
        ClientConfig, ClientResult, ErrorData, GetExtensions, GetMeta, JsonRpcMessage,
        ProtocolVersion, RequestMetaObject, ServerNotification, ServerRequest,
    },
    service::{NotificationContext, RequestContext, RxJsonRpcMessage, TxJsonRpcMessage},
    transport::Transport,
};
use serde_json::json;

use super::router::{ReplyPath, Router};
use crate::domain::{Object, values::json::typed};
use crate::gate::Message;

/// The gateway as an MCP client.
pub struct Client(pub Arc<Router>);

impl Service<RoleClient> for Client {
    async fn handle_request(
        &self,
        request: ServerRequest,
        context: RequestContext<RoleClient>,
    ) -> Result<ClientResult, ErrorData> {
        match request {
            ServerRequest::PingRequest(_) => Ok(ClientResult::empty(())),
            ServerRequest::CustomRequest(request)
                if request.method == super::broker::METHOD
                    && let Some(broker) = self.0.broker.clone() =>
            {
                let answer = broker.serve(request.params.unwrap_or_default()).await;
                Ok(ClientResult::CustomResult(rmcp::model::CustomResult(
                    answer.map_err(|why| ErrorData::internal_error(why, None))?,
                )))
            }
            ServerRequest::CustomRequest(request) => {
                Err(ErrorData::new(rmcp::model::ErrorCode::METHOD_NOT_FOUND, request.method, None))
            }
            request => {
                let request = Message::from_json(json!(request));
                let answer = self.0.ask(request, context.extensions.get()).await;
                let result = answer.map_err(|why| ErrorData::invalid_request(why, None))?;
                Ok(ClientResult::CustomResult(rmcp::model::CustomResult(result)))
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
        description()
    }
}

/// Declares every capability, since agents differ. What an agent lacks is declined later.
fn description() -> ClientConfig {
    let info = json!({
        "protocolVersion": "2025-11-25",
        "capabilities": {"sampling": {}, "elicitation": {"form": {}, "url": {}}, "roots": {}},
        "clientInfo": {"name": "countersign", "version": env!("CARGO_PKG_VERSION")},
    });
    typed(&info).expect("the description is a constant")
}

pub fn stateless_meta(revision: &ProtocolVersion) -> Object {
    let (mut meta, description) = (RequestMetaObject::new(), description());
    meta.set_protocol_version(revision.clone());
    meta.set_client_info(description.client_info);
    meta.set_client_capabilities(description.capabilities);
    meta.0.0
}

/// Routes messages in the order of arrival. rmcp's handlers run concurrently, so there a result
/// could overtake the notifications before it.
pub struct RoutingTransport<T>(pub T, pub Arc<Router>);

impl<T: Transport<RoleClient>> Transport<RoleClient> for RoutingTransport<T> {
    type Error = T::Error;

    fn send(
        &mut self,
        message: TxJsonRpcMessage<RoleClient>,
    ) -> impl Future<Output = Result<(), T::Error>> + Send + 'static {
        if let JsonRpcMessage::Request(sent) = &message
            && let Some(path) = sent.request.extensions().get::<ReplyPath>()
        {
            let token = json!(sent.request.get_meta().get_progress_token());
            self.1.connect(sent.id.clone(), token, path.clone());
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
