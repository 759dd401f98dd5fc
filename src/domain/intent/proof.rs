//! What an answer or a record proves about a call. A `ProofOfFailure` is made here and nowhere else.

use serde::Serialize;
use serde_json::{Value, json};

use super::{Intent, Status};
use crate::domain::{
    call::{Access, Request},
    json,
    outcome::{Delivery, Outcome},
    profile::{Profile, Reading},
    text::{clipped, visible},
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
    /// A read moves no money, whatever came of it.
    OnlyARead,
}

impl ProofOfFailure {
    pub fn covers(&self, intent: &Intent) -> bool {
        match &self.0 {
            // These are about one attempt, and say nothing about any other.
            Proof::NeverSent | Proof::RejectedByProvider | Proof::RejectedForNow => {
                intent.recovery.resends == 0 && intent.status != Status::Pending
            }
            Proof::RecordedAsFailed(id) => intent.provider_id.as_ref().is_none_or(|it| it == id),
            Proof::OnlyARead => true,
        }
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.0, Proof::NeverSent | Proof::RejectedForNow)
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
    pub note: Option<String>,
    /// The upstream's tool result, if there was one.
    pub result: Option<Value>,
    /// How often the call had been postponed when the request that this answers was sent.
    pub attempt: Option<u32>,
}

impl Report {
    /// Once a write has left, no error of the protocol proves failure: a server can pay first.
    pub fn of_delivery(request: &Request, profile: &Profile, delivery: Delivery) -> Self {
        let plain = |settlement, note: String| Self::new(settlement, visible(&clipped(&note, 500)));
        let mut report = match delivery {
            Delivery::NeverSent(why) => plain(failed(Proof::NeverSent), format!("Not sent: {why}")),
            Delivery::Lost(why) => plain(Settlement::Unknown, why),
            Delivery::Errored { code, message, .. } => plain(
                Settlement::Unknown,
                format!("the upstream answered with error {code}: {message}"),
            ),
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

    /// The provider's record of the payment whose id it gave in answer to this very call.
    pub fn of_record(provider_id: &str, reading: Reading) -> Self {
        Self::of_reading(Reading { provider_id: Some(provider_id.to_owned()), ..reading })
    }

    pub fn new(settlement: Settlement, note: impl Into<Option<String>>) -> Self {
        Self { settlement, provider_id: None, note: note.into(), result: None, attempt: None }
    }

    pub fn outcome(&self) -> Outcome {
        match self.settlement {
            Settlement::Confirmed => Outcome::Confirmed,
            Settlement::Pending => Outcome::Pending,
            Settlement::Failed(_) => Outcome::Failed,
            Settlement::Unknown => Outcome::Unknown,
        }
    }

    fn of_reading(Reading { outcome, provider_id, note, is_transient, .. }: Reading) -> Self {
        let settlement = match (outcome, provider_id.clone()) {
            (Outcome::Confirmed, _) => Settlement::Confirmed,
            (Outcome::Pending, _) => Settlement::Pending,
            (Outcome::Unknown, _) => Settlement::Unknown,
            (Outcome::Failed, Some(id)) => failed(Proof::RecordedAsFailed(id)),
            (Outcome::Failed, None) if is_transient => failed(Proof::RejectedForNow),
            (Outcome::Failed, None) => failed(Proof::RejectedByProvider),
        };
        Self { provider_id, ..Self::new(settlement, note) }
    }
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
