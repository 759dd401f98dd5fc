//! Serves the tools that the gateway carries out itself, against a provider's REST API.
//! The gate treats them like any other upstream.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::{
    rest::{REQUEST_TIMEOUT, support_id},
    sender::{self, Authority, HttpRequest, Observed},
};
use crate::domain::{Call, Delivery};
use crate::gate::{Catalog, Exchange, Health, Provider, Relayed, Upstream, UpstreamSettings};
use crate::ledger::{Permit, Queries, ReadPass, Spent, Ticket};

#[async_trait]
pub trait BuiltInTools: Provider + 'static {
    /// An error is shown to the agent.
    async fn read(&self, call: &Call, agent: &str) -> anyhow::Result<Value>;

    /// Sends the call, unless the permit has lapsed by the time the request is ready.
    async fn write(&self, ticket: &Ticket) -> Delivery;
}

pub struct BuiltIn<R> {
    settings: UpstreamSettings,
    catalog: Arc<Catalog>,
    tools: Arc<R>,
}

impl<R: BuiltInTools> BuiltIn<R> {
    /// `definitions` is a JSON list of tool definitions.
    pub fn upstream(settings: UpstreamSettings, definitions: &str, tools: R) -> Arc<dyn Upstream> {
        let settings = UpstreamSettings { keyed: true, pins: false, ..settings };
        let definitions = serde_json::from_str(definitions).expect("the list is a constant");
        let catalog = Catalog::new(definitions, json!({"tools": {}}), None);
        Arc::new(Self { settings, catalog: Arc::new(catalog), tools: Arc::new(tools) })
    }
}

#[async_trait]
impl<R: BuiltInTools> Upstream for BuiltIn<R> {
    fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    fn health(&self) -> Health {
        Health::Ready
    }

    fn catalog(&self) -> Option<Arc<Catalog>> {
        Some(self.catalog.clone())
    }

    fn provider(&self) -> Option<&dyn Provider> {
        Some(self.tools.as_ref())
    }

    async fn read(&self, pass: &ReadPass, _: Exchange) -> Delivery {
        match self.tools.read(&pass.request().call, &pass.request().agent).await {
            Ok(body) => answered(&body),
            Err(error) => rejected(&format!("{error:#}")),
        }
    }

    async fn relay(&self, method: Relayed, _: Value, _: Exchange) -> Delivery {
        Delivery::NeverSent(format!("a built-in upstream has no {}", method.capability()))
    }

    async fn dispatch(&self, permit: Permit, _: Exchange) -> BoxFuture<'static, Spent> {
        let tools = self.tools.clone();
        Box::pin(async move {
            let delivery = tools.write(permit.ticket()).await;
            permit.spend(delivery)
        })
    }
}

pub fn answered(body: &Value) -> Delivery {
    Delivery::Answered(json!({
        "content": [{"type": "text", "text": body.to_string()}],
        "isError": body.get("error").is_some(),
    }))
}

/// Reports that nothing happened: the provider was never asked, or it refused.
pub fn rejected(why: &str) -> Delivery {
    answered(&json!({"error": why, "rejected": true}))
}

pub fn request(method: &str, path: &str, body: Value) -> HttpRequest {
    HttpRequest {
        method: method.to_owned(),
        path: path.to_owned(),
        headers: Default::default(),
        body: Some(body),
        timeout: REQUEST_TIMEOUT,
    }
}

/// Makes a write's one request. An `Err` is what to report when there is no reply to read.
pub async fn send(
    api: &dyn Authority,
    queries: &Queries,
    ticket: &Ticket,
    request: &HttpRequest,
) -> Result<(u16, Value), Delivery> {
    match sender::write(api, queries, ticket, request).await {
        Observed::Answered { status, body } => Ok((status, body)),
        Observed::NeverSent(why) => Err(Delivery::NeverSent(why)),
        Observed::Lost(why) => Err(Delivery::Lost(why)),
    }
}

/// Only a plain refusal proves that nothing happened. A time-out or a conflict does not.
pub fn failure(status: u16, body: &Value) -> Delivery {
    let message = body["message"].as_str().unwrap_or_default();
    let why = format!("the provider answered {status}: {message}{}", support_id(body));
    match status {
        429 => answered(&json!({"error": why, "rejected": true, "transient": true})),
        400..500 if ![408, 409].contains(&status) => rejected(&why),
        _ => Delivery::Lost(why),
    }
}
