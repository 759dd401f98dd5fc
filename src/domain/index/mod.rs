//! The index of the shop's payments: what the provider's own search lists, whoever made it.

pub mod book;
pub mod found;
pub mod progress;
pub mod query;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{
    call::{account::Environment, outcome::Outcome},
    values::{money::Money, parse::keywords},
};

/// The tool with which an agent searches it.
pub const FIND_TOOL: &str = "countersign_find_payments";

keywords! {
    pub enum TransactionKind {
        /// A customer paid the shop.
        Payment = "payment",
        Refund = "refund",
        /// The provider took a payment back, as when a claim is lost or accepted.
        Reversal = "reversal",
        Chargeback = "chargeback",
        /// The money of a chargeback came back to the shop.
        ChargebackWon = "chargeback_won",
        /// The provider charged for a dispute or a chargeback.
        Fee = "fee",
        FeeReturned = "fee_returned",
    }
}

/// One row of the provider's search. It holds nothing that names a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    pub id: String,
    pub kind: TransactionKind,
    pub amount: Money,
    /// What the provider kept of it, in minor units. It is below zero if a fee was given back.
    pub fee: i64,
    pub outcome: Outcome,
    pub at: Timestamp,
    /// The payment that it gives money back on.
    pub payment: Option<String>,
    pub origin: Option<Origin>,
}

impl Transaction {
    /// What a payment was made for, or the payment that money went back on.
    pub fn about(&self) -> Option<&str> {
        self.origin.as_ref().map(Origin::id).or(self.payment.as_deref())
    }
}

/// What a payment was made for, by the provider's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Order(String),
    Subscription(String),
    Invoice(String),
}

impl Origin {
    pub fn id(&self) -> &str {
        let (Self::Order(id) | Self::Subscription(id) | Self::Invoice(id)) = self;
        id
    }
}

/// A row as the provider gave it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub transaction: Transaction,
    /// The addresses, numbers and ids by which a payment is found. Only their digests are kept.
    pub names: Vec<String>,
}

/// One upstream's index.
#[derive(Clone, Debug, PartialEq)]
pub struct Source {
    pub environment: Environment,
    pub upstream: String,
}
