//! When an intent may be pruned, and what is left of it afterwards.

use jiff::Timestamp;
use serde_json::Value;

use crate::domain::{
    call::{Call, Request},
    facts::Facts,
    intent::Intent,
    virtual_card::VirtualCard,
};

impl Intent {
    /// Whether nothing more is expected to happen to it, or to its card.
    pub fn has_ended(&self, now: Timestamp) -> bool {
        let is_in_use =
            |card: &VirtualCard| card.is_reserving() || card.is_live(now) || card.totals().held > 0;
        self.status().is_final() && !self.card.as_ref().is_some_and(is_in_use)
    }

    /// Erases what may be personal, and keeps what repeats, budgets and finance rest on.
    pub fn prune(&mut self) {
        let Request { call, facts, reason, .. } = &mut self.request;
        *call = Call::new(&call.upstream, &call.tool, Value::Null);
        *facts = facts.take().map(|facts| Facts { customer: facts.customer, ..Facts::default() });
        (*reason, self.note, self.result, self.recovery.evidence) = (None, None, None, None);
        (self.findings, self.is_pruned) = (Vec::new(), true);
    }
}
