//! Books what has been learnt about a call that was claimed.

use super::{
    change,
    intent::{Intent, Report, Settlement, Step},
    intent_id::IntentId,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{
        Command,
        decider::Decider,
        need::{Decided, Need},
        selection::Selection,
    },
    notices::announce,
    policy::Policy,
    values::text::sentence,
};

pub struct Settle {
    pub id: IntentId,
    pub report: Report,
    /// The call's target, if the caller knows it. The calls that wait on it are then loaded with the rest.
    pub target: Option<String>,
}

impl Command for Settle {
    type Answer = Intent;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        let namesakes = self.report.provider_id.clone().map(Selection::WithProviderId);
        let held = self.target.clone().map(Selection::HeldOn);
        let mut needs = Need::to_change(&self.id);
        needs.extend(namesakes.into_iter().chain(held).map(Need::Intents));
        needs
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Intent> {
        let mut intent = decider.existing(&self.id)?;
        settle(decider, &mut intent, self.report.clone())?;
        Ok(intent)
    }
}

/// A report that settles nothing is only logged.
pub fn settle(decider: &mut Decider, intent: &mut Intent, report: Report) -> Decided<()> {
    let namesakes = match (&intent.provider_key, &report.provider_id) {
        (Some(_), Some(id)) => decider.copies(&Selection::WithProviderId(id.clone()))?,
        _ => Vec::new(),
    };
    let report = report.held_against(intent, &namesakes);
    let mut details = Draft::of("provider_id", &report.provider_id)
        .attach("note", &report.note)
        .attach("result", &report.result);
    if let Settlement::Failed(proof) = &report.settlement {
        details = details.with("proof", proof);
    }
    let outcome = report.outcome();
    let step = Step::Settle(report);
    if intent.after(&step).is_none() {
        decider.record(Some(intent), Event::Inconclusive, details.with("outcome", outcome));
        return Ok(());
    }
    let known = intent.surprise();
    change::take(decider, intent, step, details)?;
    if let Some(surprise) = intent.surprise().filter(|surprise| Some(surprise) != known.as_ref()) {
        announce::log_alert(decider, intent, sentence(&surprise));
    }
    Ok(())
}
