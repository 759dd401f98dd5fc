//! When the background work looks at a call again, and when people hear that it is still open.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Intent, Status};
use crate::domain::values::parse::Period;

/// How long the provider's records are searched for a payment whose id we do not have.
const SEARCH_WINDOW: Period = Period::hours(24);
const LONGEST_GAP_SECONDS: u64 = 300;
const FIRST_ALERT: Period = Period::hours(24);
const LATER_ALERTS: Period = Period::hours(7 * 24);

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
    /// When people were last told that it is still pending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alerted_at: Option<Timestamp>,
}

impl Intent {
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

    /// When the background work must next look at it.
    pub fn due_at(&self) -> Option<Timestamp> {
        match self.status {
            Status::AwaitingApproval => self.remind_at.into_iter().chain([self.expires_at]).min(),
            Status::Approved => Some(self.expires_at),
            Status::Submitted => self.claim.as_ref().map(|claim| claim.deadline),
            Status::Unknown | Status::Pending | Status::Failed => self.recovery.next_look,
            _ => self.card.as_ref().filter(|card| card.is_reserving())?.closes_at,
        }
    }

    /// A postponed call waits 2 s, and twice as long each time, up to about a minute.
    pub fn is_backing_off(&self, now: Timestamp) -> bool {
        let gap = Period::seconds(1 << self.recovery.postponed.min(6));
        self.recovery.postponed > 0 && (self.changed_at..gap.after(self.changed_at)).contains(&now)
    }

    /// A pending call holds its budgets, so people hear of it after a day and then each week. They
    /// hear at once of one that nothing can follow.
    pub fn is_due_an_alert(&self, can_be_followed: bool, now: Timestamp) -> bool {
        let first =
            if can_be_followed { FIRST_ALERT.after(self.changed_at) } else { self.changed_at };
        self.status == Status::Pending
            && self.recovery.alerted_at.map_or(first, |at| LATER_ALERTS.after(at)) <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::payment::intent::tests::{intent, minutes_ago, now, refund};

    #[test]
    fn a_call_that_stays_pending_is_not_forgotten() {
        const DAY: i64 = 24 * 60;
        // Its age in minutes, whether it can be followed, and how long ago people were told.
        let cases = [
            (5, true, None, false),
            (5, false, None, true),
            (DAY, true, None, true),
            (7 * DAY, true, Some(6 * DAY), false),
            (8 * DAY, true, Some(7 * DAY), true),
        ];
        for (age, can_be_followed, told, expected) in cases {
            let mut pending = intent(1, refund("a", None), Status::Pending, age);
            pending.recovery.alerted_at = told.map(minutes_ago);
            assert_eq!(pending.is_due_an_alert(can_be_followed, now()), expected, "{age} {told:?}");
        }
    }
}
