//! The statuses of an intent, and the only ways between them.

use crate::domain::{outcome::Outcome, parse::keywords};

keywords! {
    pub enum Status {
        Refused = "refused",
        AwaitingApproval = "awaiting_approval",
        Denied = "denied",
        Expired = "expired",
        Cancelled = "cancelled",
        Approved = "approved",
        Submitted = "submitted",
        Pending = "pending",
        Confirmed = "confirmed",
        Failed = "failed",
        Unknown = "unknown",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Approve,
    Deny,
    Expire,
    Cancel,
    /// The re-check said no.
    Refuse,
    /// The re-check found something that the approver had not seen.
    AskAgain,
    Claim,
    /// What the provider said, or failed to say.
    Settle(Outcome),
    /// What a person says happened.
    Declare(Outcome),
    /// The ledger was restored from a copy that is older than what may have happened to it.
    Doubt,
}

impl Status {
    pub fn is_open(self) -> bool {
        self.is_waiting() || matches!(self, Self::Submitted | Self::Pending)
    }

    /// Nothing more is expected to happen to it.
    pub fn is_final(self) -> bool {
        !self.is_open() && self != Self::Unknown
    }

    /// Not sent yet, and still able to be.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::AwaitingApproval | Self::Approved)
    }

    /// Money has moved, or may have.
    pub fn counts(self) -> bool {
        matches!(self, Self::Submitted | Self::Pending | Self::Confirmed | Self::Unknown)
    }

    /// Where `step` leads, if it is possible. `declared` says that this status is a person's word,
    /// which the provider's proof of payment overrides.
    pub fn after(self, step: Step, declared: bool) -> Option<Self> {
        use Outcome::{Confirmed, Failed, Pending};
        match (self, step) {
            (Self::AwaitingApproval, Step::Approve) => Some(Self::Approved),
            (_, Step::Deny) if self.is_waiting() => Some(Self::Denied),
            (_, Step::Expire) if self.is_waiting() => Some(Self::Expired),
            (_, Step::Cancel) if self.is_waiting() => Some(Self::Cancelled),
            (_, Step::Doubt) if self.is_waiting() => Some(Self::Unknown),
            (Self::Approved, Step::Refuse) => Some(Self::Refused),
            (Self::Approved, Step::AskAgain) => Some(Self::AwaitingApproval),
            (Self::Approved, Step::Claim) => Some(Self::Submitted),
            (Self::Submitted, Step::Settle(outcome))
            | (Self::Unknown, Step::Settle(outcome @ (Confirmed | Failed | Pending)))
            | (Self::Pending, Step::Settle(outcome @ (Confirmed | Failed)))
            | (Self::Unknown | Self::Pending, Step::Declare(outcome @ (Confirmed | Failed))) => {
                Some(outcome.into())
            }
            (Self::Failed, Step::Settle(outcome @ (Confirmed | Pending))) if declared => {
                Some(outcome.into())
            }
            _ => None,
        }
    }
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Confirmed => Self::Confirmed,
            Outcome::Pending => Self::Pending,
            Outcome::Failed => Self::Failed,
            Outcome::Unknown => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Step::*, *};

    fn step() -> impl Strategy<Value = Step> {
        let outcome = || prop::sample::select(Outcome::ALL);
        prop_oneof![
            4 => prop::sample::select(vec![Approve, Claim, AskAgain]),
            1 => prop::sample::select(vec![Deny, Expire, Cancel, Refuse, Doubt]),
            2 => outcome().prop_map(Settle),
            1 => outcome().prop_map(Declare),
        ]
    }

    proptest! {
        #![proptest_config(crate::domain::testing::seeded())]

        #[test]
        fn no_order_of_events_breaks_a_promise(steps in prop::collection::vec(step(), 0..40)) {
            let (mut status, mut declared) = (Status::AwaitingApproval, false);
            let (mut claims, mut has_yes) = (0, false);
            for step in steps {
                let Some(next) = status.after(step, declared) else { continue };
                if next == Status::Submitted {
                    prop_assert!(has_yes, "claimed without a standing yes");
                    claims += 1;
                }
                // It may have been claimed in the ledger that the backup was made from.
                claims += i32::from(step == Doubt);
                prop_assert!(claims <= 1, "claimed twice");
                prop_assert!(claims == 1 || !next.counts(), "counted without a claim");
                prop_assert!(claims == 0 || !next.is_waiting(), "waiting again after it was sent");
                prop_assert_ne!(status, Status::Confirmed, "a confirmed payment changed");
                if status.counts() && !next.counts() {
                    prop_assert!(matches!(step, Settle(Outcome::Failed) | Declare(Outcome::Failed)));
                }
                (status, declared, has_yes) = (next, matches!(step, Declare(_)), step == Approve);
            }
        }
    }
}
