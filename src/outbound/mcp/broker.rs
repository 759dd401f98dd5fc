//! A child that holds no credentials asks the gateway to make its HTTP requests. This is what the
//! MCP side knows of the broker that does so.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::domain::{Call, Delivery};
use crate::ledger::Ticket;

pub const METHOD: &str = "countersign/http";
/// The child finds the tag of its call under this `_meta` key.
pub const PERMIT_META: &str = "countersign/permit";

/// Serves one child.
#[async_trait]
pub trait Broker: Send + Sync {
    /// Lets the child ask for the requests of one call. Only a write has a ticket.
    fn open(self: Arc<Self>, call: &Call, ticket: Option<Ticket>) -> Box<dyn OpenCall>;

    /// Answers a child's request.
    async fn serve(self: Arc<Self>, params: Value) -> Result<Value, String>;

    /// This is cancelled when the child has done something that no honest one does.
    fn distrusted(&self) -> &CancellationToken;
}

/// The child can ask for a call's requests until this is dropped.
#[async_trait]
pub trait OpenCall: Send {
    fn tag(&self) -> &str;

    /// Waits for the child's word on the call, closes it, and returns what really came of it.
    async fn conclude(
        self: Box<Self>,
        told: BoxFuture<'static, Delivery>,
        patience: Duration,
    ) -> Delivery;
}
