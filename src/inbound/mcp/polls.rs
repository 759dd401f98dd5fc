//! Counts how often an agent has asked about a call that still waits for a person.

use std::{collections::HashMap, sync::Mutex};

use crate::domain::IntentId;
use crate::inbound::lock;

/// Each poll costs a turn of the model, and a person who has not come by now may take hours.
const POLLS_ADVISED: u32 = 3;
const MAX_COUNTED: usize = 10_000;

#[derive(Default)]
pub struct Polls(Mutex<HashMap<IntentId, u32>>);

impl Polls {
    /// Counts one poll, and says whether it should be the last.
    pub fn is_enough(&self, id: &IntentId) -> bool {
        let mut counts = lock(&self.0);
        if counts.len() >= MAX_COUNTED {
            counts.clear();
        }
        let count = counts.entry(id.clone()).or_default();
        *count = count.saturating_add(1);
        *count >= POLLS_ADVISED
    }
}
