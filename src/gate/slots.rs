//! Shares a number of slots out, so that no agent can take them all.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

type Held = Arc<Mutex<HashMap<String, usize>>>;

pub struct Slots {
    total: usize,
    held: Held,
}

/// Dropping it gives the slot back.
pub struct Slot {
    agent: String,
    held: Held,
}

impl Slots {
    pub fn new(total: usize) -> Self {
        Self { total, held: Held::default() }
    }

    /// An agent gets a slot while it holds fewer than are free. So one agent can take half of
    /// them, the next half of the rest, and so on.
    pub fn take(&self, agent: &str) -> Option<Slot> {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        let free = self.total - held.values().sum::<usize>();
        if held.get(agent).copied().unwrap_or(0) >= free {
            return None;
        }
        *held.entry(agent.to_owned()).or_default() += 1;
        Some(Slot { agent: agent.to_owned(), held: self.held.clone() })
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        held.entry(std::mem::take(&mut self.agent)).and_modify(|count| *count -= 1);
        held.retain(|_, count| *count > 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_agent_leaves_half_for_the_next_and_gives_its_slots_back() {
        let slots = Slots::new(16);
        let fill = |agent| Vec::from_iter(std::iter::from_fn(|| slots.take(agent)));
        let taken = ["a", "b", "c", "d", "e", "f"].map(fill);
        assert_eq!(taken.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);
        drop(taken);
        assert_eq!(fill("f").len(), 8);
    }
}
