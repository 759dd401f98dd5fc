//! When a call that has not ended is looked at again, and when it may be resent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Intent, Status};
use crate::domain::parse::Period;

/// Well inside the shortest time for which a provider keeps an idempotency key.
const RESEND_WINDOW: Period = Period::hours(1);
/// After this, only a person ends an `unknown`. A `pending` call is followed to its end.
const SEARCH_WINDOW: Period = Period::hours(24);
const LONGEST_GAP_SECONDS: u64 = 300;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recovery {
    pub next_look: Option<Timestamp>,
    pub looks: u32,
    pub resends: u32,
    /// What the provider's records showed, if they did not settle it.
    pub evidence: Option<String>,
}

impl Intent {
    /// The gap starts at a second and doubles.
    pub fn plan_next_look(&mut self, now: Timestamp) {
        let gap = Period::seconds((1 << self.recovery.looks.min(16)).min(LONGEST_GAP_SECONDS));
        let is_worth_it = match self.status {
            Status::Unknown => now < SEARCH_WINDOW.after(self.changed_at),
            status => status == Status::Pending,
        };
        self.recovery.next_look = is_worth_it.then(|| gap.after(now));
        self.recovery.looks = self.recovery.looks.saturating_add(u32::from(is_worth_it));
    }

    /// Until when it may be sent again. Never, unless the first attempt carried the provider's key.
    pub fn resend_deadline(&self) -> Option<Timestamp> {
        let claim =
            self.claim.as_ref().filter(|claim| claim.keyed && self.status == Status::Unknown)?;
        Some(RESEND_WINDOW.after(claim.at))
    }
}
