//! What the provider itself says about a call's target.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::domain::{money::Money, outcome::Outcome, parse::keywords};

/// How far the provider's clock may be from ours.
pub const PROVIDER_SKEW: SignedDuration = SignedDuration::from_mins(2);

pub const NOT_SAID: &str = "the provider does not say";

keywords! {
    /// What a call's target is, and so what can be looked up about it.
    pub enum Lookup {
        /// A payment that the call refunds.
        Capture = "capture",
        Dispute = "dispute",
        Order = "order",
    }
}

/// Each fact is `None` if it could not be had, or does not apply.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub captured: Option<Money>,
    pub captured_at: Option<Timestamp>,
    /// The capture's refunds, as the provider lists them.
    pub refunds: Option<Vec<Refund>>,
    /// Those refunds, and ours that the provider does not list yet.
    pub refunded: Option<Money>,
    /// The amount of a dispute or an order.
    pub at_stake: Option<Money>,
    pub customer: Option<String>,
    /// The provider's id for the merchant who was paid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub merchant: Option<String>,
    pub disputed: Option<bool>,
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

impl Facts {
    pub fn missing(why: impl Into<String>) -> Self {
        Self { gap: Some(why.into()), ..Self::default() }
    }

    /// A look-up that fails does not undo what an earlier one showed and cannot have changed.
    pub fn recall(&mut self, earlier: &Self) {
        self.customer = self.customer.take().or(earlier.customer.clone());
        self.captured_at = self.captured_at.or(earlier.captured_at);
        self.sale = earlier.sale.clone().or(self.sale.take());
    }

    pub fn left(&self) -> Option<Money> {
        let (captured, refunded) = (self.captured?, self.refunded?);
        Some(captured.checked_sub(refunded).unwrap_or(Money::zero(captured.currency())))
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
        let lines = [
            who.map(|who| format!("Customer {who}")),
            items.map(|items| format!("Bought {items}{order}")),
            self.captured.map(|captured| format!("Captured {captured}{}", age.unwrap_or_default())),
            self.refunded
                .zip(self.left())
                .map(|(refunded, left)| format!("Refunded so far {refunded}, which leaves {left}")),
            self.at_stake.map(|amount| format!("At stake {amount}")),
            has_recent.then(|| {
                format!(
                    "Their refunds through the gateway in 90 days: {}",
                    if recent.is_empty() { "none" } else { &recent }
                )
            }),
            self.disputed
                .map(|is| if is { "It has an OPEN DISPUTE" } else { "No open dispute" }.to_owned()),
            self.gap.as_ref().map(|gap| format!("Some facts could not be had: {gap}")),
            self.as_of.map(|at| {
                format!("As of {} UTC, plus our own payments since", at.strftime("%-d %b %H:%M"))
            }),
        ];
        lines.into_iter().flatten().collect()
    }
}
