//! When a call that has not been settled may be resent.

use jiff::Timestamp;

use super::{Intent, Status};
use crate::domain::{call::account::Account, values::parse::Period};

/// This is well inside the shortest time for which a provider keeps an idempotency key.
const RESEND_WINDOW: Period = Period::hours(1);

impl Intent {
    /// It was sent, and neither its success nor its failure has been proved.
    pub fn is_unsettled(&self) -> bool {
        match self.status {
            Status::Failed => self.is_suspect,
            status => matches!(status, Status::Submitted | Status::Pending | Status::Unknown),
        }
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
