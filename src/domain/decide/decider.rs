//! One decision while it is being made: what it reads from, and the effects that it has so far.

use std::sync::Arc;

use jiff::Timestamp;

use super::{
    effect::Effect,
    need::{Decided, Undecided},
    selection::Selection,
    snapshot::Snapshot,
};
use crate::domain::{
    approval::person::Actor,
    audit::{Draft, Event},
    payment::{intent::Intent, intent_id::IntentId},
    policy::Policy,
};

pub struct Decider<'a> {
    pub snapshot: &'a Snapshot,
    pub policy: &'a Policy,
    pub now: Timestamp,
    effects: Vec<Effect>,
    saved: Vec<Arc<Intent>>,
}

impl<'a> Decider<'a> {
    pub fn new(snapshot: &'a Snapshot, policy: &'a Policy, now: Timestamp) -> Self {
        Self { snapshot, policy, now, effects: Vec::new(), saved: Vec::new() }
    }

    pub fn into_effects(self) -> Vec<Effect> {
        self.effects
    }

    /// The intents of a selection, with what this decision has saved so far.
    pub fn select(&self, selection: &Selection) -> Decided<Vec<Arc<Intent>>> {
        let mut listed = self.snapshot.intents(selection)?.to_vec();
        for saved in &self.saved {
            selection.update(&mut listed, saved, self.policy);
        }
        Ok(listed)
    }

    /// The same, as copies that can be changed.
    pub fn copies(&self, selection: &Selection) -> Decided<Vec<Intent>> {
        Ok(self.select(selection)?.into_iter().map(Arc::unwrap_or_clone).collect())
    }

    pub fn intent(&self, id: &IntentId) -> Decided<Option<Intent>> {
        Ok(self.copies(&Selection::Id(id.clone()))?.pop())
    }

    /// For an id that came from the ledger itself.
    pub fn existing(&self, id: &IntentId) -> Decided<Intent> {
        self.intent(id)?.ok_or_else(|| Undecided::Damaged(format!("{id} is missing")))
    }

    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// Returns the version that is saved.
    pub fn save(&mut self, intent: &Intent) -> Arc<Intent> {
        let own = self.saved.iter().rfind(|saved| saved.id == intent.id);
        let before = own.or(self.snapshot.stored(&intent.id)).cloned();
        let intent = Arc::new(intent.clone());
        self.saved.push(intent.clone());
        self.push(Effect::Save { intent: intent.clone(), before });
        intent
    }

    pub fn record(&mut self, about: Option<&Intent>, event: Event, details: Draft) {
        let details = match about {
            Some(intent) => details.about(&intent.request),
            None => details,
        };
        self.push(Effect::Record { about: about.map(|intent| intent.id.clone()), event, details });
    }

    /// Logs something that a person did.
    pub fn record_act(&mut self, by: &Actor, about: Option<&Intent>, event: Event, details: Draft) {
        self.record(about, event, details.with("by", self.policy.person(by)));
    }
}
