//! Stores what the core has decided.

use crate::domain::{Effect, Effects};
use crate::ledger::{Result, store::Tx};

impl Tx<'_> {
    /// Runs a decision, and applies its effects.
    pub fn decide<T>(&mut self, decision: impl FnOnce(&mut Effects) -> T) -> Result<T> {
        let mut effects = Effects::new(self.policy, self.now);
        let answer = decision(&mut effects);
        effects.list.into_iter().try_for_each(|effect| self.store_effect(effect))?;
        Ok(answer)
    }

    fn store_effect(&mut self, effect: Effect) -> Result<()> {
        match effect {
            Effect::Record { about: Some(id), event, details } => {
                self.record_of(&id, event, details)
            }
            Effect::Record { about: None, event, details } => self.record(event, details),
            Effect::Save(intent) => self.save(&intent),
            Effect::Announce(intent, before) => self.announce_change(&intent, before),
            Effect::Ask(intent) => self.ask_about(&intent),
            Effect::Notify(about, notice) => self.announce(about.as_ref(), &notice),
            Effect::CountWrongCode(question) => self.count_wrong_code(&question),
            Effect::SpendCodes(question) => self.spend_codes(&question),
            Effect::VoidCodes(question) => self.void_codes(&question),
            Effect::CloseSet(key) => self.close_set(key),
        }
    }
}
