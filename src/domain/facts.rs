//! What the provider itself says about a call's target.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::domain::{
    call::Request,
    intent::{Intent, Outcome, Status},
    money::Money,
    parse::keywords,
};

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
    pub disputed: Option<bool>,
    /// Why some are missing.
    pub gap: Option<String>,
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
        let age = self
            .captured_at
            .map(|at| format!(", {} days ago", now.duration_since(at).as_hours() / 24));
        let lines = [
            self.captured.map(|captured| format!("Captured {captured}{}", age.unwrap_or_default())),
            self.refunded
                .zip(self.left())
                .map(|(refunded, left)| format!("Refunded so far {refunded}, which leaves {left}")),
            self.at_stake.map(|amount| format!("At stake {amount}")),
            self.customer.as_ref().map(|customer| format!("Customer {customer}")),
            self.disputed
                .map(|is| if is { "It has an OPEN DISPUTE" } else { "No open dispute" }.to_owned()),
            self.gap.as_ref().map(|gap| format!("Some facts could not be had: {gap}")),
        ];
        lines.into_iter().flatten().collect()
    }
}

impl Request {
    /// Adds what the provider cannot know yet, and prices a call that states no amount, at the
    /// most that it could take. `ours` are the other intents on this target that count against
    /// budgets.
    pub fn complete_facts(&mut self, ours: &[Intent]) {
        let Some(facts) = &mut self.facts else { return };
        let mut is_in_doubt = false;
        if let (Some(captured), Some(listed)) = (facts.captured, &facts.refunds) {
            let paid = listed
                .iter()
                .filter(|refund| refund.outcome != Outcome::Failed)
                .map(|refund| refund.amount);
            let unlisted = not_yet_listed(listed, ours);
            is_in_doubt =
                unlisted.iter().any(|it| matches!(it.status, Status::Submitted | Status::Unknown));
            let amounts = paid.map(Some).chain(unlisted.iter().map(|intent| intent.request.amount));
            let mut amounts =
                amounts.filter(|it| it.is_none_or(|it| it.currency() == captured.currency()));
            facts.refunded =
                amounts.try_fold(Money::zero(captured.currency()), |sum, it| sum.checked_add(it?));
        }
        if self.amount.is_none() {
            // If one of ours never acted, more is left than we think.
            let left = facts.left().filter(|_| !is_in_doubt);
            (self.amount, self.is_priced) = (facts.at_stake.or(left).or(facts.captured), true);
        }
    }
}

/// An intent whose refund's id never reached us is paired with one listed refund that could be it.
fn not_yet_listed<'a>(listed: &[Refund], ours: &'a [Intent]) -> Vec<&'a Intent> {
    let mut spare: Vec<&Refund> =
        listed.iter().filter(|refund| !is_claimed(refund, ours)).collect();
    let mut is_listed = |intent: &Intent| match &intent.provider_id {
        Some(id) => listed.iter().any(|refund| refund.id == *id),
        None => spare
            .iter()
            .position(|refund| could_be(intent, refund))
            .map(|at| spare.remove(at))
            .is_some(),
    };
    ours.iter().filter(|intent| !is_listed(intent)).collect()
}

fn is_claimed(refund: &Refund, ours: &[Intent]) -> bool {
    ours.iter().any(|intent| intent.provider_id.as_ref() == Some(&refund.id))
}

fn could_be(intent: &Intent, refund: &Refund) -> bool {
    let mut before = intent.request.facts.iter().flat_map(|facts| facts.refunds.iter().flatten());
    Some(refund.amount) == intent.request.amount
        && !before.any(|earlier| earlier.id == refund.id)
        && intent
            .claim
            .as_ref()
            .is_some_and(|claim| claim.at.duration_since(refund.at) <= PROVIDER_SKEW)
}

pub enum Match<'a> {
    One(&'a Refund),
    /// These fit, but cannot be pinned on this intent.
    Ambiguous(Vec<&'a Refund>),
    /// This proves nothing: the provider's list can lag.
    Absent,
}

/// Looks among a capture's refunds for the one that an unanswered call made.
pub fn find_match<'a>(intent: &Intent, listed: &'a [Refund], ours: &[Intent]) -> Match<'a> {
    let Some(claim) = &intent.claim else { return Match::Absent };
    let fits = |refund: &&Refund| could_be(intent, refund) && !is_claimed(refund, ours);
    let is_rival = |other: &Intent| {
        other.id != intent.id
            && other.provider_id.is_none()
            && other.request.amount.is_none_or(|it| Some(it) == intent.request.amount)
    };
    let is_timely = |refund: &Refund| refund.at.duration_since(claim.deadline) <= PROVIDER_SKEW;
    match &listed.iter().filter(fits).collect::<Vec<_>>()[..] {
        [] => Match::Absent,
        [only] if is_timely(only) && !ours.iter().any(is_rival) => Match::One(only),
        several => Match::Ambiguous(several.to_vec()),
    }
}
