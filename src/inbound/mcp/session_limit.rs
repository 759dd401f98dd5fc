//! Keeps an agent's sessions under a limit. Many clients open one for each call and close none.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use hyper::StatusCode;
use rmcp::transport::streamable_http_server::session::SessionManager;
use tokio::time::Instant;

use super::streams::Sessions;
use crate::inbound::{lock, wire::Refusal};

const MAX_SESSIONS_PER_AGENT: usize = 256;

/// When each session was last used, and a token that each of its requests in flight holds too.
#[derive(Default)]
pub struct SessionLimit(Mutex<HashMap<String, (Instant, Arc<()>)>>);

impl SessionLimit {
    pub fn opened(&self, id: &str) {
        lock(&self.0).insert(id.to_owned(), (Instant::now(), Arc::default()));
    }

    /// The session is not closed to make room while the result lives.
    pub fn busy(&self, id: &str) -> Option<Arc<()>> {
        let mut sessions = lock(&self.0);
        let (used, requests) = sessions.get_mut(id)?;
        *used = Instant::now();
        Some(requests.clone())
    }

    /// Closes the session that has been idle longest, if there is no room for another.
    pub async fn make_room(&self, manager: &Sessions) -> Result<(), Refusal> {
        let oldest = {
            let (open, mut sessions) = (manager.local.sessions.read().await, lock(&self.0));
            sessions.retain(|id, _| open.contains_key(&**id));
            if open.len() < MAX_SESSIONS_PER_AGENT {
                return Ok(());
            }
            let idle =
                sessions.iter().filter(|(_, (_, requests))| Arc::strong_count(requests) == 1);
            let oldest = idle.min_by_key(|(_, (used, _))| *used).map(|(id, _)| id.clone());
            oldest.inspect(|id| drop(sessions.remove(id)))
        };
        let why = "all 256 of this agent's sessions are busy; wait for a call to end";
        let oldest = oldest.ok_or((StatusCode::TOO_MANY_REQUESTS, why))?;
        // It can only fail to close if it has just ended by itself.
        let _ = manager.close_session(&oldest.into()).await;
        Ok(())
    }
}
