//! An intent: one write, or one held read, from its arrival to its end.

mod balance;
#[cfg(test)]
mod books_tests;
#[cfg(test)]
mod key_tests;
mod proof;
mod provider_key;
mod records;
mod recovery;
mod repeat;
mod schedule;
mod shown;
mod status;
mod step;
#[cfg(test)]
pub mod tests;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    balance::complete_facts,
    proof::{Report, Settlement},
    provider_key::ProviderKey,
    records::Evidence,
    repeat::{Repeat, classify, look_alikes, paid_on_target, words_of_people},
    schedule::Recovery,
    shown::{Shown, changes_in_facts, version_of},
    status::Status,
    step::{Remark, Step},
};
use super::intent_id::IntentId;
use crate::domain::{
    approval::person::Approval,
    call::{
        Access, Request,
        finding::{Finding, Kind},
    },
    cards::VirtualCard,
    values::money::Money,
};

/// In place of a time in milliseconds, for what does not age.
pub const FOREVER: i64 = i64::MAX;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub id: IntentId,
    status: Status,
    pub request: Request,
    /// The findings of the latest decision. While it waits, these are what approvers are shown.
    pub findings: Vec<Finding>,
    /// How many times people have been asked. Zero if it was never held.
    pub round: u32,
    pub approvals: Vec<Approval>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub changed_at: Timestamp,
    /// When approvers are to be reminded of it next, and how often they have been.
    pub remind_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reminders: u32,
    pub claim: Option<Claim>,
    /// It is set at the first claim, if the upstream passes one on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_key: Option<ProviderKey>,
    /// The call's own amount, if the provider has answered with another. The request then has that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub amount_sent: Option<Money>,
    pub recovery: Recovery,
    /// The person who denied it, or who declared its outcome.
    pub ended_by: Option<String>,
    /// That person's words, or the gateway's, on why it has this status.
    pub note: Option<String>,
    pub provider_id: Option<String>,
    /// That id is of a request which the provider holds, and not of the payment itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_id_interim: bool,
    /// That id never reached us, and is of a listed refund that fitted the call's amount and time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_id_guessed: bool,
    /// The intent that took its place, when a person had it asked again after it had expired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<IntentId>,
    /// The payment card that it opened.
    pub card: Option<VirtualCard>,
    /// The upstream's tool result, as it came.
    pub result: Option<Value>,
    /// It has been `failed` with no proof, so its agent may believe that and yet it may have paid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspect: bool,
    /// It was denied as a likely attack.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub looks_like_attack: bool,
    /// Whether `prune` has erased what the call said, and what came of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pruned: bool,
    /// This copy is from a list, and lacks its long arguments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_abridged: bool,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

/// One process's right to send the call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub owner: String,
    pub at: Timestamp,
    /// Past this, an unsettled call is `unknown` even if its owner lives.
    pub deadline: Timestamp,
    /// Whether the provider gets the intent's `provider_key`.
    pub keyed: bool,
}

impl Claim {
    /// For a call that no gateway on this ledger sent.
    pub fn unowned(at: Timestamp) -> Self {
        Self { owner: String::new(), at, deadline: at, keyed: false }
    }
}

impl Intent {
    /// A new call stands where an approved one does before its re-check. Both are claimed, held or
    /// refused by the same steps, and the ledger takes one of them before it stores the intent.
    pub fn new(id: IntentId, request: Request, now: Timestamp, expires_at: Timestamp) -> Self {
        Self {
            id,
            status: Status::Approved,
            request,
            findings: Vec::new(),
            round: 0,
            approvals: Vec::new(),
            created_at: now,
            expires_at,
            changed_at: now,
            remind_at: None,
            reminders: 0,
            claim: None,
            provider_key: None,
            amount_sent: None,
            recovery: Recovery::default(),
            ended_by: None,
            note: None,
            provider_id: None,
            is_id_interim: false,
            is_id_guessed: false,
            successor: None,
            card: None,
            result: None,
            is_suspect: false,
            looks_like_attack: false,
            is_pruned: false,
            is_abridged: false,
        }
    }

    pub fn status(&self) -> Status {
        self.status
    }

    /// The id under which the provider lists the payment, if that has reached us.
    pub fn record_id(&self) -> Option<&String> {
        self.provider_id.as_ref().filter(|_| !self.is_id_interim)
    }

    /// The provider has taken the call, and waits for an approval of its own.
    pub fn is_held_by_provider(&self) -> bool {
        self.status == Status::Pending && self.is_id_interim
    }

    /// Budgets count it from this time, if they count it at all.
    pub fn counted_at(&self) -> Option<i64> {
        let is_reserving = self.card.as_ref().is_some_and(VirtualCard::is_reserving);
        match (self.status, &self.claim) {
            _ if self.request.access == Access::Read => None,
            (Status::Confirmed, Some(claim)) if !is_reserving => Some(claim.at.as_millisecond()),
            (status, _) => status.counts().then_some(FOREVER),
        }
    }

    /// What budgets count it for. A card that is no longer reserving counts by its charges.
    pub fn counted_minor(&self) -> i64 {
        let is_spent_by_charges = self.card.as_ref().is_some_and(|card| !card.is_reserving());
        self.request.amount.filter(|_| !is_spent_by_charges).map_or(0, Money::minor)
    }

    /// A malformed call takes no key, so that the agent can mend it and keep the key.
    pub fn takes_its_key(&self) -> bool {
        let request = &self.request;
        let lacks_an_amount =
            request.moves_money && request.amount.is_none() && self.status == Status::Refused;
        !lacks_an_amount && self.findings.iter().all(|finding| finding.kind() != Kind::Arguments)
    }

    /// The ledger finds it for a later call whose windows reach back to this time. It is zero for an
    /// intent of which nothing came, that nobody lowered, and that no record at the provider belongs to.
    pub fn relevant_at(&self) -> i64 {
        match self.status {
            status if self.is_suspect || !status.is_final() => FOREVER,
            _ if self.request.original.is_some() => self.changed_at.as_millisecond(),
            Status::Refused | Status::Expired | Status::Cancelled => 0,
            Status::Failed if self.provider_id.is_none() => 0,
            _ => self.changed_at.as_millisecond(),
        }
    }

    /// The upstream's request for input, if that was its answer.
    pub fn question(&self) -> Option<&Value> {
        self.result.as_ref().filter(|result| result["resultType"] == "input_required")
    }

    pub fn was_held(&self) -> bool {
        self.round > 0
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.status.is_waiting() && self.expires_at <= now
    }
}
