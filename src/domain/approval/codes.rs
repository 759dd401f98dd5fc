//! Checks the code that a person gives, and counts wrong ones.

use super::{Objection, Ruling};
use super::{
    code::{Code, MAX_TRIES, Question, SentCode},
    person::Actor,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::effect::{Effect, Effects},
    notices::Notice,
    payment::intent::{Intent, Shown},
};

/// The codes that are out for one question.
pub struct Codes {
    pub question: Question,
    pub sent: Vec<SentCode>,
    pub wrong_tries: u32,
}

impl Codes {
    /// Finds the code that was given. If none was, a fresh one is sent. The last wrong try voids
    /// every code for the question.
    pub fn demand(
        &self,
        code: Option<&Code>,
        by: &Actor,
        about: Option<&Intent>,
        effects: &mut Effects,
    ) -> Ruling<&SentCode> {
        let Some(code) = code else {
            effects.record_act(by, about, Event::CodeRequested, Draft::default());
            let id = about.map(|intent| intent.id.clone());
            effects.push(Effect::Notify(id, Notice::asking(&self.question)));
            return Err(Objection::CodeSent);
        };
        if let Some(sent) = self.sent.iter().find(|sent| sent.is(code, &self.question)) {
            return if sent.is_spent { Err(Objection::CodeSpent) } else { Ok(sent) };
        }
        let tries_left = MAX_TRIES.saturating_sub(self.wrong_tries.saturating_add(1));
        effects.record_act(by, about, Event::WrongCode, Draft::of("tries_left", tries_left));
        if tries_left == 0 {
            effects.push(Effect::VoidCodes(self.question.clone()));
            return Err(Objection::OutOfTries);
        }
        effects.push(Effect::CountWrongCode(self.question.clone()));
        Err(Objection::WrongCode(tries_left))
    }

    /// What the message displayed whose buttons carry `card`.
    pub fn shown_on(&self, card: &str) -> Option<Vec<Shown>> {
        self.sent.iter().find(|sent| sent.card() == card).map(shown_with)
    }
}

/// A record that cannot be read shows nothing, and so approves nothing.
pub(super) fn shown_with(code: &SentCode) -> Vec<Shown> {
    serde_json::from_str(&code.shown).unwrap_or_default()
}
