//! The one way in which a stored intent changes its status: with its entry and its notices.

use super::{
    intent::{Intent, Status, Step},
    intent_id::IntentId,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{
        decider::Decider,
        need::{Decided, Need, Undecided},
    },
    notices::changes,
};

pub fn take(decider: &mut Decider, intent: &mut Intent, step: Step, details: Draft) -> Decided<()> {
    let before = intent.status();
    if !intent.advance(step, decider.now) {
        let id = &intent.id;
        return Err(Undecided::Damaged(format!("{id} cannot go that way from {before}")));
    }
    let event = match (before, intent.status()) {
        (Status::Submitted, Status::Approved) => Event::Postponed,
        (_, status) => Event::Became(status),
    };
    decider.record(Some(intent), event, details);
    decider.save(intent);
    changes::tell_of(decider, intent, before)
}

/// Reads an intent in order to act on it. One whose time is up expires first.
pub fn current(decider: &mut Decider, id: &IntentId) -> Decided<Option<Intent>> {
    let Some(mut intent) = decider.intent(id)? else { return Ok(None) };
    if intent.is_overdue(decider.now) {
        take(decider, &mut intent, Step::Expire, Draft::default())?;
    }
    Ok(Some(intent))
}

/// The same for several, in one round trip. An id that names none is passed over.
pub fn all_current(decider: &mut Decider, ids: &[IntentId]) -> Decided<Vec<Intent>> {
    decider.snapshot.require(ids.iter().flat_map(Need::to_change).collect())?;
    let mut intents = Vec::new();
    for id in ids {
        intents.extend(current(decider, id)?);
    }
    Ok(intents)
}
