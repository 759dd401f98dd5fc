//! What the provider itself says about a call's target.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use crate::domain::values::{
    money::{Currency, Money},
    parse::keywords,
};

/// How far the provider's clock may be from ours.
pub const PROVIDER_SKEW: SignedDuration = SignedDuration::from_mins(2);

pub const NOT_SAID: &str = "the provider does not say";

/// What a person must know where the gateway has no way to the provider's own records.
pub const NO_FACTS: &str = "The gateway cannot read this provider's records. It has not checked who \
    the customer is, what was paid or is left, refunds by hand, or disputes, so check them there.";

/// Older refunds from outside the gateway are only counted.
const MAX_NAMED_REFUNDS: usize = 3;

keywords! {
    /// What a call's target is, and so what can be looked up about it.
    pub enum Lookup {
        /// A payment that the call refunds.
        Capture = "capture",
        Dispute = "dispute",
        Order = "order",
    }
}

keywords! {
    /// The provider's own word on a payment, apart from any list of its refunds.
    pub enum PaymentStatus {
        /// The provider has no such record.
        NotFound = "not_found",
        Declined = "declined",
        /// The money has not arrived yet.
        Pending = "pending",
        Captured = "captured",
        PartlyRefunded = "partly_refunded",
        Refunded = "refunded",
    }
}

/// Each fact is `None` if it could not be had, or does not apply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The payment that the target belongs to, if the target is a dispute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payment: Option<String>,
    /// Every id of a payment that has several. Calls are filed under the first, whichever they name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<String>,
    /// The payment's currency, for a provider whose calls name none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<Currency>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<PaymentStatus>,
    pub captured: Option<Money>,
    pub captured_at: Option<Timestamp>,
    /// The capture's refunds, as the provider lists them.
    pub refunds: Option<Vec<Refund>>,
    /// Where the provider has no whole list, those that its search shows so far.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub some_refunds: Vec<Refund>,
    /// Those refunds, ours that the provider does not list yet, and what disputes have paid back.
    pub refunded: Option<Money>,
    /// What is known to have gone back, when `refunded` is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refunded_at_least: Option<Money>,
    /// What has gone back with no intent of ours to explain it, the latest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outside: Vec<OutsideRefund>,
    /// The amount of a dispute or an order.
    pub at_stake: Option<Money>,
    pub customer: Option<String>,
    /// The provider's id for the merchant who was paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merchant: Option<String>,
    pub disputed: Option<bool>,
    /// The payment's disputes, whether they are open or not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub disputes: Vec<Dispute>,
    /// When the provider is expected to stop taking the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sale: Option<Sale>,
    /// The customer's latest other payments through the gateway, for whoever must decide.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub recent: Vec<(Money, Timestamp)>,
    /// When the provider was asked, for a call that was held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub as_of: Option<Timestamp>,
    /// Why some are missing.
    pub gap: Option<String>,
}

/// Who bought what. A buyer has typed some of it, so it is outside text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sale {
    pub name: Option<String>,
    pub email: Option<String>,
    pub items: Option<String>,
    pub order: Option<String>,
    pub invoice: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Refund {
    pub id: String,
    pub amount: Money,
    pub outcome: Outcome,
    pub at: Timestamp,
    /// The capture that it refunds.
    pub target: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dispute {
    pub id: String,
    pub is_open: bool,
    /// What the buyer got when it ended.
    pub paid_back: Option<Money>,
    pub changed_at: Option<Timestamp>,
    /// Why the buyer opened it, and how far it has gone, in words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// The shop loses it by saying nothing until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub respond_by: Option<Timestamp>,
}

impl Dispute {
    fn particulars(&self) -> Vec<String> {
        let parts = [
            self.reason.clone(),
            self.stage.as_ref().map(|stage| format!("at the {stage} stage")),
            self.respond_by.map(|at| format!("to be answered by {at:.0}")),
        ];
        parts.into_iter().flatten().collect()
    }
}

/// Money that went back to a customer by another way than this ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutsideRefund {
    /// The provider's id for the refund or the dispute.
    pub id: String,
    pub amount: Money,
    pub at: Option<Timestamp>,
    pub is_by_dispute: bool,
}

impl fmt::Display for OutsideRefund {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { id, amount, at, is_by_dispute } = self;
        let when = at.map(|at| format!(" at {at:.0}")).unwrap_or_default();
        if *is_by_dispute {
            write!(f, "{amount} was paid back by dispute {id}{when}")
        } else {
            write!(f, "{amount} was refunded outside the gateway{when}, as {id}")
        }
    }
}

impl Facts {
    pub fn missing(why: impl Into<String>) -> Self {
        Self { gap: Some(why.into()), ..Self::default() }
    }

    /// A look-up that fails or lags does not undo what an earlier one showed.
    pub fn recall(&mut self, earlier: &Self) {
        self.payment = self.payment.take().or(earlier.payment.clone());
        if self.ids.is_empty() {
            self.ids = earlier.ids.clone();
        }
        self.currency = self.currency.or(earlier.currency);
        self.outside = earlier.outside.clone();
        self.customer = self.customer.take().or(earlier.customer.clone());
        self.captured_at = self.captured_at.or(earlier.captured_at);
        self.sale = earlier.sale.clone().or(self.sale.take());
    }

    pub fn left(&self) -> Option<Money> {
        let (captured, refunded) = (self.captured?, self.refunded?);
        Some(captured.checked_sub(refunded).unwrap_or(Money::zero(captured.currency())))
    }

    /// As much as is known to have gone back.
    pub fn gone_back(&self) -> Option<Money> {
        self.refunded.or(self.refunded_at_least)
    }

    /// Whether a person should hear more about this payment than who made it.
    pub fn is_eventful(&self) -> bool {
        self.gone_back().is_some_and(|amount| amount.minor() > 0) || self.is_disputed()
    }

    pub fn is_disputed(&self) -> bool {
        self.disputed == Some(true)
    }

    /// No refund can take more than this, whatever is not known.
    pub fn most_left(&self) -> Option<Money> {
        let captured = self.captured?;
        let none = Money::zero(captured.currency());
        let refunded = self.gone_back().unwrap_or(none);
        Some(captured.checked_sub(refunded).unwrap_or(none))
    }

    pub fn why_missing(&self) -> &str {
        self.gap.as_deref().unwrap_or(NOT_SAID)
    }

    /// The facts in words, one to a line.
    pub fn lines(&self, now: Timestamp) -> Vec<String> {
        let days = |at: Timestamp| match now.duration_since(at).as_hours() / 24 {
            ..=0 => "in the last day".to_owned(),
            1 => "1 day ago".to_owned(),
            days => format!("{days} days ago"),
        };
        let age = self.captured_at.map(|at| format!(", {}", days(at)));
        let Sale { name, email, items, order, .. } = self.sale.clone().unwrap_or_default();
        let who = Vec::from_iter([name, email].into_iter().flatten()).join(", ");
        let who = Some(who).filter(|it| !it.is_empty()).or(self.customer.clone());
        let order = order.map(|id| format!(" (order {id})")).unwrap_or_default();
        let recent = Vec::from_iter(
            self.recent.iter().map(|(amount, at)| format!("{amount} {}", days(*at))),
        )
        .join("; ");
        let has_recent = self.as_of.is_some() && self.customer.is_some();
        let payment = match self.status {
            Some(PaymentStatus::Declined) => "DECLINED payment of",
            Some(PaymentStatus::Pending) => "PENDING payment of",
            _ => "Captured",
        };
        let sale = [
            who.map(|who| format!("Customer {who}")),
            items.map(|items| format!("Bought {items}{order}")),
            self.captured.map(|amount| format!("{payment} {amount}{}", age.unwrap_or_default())),
            self.at_stake.map(|amount| match self.payment {
                Some(_) => {
                    format!("At stake {amount}, which accepting the claim pays to the buyer")
                }
                None => format!("At stake {amount}"),
            }),
        ];
        let rest = [
            has_recent.then(|| {
                format!(
                    "Their refunds through the gateway in 90 days: {}",
                    if recent.is_empty() { "none" } else { &recent }
                )
            }),
            self.dispute_line(),
            self.gap.as_ref().map(|gap| format!("Some facts could not be had: {gap}")),
            self.as_of.map(|at| format!("As of {at:.0}, plus our own payments since")),
        ];
        let sale = sale.into_iter().flatten();
        sale.chain(self.refund_lines()).chain(rest.into_iter().flatten()).collect()
    }

    /// How much has gone back, and each part of it that the gateway did not send.
    pub fn refund_lines(&self) -> Vec<String> {
        let total = match (self.refunded.zip(self.left()), self.refunded_at_least) {
            (Some((refunded, left)), _) => {
                Some(format!("Refunded so far {refunded}, which leaves {left}"))
            }
            (None, Some(known)) => Some(format!("Refunded so far at least {known}")),
            (None, None) => None,
        };
        let named = self.outside.iter().take(MAX_NAMED_REFUNDS).map(OutsideRefund::to_string);
        let unnamed = self.outside.len().saturating_sub(MAX_NAMED_REFUNDS);
        let rest = (unnamed > 0).then(|| format!("Earlier refunds outside the gateway: {unnamed}"));
        total.into_iter().chain(named).chain(rest).collect()
    }

    pub fn dispute_line(&self) -> Option<String> {
        if !self.disputed? {
            return Some("No open dispute".to_owned());
        }
        let open = self.disputes.iter().find(|dispute| dispute.is_open);
        Some(match open.map(Dispute::particulars).filter(|parts| !parts.is_empty()) {
            Some(parts) => format!("It has an OPEN DISPUTE: {}", parts.join(", ")),
            None => "It has an OPEN DISPUTE".to_owned(),
        })
    }

    /// The refunds that the provider is known to have, whether or not they are all.
    pub fn listed_refunds(&self) -> &[Refund] {
        self.refunds.as_deref().unwrap_or(&self.some_refunds)
    }
}
