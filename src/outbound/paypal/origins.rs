//! Remembers what each payment was for.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use crate::domain::index::Origin;

const MAX_REMEMBERED: usize = 10_000;

/// What a payment was for never changes, so knowing it lets the fresh look-ups go side by side.
#[derive(Default)]
pub struct Origins(Mutex<HashMap<String, Origin>>);

impl Origins {
    pub fn remember(&self, payment: &str, origin: Origin) {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() >= MAX_REMEMBERED {
            known.clear();
        }
        known.insert(payment.to_owned(), origin);
    }

    pub fn recall(&self, payment: &str) -> Option<Origin> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(payment).cloned()
    }
}
