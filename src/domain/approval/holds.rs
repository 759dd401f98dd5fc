//! Keeps what approvers are shown of a waiting call complete and current.

use super::code::Question;
use crate::domain::{
    audit::{Draft, Event},
    call::facts::Facts,
    decide::{decider::Decider, effect::Effect, need::Decided, selection::Selection},
    notices::{Notice, announce},
    payment::{
        history,
        intent::{Intent, Shown, Status},
    },
};

/// A card names this many of the customer's earlier payments.
pub const RECENT_PAYMENTS: usize = 5;

/// Adds the facts that only a person needs.
pub fn add_facts_for_people(decider: &Decider, intent: &mut Intent) -> Decided<()> {
    let request = &mut intent.request;
    let recent = match request.customer() {
        Some(customer) => decider.select(&Selection::Recent {
            customer: customer.to_owned(),
            tool: request.call.tool.clone(),
            environment: request.account.environment,
        })?,
        None => Vec::new(),
    };
    if let Some(facts) = &mut request.facts {
        let recent = recent.iter().take(RECENT_PAYMENTS);
        facts.recent = recent
            .filter_map(|other| Some((other.request.amount?, other.claim.as_ref()?.at)))
            .collect();
        facts.as_of = facts.as_of.or(Some(decider.now));
    }
    Ok(())
}

/// Brings the calls that wait on the target of one that has been sent up to date.
pub fn refresh_those_on_target_of(decider: &mut Decider, sent: &Intent) -> Decided<()> {
    let Some(target) = sent.request.comparable_target() else { return Ok(()) };
    for held in decider.copies(&Selection::HeldOn(target))? {
        refresh(decider, held, None)?;
    }
    Ok(())
}

/// If anything has got worse, people are asked afresh and the old codes are out of date.
pub fn refresh(decider: &mut Decider, mut held: Intent, fresh: Option<Facts>) -> Decided<()> {
    let before = Shown::of(&held);
    if let Some((mut fresh, old)) = fresh.zip(before.facts.as_ref()) {
        fresh.recall(old);
        held.request.facts = Some(fresh);
    }
    let history = history::of_stored(decider, &held.request, &held.id)?;
    let is_worse = decider.policy.refresh(&mut held, &before, &history, decider.now);
    add_facts_for_people(decider, &mut held)?;
    if is_worse {
        let details = Draft::default()
            .attach("findings", &held.findings)
            .attach("facts", &held.request.facts);
        decider.record(Some(&held), Event::Became(Status::AwaitingApproval), details);
        decider.push(Effect::SpendCodes(Question::Approve(held.id.clone())));
        announce::to_all(decider, Some(&held.id), &Notice::Approval);
    }
    decider.save(&held);
    Ok(())
}
