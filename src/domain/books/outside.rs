//! Adds to the books what the provider lists and the gateway did not send, and the provider's fees.

use super::{Books, Table};
use crate::domain::{
    call::outcome::Outcome,
    index::{Source, Transaction, TransactionKind},
};

/// A row of the provider's that is not a payment.
pub struct Movement {
    pub source: Source,
    pub row: Transaction,
    /// An intent of ours has made it, and the books count that intent.
    pub is_ours: bool,
}

impl Movement {
    /// What it took from the shop outside the gateway, in minor units. It is below zero if money came back.
    pub fn outside(&self) -> Option<i64> {
        let Transaction { kind, amount, outcome, .. } = &self.row;
        let sign = if *kind == TransactionKind::ChargebackWon { -1 } else { 1 };
        let counts = kind.is_outside() && !self.is_ours && *outcome != Outcome::Failed;
        counts.then(|| sign * amount.minor())
    }

    /// What the provider charged, in minor units. It is below zero if a fee was given back.
    pub fn fee(&self) -> Option<i64> {
        let Transaction { kind, amount, fee, outcome, .. } = &self.row;
        let minor = match kind {
            TransactionKind::Fee => amount.minor(),
            TransactionKind::FeeReturned => -amount.minor(),
            _ => *fee,
        };
        Some(minor).filter(|minor| *minor != 0 && *outcome != Outcome::Failed)
    }
}

impl Books {
    pub fn add_movement(&mut self, movement: &Movement) {
        let currency = movement.row.amount.currency();
        if let Some(minor) = movement.outside() {
            self.count(Table::Outside, movement.row.kind.as_str(), currency, minor);
            self.count(Table::Left, "all", currency, minor);
        }
        if let Some(minor) = movement.fee() {
            self.count(
                Table::Fees,
                if minor > 0 { "charged" } else { "returned" },
                currency,
                minor,
            );
        }
    }

    /// Says for which part of the period all that left outside the gateway is known.
    pub fn reach(&self) -> String {
        const WHAT: &str = "What left outside the gateway";
        match self.indexed {
            None => format!(
                "{WHAT} is not known, because the provider's payments have not been indexed."
            ),
            Some(index) if index.since > self.span.since => {
                format!("{WHAT} is known only from {:.0} until {:.0}.", index.since, index.until)
            }
            Some(index) if index.until < self.span.until => {
                format!("{WHAT} is complete until {:.0}.", index.until)
            }
            Some(_) => format!("{WHAT} is complete for this period."),
        }
    }
}
