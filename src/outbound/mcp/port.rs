//! Implements the gate's `Upstream` trait for an MCP server.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Connection, McpUpstream, Phase, broker::PERMIT_META, router::ReplyPath};
use crate::domain::{Access, Call, Delivery, Profile};
use crate::gate::{
    Catalog, Exchange, Health, Message, Provider, Relayed, Upstream, UpstreamSettings,
};
use crate::ledger::{Permit, ReadPass};

const MAX_WATCHED: usize = 1024;

#[async_trait]
impl Upstream for McpUpstream {
    fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    fn health(&self) -> Health {
        match &self.state.borrow().phase {
            Phase::Ready(connection)
                if connection.is_usable() && *connection.is_silent.borrow() =>
            {
                Health::Hung
            }
            Phase::Ready(connection) if connection.is_usable() => Health::Ready,
            Phase::Ready(_) | Phase::Starting => Health::Starting,
            Phase::Down(cause) => Health::Down(cause.clone()),
        }
    }

    async fn revive(&self) {
        let _ = self.connection().await;
    }

    async fn kill_if_hung(&self) {
        let living = Vec::from_iter(self.connections.lock().await.iter().filter_map(Weak::upgrade));
        join_all(living.into_iter().map(Connection::kill_if_hung)).await;
    }

    fn catalog(&self) -> Option<Arc<Catalog>> {
        self.state.borrow().catalog.clone()
    }

    fn provider(&self) -> Option<&dyn Provider> {
        self.provider.as_deref()
    }

    async fn read(&self, pass: &ReadPass, exchange: Exchange) -> Delivery {
        self.ask(&tool_call(&pass.request().call), Some(&pass.request().call), exchange).await
    }

    async fn relay(&self, method: Relayed, params: Value, exchange: Exchange) -> Delivery {
        match (method, params["uri"].as_str()) {
            (Relayed::Subscribe, Some(uri)) => self.watch(uri).await,
            _ => self.ask(&Message { method: method.to_string(), params }, None, exchange).await,
        }
    }

    async fn dispatch(
        &self,
        permit: Permit,
        mut exchange: Exchange,
    ) -> BoxFuture<'static, Delivery> {
        let never_sent = |cause| std::future::ready(Delivery::NeverSent(cause)).boxed();
        let connection = match self.proven_connection().await {
            Ok(connection) => connection,
            Err(cause) => return never_sent(cause),
        };
        if let Err(cause) = permit.check(Timestamp::now()) {
            return never_sent(cause);
        }
        let (call, is_write) =
            (permit.request().call.clone(), permit.request().access == Access::Write);
        let pass = connection
            .router
            .broker
            .as_ref()
            .map(|broker| broker.open(&call, is_write.then_some(permit)));
        exchange
            .meta
            .extend(pass.as_ref().map(|it| (PERMIT_META.to_owned(), it.tag.as_str().into())));
        let path = ReplyPath { exchange, takes_input: false };
        let told = self.send(connection, &tool_call(&call), Some(&call), Some(path)).await;
        // The permit closes just before the gate's own deadline, so that a call which has not left is known not to have.
        let patience = self.settings.timeout.0 / 20 * 19;
        match pass {
            Some(pass) => pass.conclude(told, patience).boxed(),
            None => told,
        }
    }
}

impl McpUpstream {
    /// Sends a read, and repeats it once if the token or session had expired. A repeat is harmless.
    async fn ask(&self, message: &Message, call: Option<&Call>, exchange: Exchange) -> Delivery {
        let attempt = async || match self.connection().await {
            Ok(connection) => {
                let pass = connection
                    .router
                    .broker
                    .as_ref()
                    .zip(call)
                    .map(|(broker, call)| broker.open(call, None));
                let mut path = ReplyPath { exchange: exchange.clone(), takes_input: true };
                path.exchange.meta.extend(
                    pass.as_ref().map(|it| (PERMIT_META.to_owned(), it.tag.as_str().into())),
                );
                let told = self.send(connection.clone(), message, call, Some(path)).await;
                let delivery = match pass {
                    Some(pass) => pass.conclude(told, self.settings.timeout.0).await,
                    None => told.await,
                };
                let is_final = || {
                    matches!(delivery, Delivery::Answered(_) | Delivery::Errored { .. })
                        && !needs_new_token(&self.settings.profile, call, &delivery)
                };
                let must_repeat = connection.spent.is_cancelled() && !is_final();
                (delivery, must_repeat)
            }
            Err(cause) => (Delivery::NeverSent(cause), false),
        };
        match attempt().await {
            (_, true) => attempt().await.0,
            (delivery, false) => delivery,
        }
    }

    /// Pings an HTTP session first, since a write to an expired one would end as `unknown`.
    async fn proven_connection(&self) -> Result<Arc<Connection>, String> {
        let connection = self.connection().await?;
        if connection.has_http_session {
            // A server that is only slow to answer the ping still gets the write.
            connection.answers_ping().await;
        }
        if connection.is_usable() { Ok(connection) } else { self.connection().await }
    }

    async fn send(
        &self,
        connection: Arc<Connection>,
        message: &Message,
        call: Option<&Call>,
        path: Option<ReplyPath>,
    ) -> BoxFuture<'static, Delivery> {
        let sent = connection.send(message, path).await;
        // Only a child with no broker holds a token that can expire.
        let (profile, call) = (
            self.settings.profile.clone(),
            call.filter(|_| connection.router.broker.is_none()).cloned(),
        );
        Box::pin(async move {
            let delivery = match sent {
                Ok(request) => request.answer().await,
                Err(cause) => Delivery::NeverSent(cause),
            };
            if needs_new_token(&profile, call.as_ref(), &delivery) {
                connection.spent.cancel();
            }
            delivery
        })
    }

    /// Agents share one subscription to a resource, which lasts as long as the gateway.
    async fn watch(&self, uri: &str) -> Delivery {
        let mut watched = self.watched.lock().await;
        if watched.contains(uri) {
            return Delivery::Answered(json!({}));
        }
        let delivery = match self.connection().await {
            Ok(_) if watched.len() >= MAX_WATCHED => {
                Delivery::NeverSent(format!("{MAX_WATCHED} resources are watched already"))
            }
            Ok(connection) => self.subscribe(connection, uri).await,
            Err(cause) => Delivery::NeverSent(cause),
        };
        watched.extend(matches!(delivery, Delivery::Answered(_)).then(|| uri.to_owned()));
        delivery
    }

    pub(super) async fn subscribe(&self, connection: Arc<Connection>, uri: &str) -> Delivery {
        if connection.is_stateless {
            return match connection.listen(&json!({"resourceSubscriptions": [uri]})).await {
                Ok(()) => Delivery::Answered(json!({})),
                Err(error) => Delivery::Lost(error.to_string()),
            };
        }
        let (method, params) = (Relayed::Subscribe.to_string(), json!({"uri": uri}));
        let message = Message { method, params };
        self.send(connection, &message, None, None).await.await
    }
}

fn needs_new_token(profile: &Profile, call: Option<&Call>, delivery: &Delivery) -> bool {
    let (Some(call), Delivery::Answered(result)) = (call, delivery) else { return false };
    profile.recognise(call, result).is_some_and(|reading| reading.renew_token)
}

fn tool_call(call: &Call) -> Message {
    let mut params = call.input.clone();
    params.insert("name".to_owned(), call.tool.as_str().into());
    params.insert("arguments".to_owned(), call.arguments.clone());
    Message { method: "tools/call".to_owned(), params: params.into() }
}
