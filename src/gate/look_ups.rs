//! A call is counted against its agent's rate only when the ledger admits it, which is after the
//! provider has been asked about it. This counts the calls in between.

use std::collections::HashMap;

use tokio::sync::watch;

#[derive(Default)]
pub struct LookUps(watch::Sender<HashMap<String, i64>>);

/// Dropping it says that the ledger has counted the call.
pub struct Turn<'a> {
    look_ups: &'a LookUps,
    agent: String,
}

impl LookUps {
    /// `room` is how many more calls the ledger would let the agent make.
    pub fn take(&self, agent: &str, room: i64) -> Option<Turn<'_>> {
        if self.0.borrow().get(agent).is_some_and(|under_way| *under_way >= room) {
            return None;
        }
        self.0.send_if_modified(|counts| {
            *counts.entry(agent.to_owned()).or_default() += 1;
            false
        });
        Some(Turn { look_ups: self, agent: agent.to_owned() })
    }

    pub async fn until_counted(&self, agent: &str) {
        let _ = self.0.subscribe().wait_for(|counts| !counts.contains_key(agent)).await;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.look_ups.0.send_if_modified(|counts| {
            let Some(count) = counts.get_mut(&self.agent) else { return false };
            *count -= 1;
            *count == 0 && counts.remove(&self.agent).is_some()
        });
    }
}
