//! Bounds the memory that one agent's requests take up at a time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BYTES_PER_AGENT: u32 = 64 << 20;

pub struct MemoryBudget(Arc<Semaphore>);

/// It travels with a request, and gives its part of the budget back when the request is dropped.
#[derive(Clone)]
pub struct Reservation {
    _permit: Option<Arc<OwnedSemaphorePermit>>,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BYTES_PER_AGENT as usize)))
    }
}

impl MemoryBudget {
    /// Waits for room. A request that needs more than there is waits to be the only one.
    pub async fn reserve(&self, bytes: usize) -> Reservation {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(BYTES_PER_AGENT);
        Reservation { _permit: self.0.clone().acquire_many_owned(bytes).await.ok().map(Arc::new) }
    }
}
