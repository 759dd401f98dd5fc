//! Holds our own intents against the refunds that the provider lists.

use super::{Intent, Status};
use crate::domain::{
    call::Request,
    facts::{PROVIDER_SKEW, Refund},
    money::Money,
    outcome::Outcome,
};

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
