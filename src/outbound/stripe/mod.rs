//! Reads Stripe's own records. Every write goes through Stripe's MCP server, and none through here.

mod api;
mod facts;
mod lookup;
mod records;
mod search;

use std::sync::Arc;

use async_trait::async_trait;

pub use self::api::Api;
use crate::outbound::mcp::{Endpoint, Launch, Launcher};

/// The simulator's stand-in for the hosted server, which it serves beside its API.
pub struct SimulatedServer(pub Arc<Api>);

#[async_trait]
impl Launcher for SimulatedServer {
    fn settings_digest(&self) -> blake3::Hash {
        blake3::hash(b"")
    }

    async fn prepare(&self) -> anyhow::Result<Launch> {
        let endpoint = Endpoint::Http {
            address: format!("{}/mcp", self.0.rest.address().await?).parse()?,
            headers: self.0.headers(),
            secrets: Vec::new(),
        };
        Ok(Launch { endpoint, token: None, broker: None })
    }
}
