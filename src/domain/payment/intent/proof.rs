//! What an answer or a record proves about a call. A `ProofOfFailure` is made here and nowhere else.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Intent, ProviderKey, Status};
use crate::domain::{
    call::{
        Access, Request,
        outcome::{Delivery, Outcome},
        profile::{Profile, Reading},
    },
    payment::intent_id::IntentId,
    values::{
        digest::sha256,
        json,
        money::Money,
        text::{clipped, visible},
    },
};

const MAX_RESULT_LEVELS: usize = 100;

/// Why we know that no money moved. Nothing else lets the same payment be made again unattended.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProofOfFailure(Proof);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Proof {
    NeverSent,
    /// The answer to this request was a rejection, as the profile describes one.
    RejectedByProvider,
    /// The same, for a reason that passes, such as a rate limit.
    RejectedForNow,
    /// The provider has the payment with this id as failed.
    RecordedAsFailed(String),
    /// The provider had completed the payment with this id, and now lists it as failed.
    FailedLater(String),
    /// The answer is an earlier rejection under the same key, to the letter. The provider replays
    /// that one, so it has not looked at this request.
    RejectedAgain,
    /// The provider answered with the payment of the intent that has this id, and made no other.
    SameAs(IntentId),
    /// A read moves no money, whatever came of it.
    OnlyARead,
}

impl ProofOfFailure {
    pub fn covers(&self, intent: &Intent) -> bool {
        match &self.0 {
            // These are about one attempt, and say nothing about any other.
            Proof::NeverSent
            | Proof::RejectedByProvider
            | Proof::RejectedForNow
            | Proof::RejectedAgain => {
                intent.recovery.resends == 0 && intent.status != Status::Pending
            }
            Proof::RecordedAsFailed(id) => intent.provider_id.as_ref().is_none_or(|it| it == id),
            Proof::SameAs(_) | Proof::OnlyARead => true,
            Proof::FailedLater(_) => false,
        }
    }

    /// Whether it takes back a payment that has been confirmed.
    pub fn undoes(&self, intent: &Intent) -> bool {
        matches!(&self.0, Proof::FailedLater(id) if intent.record_id() == Some(id))
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.0, Proof::NeverSent | Proof::RejectedForNow | Proof::RejectedAgain)
    }

    /// Notes what this failure shows of the key that it came under.
    pub(super) fn mark(&self, key: &mut ProviderKey, result: Option<&Value>) {
        match self.0 {
            Proof::RecordedAsFailed(_)
            | Proof::FailedLater(_)
            | Proof::RejectedAgain
            | Proof::SameAs(_) => key.is_used_up = true,
            Proof::RejectedByProvider => key.rejection = result.map(digest_of),
            Proof::NeverSent | Proof::RejectedForNow | Proof::OnlyARead => {}
        }
    }
}

impl Intent {
    /// Whether the provider only repeated an earlier rejection. A fresh call gets a fresh key.
    pub fn was_rejected_again(&self) -> bool {
        let is_replayed = |key: &ProviderKey| {
            key.is_used_up
                && key.rejection.is_some()
                && key.rejection == self.result.as_ref().map(digest_of)
        };
        self.status == Status::Failed && self.provider_key.as_ref().is_some_and(is_replayed)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Settlement {
    Confirmed,
    Pending,
    Failed(ProofOfFailure),
    Unknown,
}

/// What was learnt about a call that was claimed.
#[derive(Clone, Debug)]
pub struct Report {
    pub settlement: Settlement,
    pub provider_id: Option<String>,
    pub is_id_interim: bool,
    pub is_id_guessed: bool,
    /// What the provider says that it has moved, if it says.
    pub amount: Option<Money>,
    pub note: Option<String>,
    /// The upstream's tool result, if there was one.
    pub result: Option<Value>,
    /// How often the call had been postponed when the request that this answers was sent.
    pub attempt: Option<u32>,
}

impl Report {
    /// Once a write has left, no error of the protocol proves failure: a server can pay first, and
    /// so can one behind a proxy that then answers with an error.
    pub fn of_delivery(request: &Request, profile: &Profile, delivery: Delivery) -> Self {
        let plain = |settlement, note: String| Self::new(settlement, visible(&clipped(&note, 500)));
        let mut report = match delivery {
            Delivery::NeverSent(why) => plain(failed(Proof::NeverSent), format!("Not sent: {why}")),
            Delivery::Lost(why) => plain(Settlement::Unknown, why),
            Delivery::HttpError { status, cause } => match profile.read_http_error(status) {
                Some(reading) => {
                    Self::of_reading(Reading { note: reading.note.or(Some(cause)), ..reading })
                }
                None => plain(Settlement::Unknown, cause),
            },
            Delivery::Errored { code, message, .. } => plain(
                Settlement::Unknown,
                format!("the upstream answered with error {code}: {message}"),
            ),
            Delivery::Witnessed { answer, result } => {
                let reading = profile.read_answer(&request.call, &answer);
                Self { result: Some(storable(result)), ..Self::of_reading(reading) }
            }
            Delivery::Answered(result) => {
                let reading = profile.read_outcome(&request.call, &result);
                Self { result: Some(storable(result)), ..Self::of_reading(reading) }
            }
        };
        if request.access == Access::Read && report.settlement == Settlement::Unknown {
            report.settlement = failed(Proof::OnlyARead);
        }
        report
    }

    /// The provider's record under the id that it gave in answer to this very call. The record of a
    /// request can name the payment that came of it.
    pub fn of_record(provider_id: &str, reading: Reading) -> Self {
        let payment = reading.provider_id.clone().filter(|_| reading.outcome == Outcome::Confirmed);
        Self::of_reading(Reading {
            provider_id: payment.or(Some(provider_id.to_owned())),
            ..reading
        })
    }

    pub fn of_late_failure(provider_id: &str) -> Self {
        let note = format!("the provider had completed {provider_id}, and now has it as failed");
        Self::new(failed(Proof::FailedLater(provider_id.to_owned())), note)
    }

    pub fn new(settlement: Settlement, note: impl Into<Option<String>>) -> Self {
        Self {
            settlement,
            provider_id: None,
            is_id_interim: false,
            is_id_guessed: false,
            amount: None,
            note: note.into(),
            result: None,
            attempt: None,
        }
    }

    /// A provider can answer a key with what it answered before. This reads the report in the light
    /// of the key's past. `namesakes` are the other intents that have the payment that it names.
    pub fn held_against(self, intent: &Intent, namesakes: &[Intent]) -> Self {
        let Some(key) = &intent.provider_key else { return self };
        let has_the_payment = |other: &&Intent| {
            other.id != intent.id
                && other.status.counts()
                && other.provider_key.as_ref().is_some_and(|theirs| theirs.text == key.text)
        };
        if let Some(owner) = namesakes.iter().find(has_the_payment) {
            let note = format!(
                "the provider answered with the payment of {}, and made no other",
                owner.id
            );
            let duplicate = Self::new(failed(Proof::SameAs(owner.id.clone())), note);
            return Self { attempt: self.attempt, ..duplicate };
        }
        let is_replayed = self.settlement == failed(Proof::RejectedByProvider)
            && key.rejection.is_some()
            && key.rejection == self.result.as_ref().map(digest_of);
        if is_replayed { Self { settlement: failed(Proof::RejectedAgain), ..self } } else { self }
    }

    pub fn outcome(&self) -> Outcome {
        match self.settlement {
            Settlement::Confirmed => Outcome::Confirmed,
            Settlement::Pending => Outcome::Pending,
            Settlement::Failed(_) => Outcome::Failed,
            Settlement::Unknown => Outcome::Unknown,
        }
    }

    fn of_reading(
        Reading { outcome, provider_id, is_id_interim, amount, note, is_transient, .. }: Reading,
    ) -> Self {
        let settlement = match (outcome, provider_id.clone()) {
            (Outcome::Confirmed, _) => Settlement::Confirmed,
            (Outcome::Pending, _) => Settlement::Pending,
            (Outcome::Unknown, _) => Settlement::Unknown,
            (Outcome::Failed, Some(id)) => failed(Proof::RecordedAsFailed(id)),
            (Outcome::Failed, None) if is_transient => failed(Proof::RejectedForNow),
            (Outcome::Failed, None) => failed(Proof::RejectedByProvider),
        };
        Self { provider_id, is_id_interim, amount, ..Self::new(settlement, note) }
    }
}

/// A provider's errors each have an id of their own, so only a replay has the same digest.
fn digest_of(result: &Value) -> String {
    sha256(result.to_string().as_bytes())
}

fn failed(proof: Proof) -> Settlement {
    Settlement::Failed(ProofOfFailure(proof))
}

/// A result that could not be read back from the ledger is kept as text.
fn storable(result: Value) -> Value {
    match json::hazard(&result, MAX_RESULT_LEVELS) {
        None => result,
        Some(_) => json!({"content": [{"type": "text", "text": result.to_string()}]}),
    }
}
