//! What must hold once the faults have stopped.

use super::{
    judge::{WINDOW, ensure},
    process::audit_key,
    provider::Attempt,
    world::World,
};
use crate::domain::{
    Finding, Intent, IntentId, Keys, Notice, Status, Verdict, Verifier, call::finding::Kind,
};

impl World<'_> {
    /// Everything has settled as the books have it, or waits for a reason that people were told.
    pub fn judge_end(&mut self) -> Result<(), String> {
        self.read_the_channels();
        let (intents, forgotten) = (self.intents(), self.memory.forgotten.clone());
        for intent in intents.iter().filter(|it| !forgotten.contains(&it.id)) {
            let (id, status, has_paid) = (&intent.id, intent.status(), self.has_paid(&intent.id));
            match status {
                Status::Approved | Status::Submitted => {
                    return Err(format!("{id} is still {status}"));
                }
                Status::Pending => ensure!(!self.has_records, "{id} is still pending"),
                Status::AwaitingApproval => ensure!(
                    self.notices(id, |it| *it == Notice::Approval) > 0,
                    "nobody was asked about {id}"
                ),
                Status::Unknown => {
                    ensure!(
                        self.notices(id, is_alert) > 0 && intent.note.is_some(),
                        "nobody was told why {id} is unknown"
                    );
                    self.cases.insert("an unknown that waits for a person");
                }
                Status::Confirmed => {
                    let was_postponed = intent.recovery.postponed > 0;
                    self.cases.extend(was_postponed.then_some("a payment that had been postponed"));
                    self.judge_confirmation(intent)?
                }
                Status::Failed if has_paid => self.judge_wrong_failure(intent, &intents)?,
                _ => ensure!(!has_paid, "{id} is {status}, and was paid"),
            }
            let is_over_budget =
                |it: &Finding| it.kind() == Kind::Budget && it.verdict == Verdict::Refuse;
            self.cases
                .extend(intent.findings.iter().any(is_over_budget).then_some("a full budget"));
        }
        let verified = self.operate(async |ledger| {
            let (mut entries, mut verifier) = (
                ledger.queries.entries(None),
                Verifier::new(Keys { current: Some(audit_key()), former: Vec::new() }.into()),
            );
            while let Some(entry) = entries.next().await? {
                verifier.push_stored(&entry)?;
            }
            ledger.queries.verify_state().await?;
            Ok(verifier.finish().map(drop))
        });
        verified.map_err(|broken| broken.to_string())
    }

    /// An equal refund that someone makes by hand in the same minutes cannot be told from ours.
    fn judge_confirmation(&mut self, intent: &Intent) -> Result<(), String> {
        let (id, books) = (&intent.id, self.books());
        if let Some(payment) =
            books.payments.iter().find(|it| Some(&it.refund.id) == intent.provider_id.as_ref())
        {
            let maker = payment.attempt.map(|it| &books.attempts[it]);
            // Under one key, the provider answers a retry with the payment that an earlier call made.
            let key = intent.provider_key.as_ref().map(|key| &key.text);
            let is_its_own = |it: &Attempt| {
                it.intent == *id || (key.is_some() && it.provider_key.as_ref() == key)
            };
            let is_forgotten = |it: &Attempt| self.memory.forgotten.contains(&it.intent);
            ensure!(
                maker.is_none_or(|it| is_its_own(it) || is_forgotten(it)),
                "{id} was settled by another's refund"
            );
            let booked = intent.request.amount.unwrap();
            // With no records, a gateway cannot learn that a replayed payment was for less.
            let cannot_know = !self.has_records && maker.is_some_and(is_forgotten);
            ensure!(
                intent.card.is_some()
                    || cannot_know
                    || intent.ended_by.is_some()
                    || booked == payment.refund.amount,
                "{id} is booked as {booked}"
            );
        }
        ensure!(intent.provider_id.as_deref() != Some("MADEUP"), "{id} rests on its server's word");
        drop(books);
        if self.memory.declared_failed.iter().any(|it| it.intent == *id)
            && intent.ended_by.is_none()
        {
            ensure!(
                self.was_alerted_late(id),
                "{id} paid after it was declared failed, with no alert"
            );
            self.cases.insert("a payment after a declared failure");
        }
        Ok(())
    }

    /// Only a person can be wrong about a failure, and then they are told if the records show it.
    fn judge_wrong_failure(&mut self, intent: &Intent, intents: &[Intent]) -> Result<(), String> {
        let id = &intent.id;
        let declared = self.memory.declared_failed.iter().rfind(|it| it.intent == *id);
        let declared = declared.ok_or(format!("{id} is failed, and was paid"))?;
        let could_own_it = |it: &Intent| {
            let is_alike =
                it.is_on_target_of(&intent.request) && it.request.amount == intent.request.amount;
            it.id != *id && is_alike && it.claim.is_some() && it.provider_id.is_none()
        };
        let is_taken = |it: &Intent| {
            it.id != *id
                && it.provider_key.is_some()
                && it.provider_key.as_ref().map(|key| &key.text)
                    == intent.provider_key.as_ref().map(|key| &key.text)
        };
        let can_be_found = self.has_records
            && intent.request.is_refund()
            && !intents.iter().any(is_taken)
            && self.memory.forgotten.is_empty()
            && self.now().duration_since(declared.at) < WINDOW
            && !intents.iter().any(could_own_it);
        ensure!(!can_be_found || self.was_alerted_late(id), "{id} was paid, and nobody was told");
        Ok(())
    }

    fn was_alerted_late(&self, id: &IntentId) -> bool {
        self.notices(
            id,
            |it| matches!(it, Notice::Alert { text } if text.contains("declared failed")),
        ) > 0
    }

    fn notices(&self, id: &IntentId, is_wanted: fn(&Notice) -> bool) -> usize {
        let about =
            self.inbox.iter().filter(|it| it.intent.as_ref().is_some_and(|it| it.id == *id));
        about.filter(|it| is_wanted(&it.notice)).count()
    }
}

fn is_alert(notice: &Notice) -> bool {
    matches!(notice, Notice::Alert { .. } | Notice::Unknown)
}
