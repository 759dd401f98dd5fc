//! What the gate needs from the edges.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde_json::Value;

use super::{Catalog, Exchange, Relayed};
use crate::{
    call::Realm,
    facts::{Facts, Lookup},
    ledger::{Ledger, Permit, ReadPass},
    notice::{Parcel, Receipt},
    profile::{Profile, Reading},
    reconcile::Statement,
    written::Period,
};

#[async_trait]
pub trait Upstream: Send + Sync {
    fn settings(&self) -> &UpstreamSettings;

    fn health(&self) -> Health;

    /// What is wrong, if it is not ready.
    fn fault(&self) -> Option<String> {
        let name = &self.settings().name;
        match self.health() {
            Health::Ready => None,
            Health::Starting => Some(format!("upstream {name} has not finished starting")),
            Health::Down(cause) => Some(format!("upstream {name} is down: {cause}")),
        }
    }

    /// Its tools, as last listed. They outlast a restart of the server.
    fn catalog(&self) -> Option<Arc<Catalog>>;

    /// The way to the provider's own records, if the gateway has one.
    fn provider(&self) -> Option<&dyn Provider>;

    /// Tries at once to start it, if it is down, and waits briefly for the result.
    async fn revive(&self);

    async fn read(&self, pass: &ReadPass, exchange: Exchange) -> Delivery;

    async fn relay(&self, method: Relayed, params: Value, exchange: Exchange) -> Delivery;

    /// Sends the permit's call, once: there are no other arguments to swap in. It returns when the
    /// call has left or cannot leave, with the wait for what comes of it.
    async fn dispatch(&self, permit: Permit, exchange: Exchange) -> BoxFuture<'static, Delivery>;
}

#[async_trait]
pub trait Provider: Send + Sync {
    /// Returns by a deadline of its own, with whatever could be had.
    async fn facts(&self, lookup: Lookup, target: &str) -> Facts;

    /// How a call that the provider had accepted stands now.
    async fn follow(&self, lookup: Lookup, provider_id: &str) -> anyhow::Result<Reading>;

    async fn statement(&self, since: Timestamp, now: Timestamp) -> anyhow::Result<Statement>;
}

#[derive(Clone, Debug)]
pub struct UpstreamSettings {
    pub name: String,
    pub prefix: String,
    pub profile: Arc<Profile>,
    pub realm: Realm,
    pub timeout: Period,
    /// Whether it passes the intent's id to the provider as an idempotency key.
    pub keyed: bool,
    pub require_idempotency_key: bool,
    pub pins: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Starting,
    Ready,
    Down(String),
}

#[derive(Debug)]
pub enum Delivery {
    /// A result.
    Answered(Value),
    /// A JSON-RPC error.
    Errored {
        code: i32,
        message: String,
        data: Option<Value>,
    },
    NeverSent(String),
    /// It left, and no usable answer came.
    Lost(String),
}

#[async_trait]
pub trait Channel: Send + Sync {
    fn name(&self) -> &'static str;

    /// Whether one process at a time must serve it, for its connection or its rate limits.
    fn is_exclusive(&self) -> bool {
        false
    }

    async fn deliver(&self, parcel: &Parcel) -> Result<Receipt, Undeliverable>;

    /// Takes people's decisions to the ledger, until the future is dropped.
    async fn attend(&self, _ledger: Ledger) {}

    /// Proves that it works, as far as that can be done without a person.
    async fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub struct Undeliverable {
    pub cause: String,
    /// How long the service asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl From<anyhow::Error> for Undeliverable {
    fn from(error: anyhow::Error) -> Self {
        Self { cause: format!("{error:#}"), retry_after: None }
    }
}
