//! The statuses of an intent.

use crate::domain::values::parse::keywords;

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

impl Status {
    /// It has not been sent, and still can be.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::AwaitingApproval | Self::Approved)
    }

    /// Nothing more is expected to happen to it.
    pub fn is_final(self) -> bool {
        !self.is_waiting() && !matches!(self, Self::Submitted | Self::Pending | Self::Unknown)
    }

    /// Money has moved, or may have.
    pub fn counts(self) -> bool {
        matches!(self, Self::Submitted | Self::Pending | Self::Confirmed | Self::Unknown)
    }
}
