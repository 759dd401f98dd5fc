//! What a decision asks the ledger to store. The ledger applies these in order, in one transaction.

use jiff::Timestamp;

use crate::domain::{
    approval::{code::Question, person::Actor},
    audit::{Draft, Event},
    notices::Notice,
    payment::{
        intent::{Intent, Status, Step},
        intent_id::IntentId,
    },
    policy::Policy,
};

pub enum Effect {
    Record {
        about: Option<IntentId>,
        event: Event,
        details: Draft,
    },
    Save(Box<Intent>),
    /// People are told that the intent has left this status.
    Announce(Box<Intent>, Status),
    /// People are asked about an intent that still waits.
    Ask(Box<Intent>),
    Notify(Option<IntentId>, Notice),
    CountWrongCode(Question),
    /// The codes that were sent so far are out of date, and giving one costs no try.
    SpendCodes(Question),
    /// The question is closed, so its codes and its count of wrong ones are forgotten.
    VoidCodes(Question),
    CloseSet(String),
}

/// The effects of one decision so far, and the policy and the time under which it is made.
pub struct Effects<'a> {
    pub policy: &'a Policy,
    pub now: Timestamp,
    pub list: Vec<Effect>,
}

impl<'a> Effects<'a> {
    pub fn new(policy: &'a Policy, now: Timestamp) -> Self {
        Self { policy, now, list: Vec::new() }
    }

    pub fn push(&mut self, effect: Effect) {
        self.list.push(effect);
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

    /// Changes an intent's status, with its entry and its notices. An impossible step does nothing.
    pub fn take(&mut self, intent: &mut Intent, step: Step, details: Draft) {
        let before = intent.status();
        if intent.advance(step, self.now) {
            self.record(Some(intent), Event::Became(intent.status()), details);
            self.push(Effect::Save(intent.clone().into()));
            self.push(Effect::Announce(intent.clone().into(), before));
        }
    }
}
