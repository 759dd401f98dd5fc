//! When a call that has not been settled is looked at again, and when it may be resent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Intent, Status};
use crate::domain::{account::Account, parse::Period};

/// This is well inside the shortest time for which a provider keeps an idempotency key.
const RESEND_WINDOW: Period = Period::hours(1);
/// How long the provider's records are searched for a payment whose id we do not have.
const SEARCH_WINDOW: Period = Period::hours(24);
const LONGEST_GAP_SECONDS: u64 = 300;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recovery {
    pub next_look: Option<Timestamp>,
    pub looks: u32,
    pub resends: u32,
    /// How often it was approved, and went back to wait because it provably could not be made.
    #[serde(default)]
    pub postponed: u32,
    /// The deadline of each resend that is still on its way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resending: Vec<Timestamp>,
    /// What the provider's records showed, if they did not settle it.
    pub evidence: Option<String>,
}

impl Intent {
    /// It was sent, and neither its success nor its failure has been proved.
    pub fn is_unsettled(&self) -> bool {
        match self.status {
            Status::Failed => self.is_suspect,
            status => matches!(status, Status::Submitted | Status::Pending | Status::Unknown),
        }
    }

    /// The gap starts at a second and doubles. A call that a person declared failed is watched too.
    pub fn plan_next_look(&mut self, now: Timestamp) {
        let gap = Period::seconds((1 << self.recovery.looks.min(16)).min(LONGEST_GAP_SECONDS));
        let has_id = self.status == Status::Pending || self.provider_id.is_some();
        let is_due = self.is_unsettled()
            && self.status != Status::Submitted
            && !self.is_pruned
            && (has_id || now < SEARCH_WINDOW.after(self.changed_at));
        self.recovery.next_look = is_due.then(|| gap.after(now));
        self.recovery.looks = self.recovery.looks.saturating_add(u32::from(is_due));
    }

    /// A postponed call waits 2 s, and twice as long each time, up to about a minute.
    pub fn is_backing_off(&self, now: Timestamp) -> bool {
        let gap = Period::seconds(1 << self.recovery.postponed.min(6));
        self.recovery.postponed > 0 && (self.changed_at..gap.after(self.changed_at)).contains(&now)
    }

    /// Until when it may be sent again from `account`. That takes the provider's idempotency key on
    /// the first attempt, and the same credentials, to which a provider may tie its keys.
    pub fn resend_deadline(&self, account: &Account, now: Timestamp) -> Option<Timestamp> {
        let is_intact = self.request.call.hash() == self.request.hash;
        let is_safe =
            self.status == Status::Unknown && self.request.account == *account && is_intact;
        let claim = self.claim.as_ref().filter(|claim| claim.keyed && is_safe)?;
        Some(RESEND_WINDOW.after(claim.at)).filter(|deadline| now < *deadline)
    }

    /// While a resend is on its way, nobody can know that the call failed.
    pub fn is_being_resent(&self, now: Timestamp) -> bool {
        self.recovery.resending.iter().any(|deadline| now < *deadline)
    }
}
