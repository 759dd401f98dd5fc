//! Works out what is left of a capture, from the provider's list and our own intents.

use super::{
    Intent, Status,
    records::{on_capture, unclaimed},
};
use crate::domain::{call::Request, money::Money, outcome::Outcome};

/// Adds our refunds that the provider does not list yet to the request's facts, and prices a call
/// that states no amount at the most that it could take.
pub fn complete_facts(request: &mut Request, earlier: &[Intent]) {
    let ours = on_capture(request, earlier);
    let Some(facts) = &mut request.facts else { return };
    let mut is_in_doubt = false;
    if let (Some(captured), Some(listed)) = (facts.captured, &facts.refunds) {
        // An intent whose refund's id never reached us is paired with one that could be it.
        let mut spare = Vec::from_iter(unclaimed(listed, &ours));
        let mut is_listed = |intent: &Intent| match &intent.provider_id {
            Some(id) => listed.iter().any(|refund| refund.id == *id),
            None => spare
                .iter()
                .position(|it| intent.could_have_made(it))
                .map(|at| spare.remove(at))
                .is_some(),
        };
        let unlisted =
            Vec::from_iter(ours.iter().filter(|it| it.status.counts() && !is_listed(it)));
        is_in_doubt =
            unlisted.iter().any(|it| matches!(it.status, Status::Submitted | Status::Unknown));
        let paid =
            listed.iter().filter(|it| it.outcome != Outcome::Failed).map(|it| Some(it.amount));
        facts.refunded = (paid.chain(unlisted.iter().map(|intent| intent.request.amount)))
            .filter(|it| it.is_none_or(|it| it.currency() == captured.currency()))
            .try_fold(Money::zero(captured.currency()), |sum, it| sum.checked_add(it?));
    }
    if request.amount.is_none() {
        // If one of ours never acted, more is left than we think.
        let left = facts.left().filter(|_| !is_in_doubt);
        (request.amount, request.is_priced) = (facts.at_stake.or(left).or(facts.captured), true);
    }
}
