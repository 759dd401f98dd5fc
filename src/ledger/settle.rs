//! Books what became of a call that was claimed.

use serde_json::Value;

use super::{Ledger, LedgerError, Result, store::Mode, tx::Tx};
use crate::{
    audit::Draft,
    intent::{Intent, IntentId, Step},
    profile::Reading,
};

/// What was learnt about a call, and the upstream's result if there was one.
#[derive(Clone, Debug)]
pub struct Report {
    pub reading: Reading,
    pub result: Option<Value>,
}

impl Ledger {
    pub async fn settle(&self, id: &IntentId, report: Report) -> Result<Intent> {
        let id = id.clone();
        self.writer
            .run(Mode::Durable, move |tx| {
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
        let Report { reading, result } = report;
        let step = Step::Settle(reading.outcome);
        let details = Draft::default()
            .with("provider_id", &reading.provider_id)
            .with("note", &reading.note)
            .attach("result", &result);
        if intent.after(step).is_none() {
            return self.record_about(
                intent,
                "late_answer",
                details.with("outcome", reading.outcome),
            );
        }
        let overrides_a_person = intent.is_declared_failed();
        intent.provider_id = reading.provider_id.or(intent.provider_id.take());
        intent.note = reading.note;
        intent.result = result;
        self.advance(intent, step, details)?;
        if overrides_a_person {
            let text = format!(
                "{} was declared failed, but the provider has now accepted it. \
                 If it was made again since, it was made twice.",
                intent.request.headline()
            );
            self.record_about(intent, "alert", Draft::default().with("note", &text))?;
            self.alert(intent, text)?;
        }
        Ok(())
    }
}
