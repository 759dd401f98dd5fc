//! Asks for one card, with one code, for several held calls.

use std::collections::BTreeSet;

use super::{
    objection::{Objection, Ruling},
    person::Actor,
    set::{MAX_MEMBERS, set_key},
    vouch::demand_approver,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{Command, decider::Decider, effect::Effect, need::Decided, selection::Selection},
    notices::{Notice, announce},
    payment::{intent::Intent, intent_id::IntentId},
    values::parse::Period,
    wording::set_card::SetCard,
};

/// A set is forgotten this long after it was shown.
const SET_LIFE: Period = Period::hours(7 * 24);

pub struct RequestSet {
    pub ids: Vec<IntentId>,
    pub by: Actor,
}

impl Command for RequestSet {
    type Answer = Ruling<SetCard>;

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        if let Err(objection) = demand_approver(decider, &self.by, None) {
            return Ok(Err(objection));
        }
        let ids = Vec::from_iter(BTreeSet::from_iter(self.ids.iter().cloned()));
        if ids.len() > MAX_MEMBERS {
            return Ok(Err(Objection::SetSize));
        }
        let mut intents = listed(decider, &ids)?;
        intents.retain(|intent| !intent.is_overdue(decider.now));
        let card = SetCard::of(&intents);
        match (card.members.is_empty(), card.left_out.is_empty()) {
            (true, true) => return Ok(Err(Objection::SetSize)),
            (true, false) => return Ok(Err(Objection::TooLongForASet)),
            (false, _) => {}
        }
        let key = set_key(&ids);
        decider.push(Effect::ForgetSets(SET_LIFE.before(decider.now)));
        decider.push(Effect::OpenSet { key: key.clone(), members: ids });
        let calls = card.members.iter().map(|member| (member.id.as_str(), &*member.request.hash));
        let details = Draft::of("batch", &key).with("calls", serde_json::Value::from_iter(calls));
        decider.record_act(&self.by, None, Event::BatchRequested, details);
        announce::to_all(decider, None, &Notice::Batch { key });
        Ok(Ok(card))
    }
}

/// These intents, abridged and in this order. An id that names none is passed over.
pub fn listed(decider: &Decider, ids: &[IntentId]) -> Decided<Vec<Intent>> {
    let mut intents = decider.copies(&Selection::Listed(ids.to_vec()))?;
    intents.iter_mut().for_each(Intent::abridge);
    Ok(intents)
}
