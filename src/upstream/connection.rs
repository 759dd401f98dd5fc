//! One MCP session with one server.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use rmcp::{
    ClientHandler, Peer, RoleClient, ServiceError, ServiceExt,
    model::{CallToolRequest, CallToolRequestParams, ClientRequest, ServerResult},
    service::{NotificationContext, PeerRequestOptions, RequestHandle},
};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Children, Program};
use crate::{
    call::Call,
    gate::{Catalog, Delivery},
    json::Object,
};

const START_TIMEOUT: Duration = Duration::from_secs(45);

/// The server is stopped when the last holder lets go, so a swap cuts no call in flight.
pub struct Connection {
    peer: Peer<RoleClient>,
    ended: watch::Receiver<Option<String>>,
    pub tools_changed: Arc<Notify>,
    /// Cancelled when the provider has rejected this server's token.
    pub token_rejected: CancellationToken,
    _stop: DropGuard,
}

struct Listener(Arc<Notify>);

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.notify_one();
    }
}

impl Connection {
    pub async fn open(name: &str, program: &Program, children: &Children) -> anyhow::Result<Self> {
        let mut process = program.spawn(name)?;
        let pipes = process.child.stdout.take().zip(process.child.stdin.take());
        let tools_changed = Arc::new(Notify::new());
        let handshake =
            Listener(tools_changed.clone()).serve(pipes.context("the child has no pipes")?);
        let service = match tokio::time::timeout(START_TIMEOUT, handshake).await {
            Ok(Ok(service)) => service,
            Ok(Err(_)) => {
                return Err(anyhow!("it did not start as an MCP server: {}", process.end().await));
            }
            Err(_) => return Err(anyhow!("it did not answer within 45s: {}", process.end().await)),
        };
        let (peer, stop) = (service.peer().clone(), children.stop.child_token());
        let (report_end, ended) = watch::channel(None);
        let stopped = stop.clone();
        children.tasks.spawn(async move {
            // Dropping the service closes the child's input.
            tokio::select! {
                _ = service.waiting() => {}
                _ = process.child.wait() => {}
                () = stopped.cancelled() => {}
            }
            report_end.send_replace(Some(process.end().await));
        });
        Ok(Self {
            peer,
            ended,
            tools_changed,
            token_rejected: CancellationToken::new(),
            _stop: stop.drop_guard(),
        })
    }

    pub fn is_usable(&self) -> bool {
        !self.peer.is_transport_closed() && !self.token_rejected.is_cancelled()
    }

    /// Waits for the server to end, and says how it did.
    pub async fn ended(&self) -> String {
        let mut ended = self.ended.clone();
        let how = ended.wait_for(Option::is_some).await.ok().and_then(|how| how.clone());
        how.unwrap_or_default()
    }

    pub async fn list_tools(&self) -> anyhow::Result<Catalog> {
        let listed = tokio::time::timeout(START_TIMEOUT, self.peer.list_all_tools()).await;
        let tools = listed
            .context("it did not list its tools within 45s")?
            .context("it did not list its tools")?;
        Ok(Catalog::new(tools.iter().map(|tool| json!(tool)).collect()))
    }

    /// An error means that nothing left.
    pub async fn send(
        &self,
        call: &Call,
        meta: Object,
    ) -> Result<RequestHandle<RoleClient>, String> {
        let mut params = CallToolRequestParams::new(call.tool.clone());
        params.arguments = call.arguments.as_object().cloned();
        let request = ClientRequest::CallToolRequest(CallToolRequest::new(params));
        let options = PeerRequestOptions::no_options().with_meta(meta.into());
        self.peer
            .send_request_with_option(request, options)
            .await
            .map_err(|error| error.to_string())
    }
}

pub async fn answer(request: RequestHandle<RoleClient>) -> Delivery {
    match request.await_response().await {
        Ok(ServerResult::CallToolResult(result)) => Delivery::Answered(json!(result)),
        Ok(_) => Delivery::Lost("the upstream's answer was not a tool result".to_owned()),
        Err(ServiceError::McpError(error)) => Delivery::Errored {
            code: error.code.0,
            message: error.message.into_owned(),
            data: error.data,
        },
        Err(ServiceError::TransportClosed) => {
            Delivery::Lost("the upstream ended before it answered".to_owned())
        }
        Err(error) => Delivery::Lost(format!("the upstream's answer was lost: {error}")),
    }
}
