//! Books what became of a call that was claimed.

use serde_json::Value;

use crate::domain::{
    audit::{Draft, Event},
    call::Access,
    intent::{Intent, Status, Step},
    intent_id::IntentId,
    notice::Notice,
    outcome::Outcome,
    profile::Reading,
};
use crate::ledger::{Ledger, LedgerError, Result, db::Tx};

/// What was learnt about a call, and the upstream's result if there was one.
#[derive(Clone, Debug)]
pub struct Report {
    pub reading: Reading,
    pub result: Option<Value>,
}

impl Ledger {
    pub async fn settle(&self, id: &IntentId, report: Report) -> Result<Intent> {
        let id = id.clone();
        self.write_durably(move |tx| {
            let missing = || LedgerError::Damaged(format!("{id} is missing"));
            let mut intent = tx.intent(&id)?.ok_or_else(missing)?;
            tx.settle(&mut intent, report)?;
            Ok(intent)
        })
        .await
    }
}

impl Tx<'_> {
    pub fn settle(&mut self, intent: &mut Intent, report: Report) -> Result<()> {
        let Report { mut reading, mut result } = report;
        // A read moves no money, so one that got no answer can simply be made again.
        if intent.request.access == Access::Read && reading.outcome == Outcome::Unknown {
            reading.outcome = Outcome::Failed;
        }
        let step = Step::Settle(reading.outcome);
        let details = Draft::default()
            .with("provider_id", &reading.provider_id)
            .attach("note", &reading.note)
            .attach("result", &result);
        // Once a call has gone out twice, an error on one attempt says nothing about the other.
        let is_mere_error = reading.outcome == Outcome::Failed && reading.provider_id.is_none();
        if intent.after(step).is_none() || (is_mere_error && intent.recovery.resends > 0) {
            return self.record_about(
                intent,
                Event::Inconclusive,
                details.with("outcome", reading.outcome),
            );
        }
        let was_unknown = intent.status == Status::Unknown;
        let overrides_a_person = intent.is_declared_failed();
        intent.provider_id = reading.provider_id.or(intent.provider_id.take());
        intent.note = reading.note;
        if (intent.status, reading.outcome) == (Status::Pending, Outcome::Confirmed) {
            result = result.or(intent.result.take());
        }
        (intent.result, intent.is_pruned) = (result, false);
        self.advance(intent, step, details)?;
        if was_unknown {
            let text =
                format!("It is no longer unknown. {}. {}", intent.summary(), intent.effect());
            self.announce(Some(&intent.id), &Notice::News { text })?;
        }
        if overrides_a_person {
            let text = format!(
                "{} was declared failed, but the provider has now accepted it. \
                 If it was made again since, it was made twice.",
                intent.request.headline()
            );
            self.record_about(intent, Event::Alert, Draft::default().with("note", &text))?;
            self.alert(intent, text)?;
        }
        Ok(())
    }
}
