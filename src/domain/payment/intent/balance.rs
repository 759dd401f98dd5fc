//! Works out what has gone back on a payment. That is one list: our own intents, the refunds that
//! the provider lists, and what disputes have paid back.

use std::cmp::Reverse;

use super::{
    Intent, Status,
    records::{refunds_of_payment, unclaimed},
};
use crate::domain::{
    call::{
        Request,
        facts::{Dispute, Facts, OutsideRefund, PROVIDER_SKEW, PaymentStatus, Refund},
        outcome::Outcome,
    },
    values::money::Money,
};

/// Adds to the request's facts what has gone back and by which way, and prices a call that states
/// no amount at the most that it could take.
pub fn complete_facts(request: &mut Request, earlier: &[Intent]) {
    let ours = refunds_of_payment(request, earlier);
    let Some(facts) = &mut request.facts else { return };
    let listed = facts.listed_refunds().to_vec();
    let mut unexplained = Vec::from_iter(unclaimed(&listed, &ours));
    let paid = Vec::from_iter(ours.iter().copied().filter(|intent| intent.status.counts()));
    let mut is_in_doubt = false;
    let mut amounts = Vec::new();
    for intent in paid {
        let record = take_record_of(intent, &listed, &mut unexplained);
        is_in_doubt |= record.is_none() && intent.status != Status::Confirmed;
        amounts.extend(record.is_none().then_some(intent.request.amount));
        amounts.extend(record.filter(has_paid).map(|refund| Some(refund.amount)));
    }
    // The provider's word counts even where it lists the refund of a call that we have as failed.
    let is_of_a_failed_call = |refund: &&Refund| {
        let owner = ours.iter().find(|intent| intent.provider_id.as_ref() == Some(&refund.id));
        owner.is_some_and(|intent| !intent.status.counts())
    };
    let disowned = listed.iter().filter(has_paid).filter(is_of_a_failed_call);
    amounts.extend(disowned.map(|refund| Some(refund.amount)));

    facts.outside = outside_refunds(facts, unexplained, &ours);
    amounts.extend(facts.outside.iter().map(|refund| Some(refund.amount)));
    add_up(facts, amounts);
    if request.amount.is_none() && !request.lacks_currency {
        // If one of ours never acted, or has yet to, more is left than we think.
        let left = facts.left().filter(|_| !is_in_doubt);
        request.amount = facts.at_stake.or(left).or(facts.captured);
        request.is_priced = true;
    }
}

fn has_paid(refund: &&Refund) -> bool {
    refund.outcome != Outcome::Failed
}

/// An intent whose refund's id never reached us is paired with one that could be it.
fn take_record_of<'a>(
    intent: &Intent,
    listed: &'a [Refund],
    unexplained: &mut Vec<&'a Refund>,
) -> Option<&'a Refund> {
    match intent.record_id() {
        Some(id) => listed.iter().find(|refund| refund.id == *id),
        None => {
            let place = unexplained.iter().position(|refund| intent.could_have_made(refund))?;
            Some(unexplained.remove(place))
        }
    }
}

fn outside_refunds(
    facts: &Facts,
    mut unexplained: Vec<&Refund>,
    ours: &[&Intent],
) -> Vec<OutsideRefund> {
    let mut outside = Vec::new();
    for dispute in &facts.disputes {
        let Some(amount) = dispute.paid_back else { continue };
        // The provider may list a dispute's payment as a refund too, and it must count only once.
        if let Some(place) = unexplained.iter().position(|refund| was_made_by(refund, dispute)) {
            unexplained.remove(place);
        }
        let (id, at) = (dispute.id.clone(), dispute.changed_at);
        outside.push(OutsideRefund { id, amount, at, is_by_dispute: true });
    }
    outside.extend(unexplained.iter().map(|refund| OutsideRefund {
        id: refund.id.clone(),
        amount: refund.amount,
        at: Some(refund.at),
        is_by_dispute: false,
    }));
    // Absence from a list proves nothing, so what an earlier look-up showed is kept.
    let is_missing_now = |seen: &&OutsideRefund| {
        facts.listed_refunds().iter().all(|refund| refund.id != seen.id)
            && facts.disputes.iter().all(|dispute| dispute.id != seen.id)
            && ours.iter().all(|intent| intent.provider_id.as_ref() != Some(&seen.id))
    };
    outside.extend(facts.outside.iter().filter(is_missing_now).cloned());
    outside.sort_by_key(|refund| Reverse(refund.at));
    outside
}

fn was_made_by(refund: &Refund, dispute: &Dispute) -> bool {
    let is_at_its_end = |end| refund.at.duration_since(end).abs() <= PROVIDER_SKEW;
    Some(refund.amount) == dispute.paid_back && dispute.changed_at.is_some_and(is_at_its_end)
}

/// An amount that is `None` belongs to a call of ours that could not be priced.
fn add_up(facts: &mut Facts, amounts: Vec<Option<Money>>) {
    let currency = facts.captured.or(amounts.iter().flatten().next().copied());
    let Some(currency) = currency.map(Money::currency) else { return };
    let mut known = amounts.iter().flatten().filter(|amount| amount.currency() == currency);
    let known = known.try_fold(Money::zero(currency), |sum, amount| sum.checked_add(*amount));
    if facts.status == Some(PaymentStatus::Refunded) {
        facts.refunded = facts.captured;
    } else if facts.refunds.is_some() {
        facts.refunded = known.filter(|_| amounts.iter().all(Option::is_some));
    }
    facts.refunded_at_least = known.filter(|sum| facts.refunded.is_none() && sum.minor() > 0);
}
