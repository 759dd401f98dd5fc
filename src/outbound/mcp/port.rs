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
use crate::domain::{Access, Call, Delivery, Profile, Request};
use crate::gate::{
    Catalog, Exchange, Health, Message, Provider, Relayed, Upstream, UpstreamSettings,
};
use crate::ledger::{Permit, ReadPass, Spent, Ticket};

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

    async fn dispatch(&self, permit: Permit, exchange: Exchange) -> BoxFuture<'static, Spent> {
        match self.send_permitted(permit.ticket(), exchange).await {
            Ok(delivery) => delivery.map(|delivery| permit.spend(delivery)).boxed(),
            Err(cause) => std::future::ready(permit.spend(Delivery::NeverSent(cause))).boxed(),
        }
    }
}

impl McpUpstream {
    /// An error means that the call has not left.
    async fn send_permitted(
        &self,
        ticket: &Ticket,
        mut exchange: Exchange,
    ) -> Result<BoxFuture<'static, Delivery>, String> {
        let connection = self.proven_connection().await?;
        let Request { call, access, .. } = ticket.request();
        let Some(broker) = connection.router.broker.clone() else {
            // A server with credentials of its own can act as soon as it has the call.
            let departure = ticket.depart(Timestamp::now())?;
            let path = ReplyPath { exchange, takes_input: false };
            let told = self.send(connection, &tool_call(call), Some(call), Some(path)).await;
            return Ok(Box::pin(async move {
                let delivery = told.await;
                if let Delivery::NeverSent(_) = delivery {
                    departure.came_back();
                }
                delivery
            }));
        };
        ticket.check(Timestamp::now())?;
        let open = broker.open(call, (*access == Access::Write).then(|| ticket.clone()));
        exchange.meta.insert(PERMIT_META.to_owned(), open.tag().into());
        let path = ReplyPath { exchange, takes_input: false };
        let told = self.send(connection, &tool_call(call), Some(call), Some(path)).await;
        // It closes just before the gate's own deadline, so that a call which has not left is known not to have.
        Ok(open.conclude(told, self.settings.timeout.0 / 20 * 19))
    }

    /// Sends a read, and repeats it once if the token or session had expired. A repeat is harmless.
    async fn ask(&self, message: &Message, call: Option<&Call>, exchange: Exchange) -> Delivery {
        let attempt = async || match self.connection().await {
            Ok(connection) => {
                let pass = connection
                    .router
                    .broker
                    .clone()
                    .zip(call)
                    .map(|(broker, call)| broker.open(call, None));
                let mut path = ReplyPath { exchange: exchange.clone(), takes_input: true };
                path.exchange
                    .meta
                    .extend(pass.as_ref().map(|it| (PERMIT_META.to_owned(), it.tag().into())));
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
