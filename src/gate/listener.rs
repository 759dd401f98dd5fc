//! What the gate needs from a chat service's side of the way in.

use async_trait::async_trait;

use super::{Monitor, Refresher};
use crate::ledger::{Decisions, Queries};

/// The way in from a channel on which people can act. It runs while this process holds the channel.
#[async_trait]
pub trait Listener: Send + Sync {
    fn channel(&self) -> &'static str;

    /// Takes people's decisions to the ledger, and reports on its socket, until the future is dropped.
    async fn listen(
        &self,
        queries: Queries,
        decisions: Decisions,
        refresher: Refresher,
        monitor: Monitor,
    );
}
