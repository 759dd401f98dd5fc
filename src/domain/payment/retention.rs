//! When an intent may be pruned, and what is left of it afterwards or in a list.

use jiff::Timestamp;
use serde_json::Value;

use super::intent::Intent;
use crate::domain::{
    call::{Call, Request, facts::Facts},
    cards::VirtualCard,
};

/// A record that is longer than this is also stored in abridged form.
pub const LONG_RECORD_BYTES: usize = 32 << 10;
const MAX_LISTED_BYTES: usize = 16 << 10;
/// Stands for the customer of a pruned conversation. No real one has a space in their id.
pub const ERASED_CUSTOMER: &str = "an erased customer";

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
}
