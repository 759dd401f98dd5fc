//! When an intent may be pruned or erased, and what is left of it afterwards or in a list.

use jiff::Timestamp;
use serde_json::Value;

use super::intent::Intent;
use crate::domain::{
    call::{Call, Request, facts::Facts},
    cards::VirtualCard,
    values::digest::sha256,
};

/// A record that is longer than this is also stored in abridged form.
pub const LONG_RECORD_BYTES: usize = 32 << 10;
const MAX_LISTED_BYTES: usize = 16 << 10;
/// Stands for the customer of a pruned conversation. No real one has a space in their id.
pub const ERASED_CUSTOMER: &str = "an erased customer";

const ERASED_KEY_PREFIX: &str = "erased:";

/// What is kept of an erased idempotency key. A retry is still known by it.
pub fn erased_key(key: &str) -> String {
    if key.starts_with(ERASED_KEY_PREFIX) {
        return key.to_owned();
    }
    format!("{ERASED_KEY_PREFIX}{}", &sha256(key.as_bytes())["sha256:".len()..][..32])
}

/// Whether an intent's key, which may have been erased, is the one that a call brings.
pub fn is_same_key(stored: Option<&str>, brought: Option<&str>) -> bool {
    stored.zip(brought).is_some_and(|(stored, brought)| {
        stored == brought
            || (stored.starts_with(ERASED_KEY_PREFIX) && stored == erased_key(brought))
    })
}

impl Intent {
    /// Whether nothing more is expected to happen to it, or to its card.
    pub fn has_ended(&self, now: Timestamp) -> bool {
        let is_in_use =
            |card: &VirtualCard| card.is_reserving() || card.is_live(now) || card.totals().held > 0;
        self.status().is_final() && !self.card.as_ref().is_some_and(is_in_use)
    }

    /// Leaves out the result, and long arguments, which a list does not show.
    pub fn abridge(&mut self) {
        let call = &mut self.request.call;
        if call.size() > MAX_LISTED_BYTES {
            (*call, self.is_abridged) = (Call::new(&call.upstream, &call.tool, Value::Null), true);
        }
        self.result = None;
        if self.is_abridged {
            self.request.original.iter_mut().for_each(|it| it.call.arguments = Value::Null);
        }
    }

    /// Erases what may be personal, and keeps what repeats, budgets and finance rest on.
    pub fn prune(&mut self) {
        let Request { call, facts, reason, reference, original, bound_to, .. } = &mut self.request;
        *reference = None;
        *bound_to = bound_to.take().map(|_| ERASED_CUSTOMER.to_owned());
        *call = Call::new(&call.upstream, &call.tool, Value::Null);
        original.iter_mut().for_each(|it| it.call = call.clone());
        *facts = facts.take().map(|facts| Facts {
            customer: facts.customer,
            payment: facts.payment,
            ..Facts::default()
        });
        (*reason, self.note, self.result, self.recovery.evidence) = (None, None, None, None);
        (self.findings, self.is_pruned) = (Vec::new(), true);
    }

    /// Goes further than `prune`, since an agent can write anything into its key.
    pub fn erase(&mut self) {
        self.prune();
        let key = &mut self.request.idempotency_key;
        *key = key.as_deref().map(erased_key);
    }

    pub fn forget_customer(&mut self) {
        self.request.facts.iter_mut().for_each(|facts| facts.customer = None);
    }
}
