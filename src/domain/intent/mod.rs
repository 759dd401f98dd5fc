//! An intent: one write, or one held read, from its arrival to its end.

mod records;
mod recovery;
mod status;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::{
    records::{Match, find_match},
    recovery::Recovery,
    status::{Status, Step},
};
use crate::domain::{
    call::{Call, Request},
    facts::Facts,
    finding::Finding,
    intent_id::IntentId,
    person::Approval,
    virtual_card::VirtualCard,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    pub id: IntentId,
    pub status: Status,
    pub request: Request,
    /// The findings of the latest decision. While it waits, these are what approvers are shown.
    pub findings: Vec<Finding>,
    /// How many times people have been asked. Zero if it was never held.
    pub round: u32,
    pub approvals: Vec<Approval>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub changed_at: Timestamp,
    /// When approvers are to be reminded of it, if they have not been.
    pub remind_at: Option<Timestamp>,
    pub claim: Option<Claim>,
    pub recovery: Recovery,
    /// The person who denied it, or who declared its outcome.
    pub ended_by: Option<String>,
    /// That person's words, or the gateway's, on why it has this status.
    pub note: Option<String>,
    pub provider_id: Option<String>,
    /// The payment card that it opened.
    pub card: Option<VirtualCard>,
    /// The upstream's tool result, as it came.
    pub result: Option<Value>,
    /// Whether `prune` has erased what the call said, and what came of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pruned: bool,
}

/// One process's right to send the call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub owner: String,
    pub at: Timestamp,
    /// Past this, an unsettled call is `unknown` even if its owner lives.
    pub deadline: Timestamp,
    /// Whether the provider gets the intent's id as an idempotency key.
    pub keyed: bool,
}

/// How a new call relates to an earlier intent of the same agent.
#[derive(Debug, PartialEq, Eq)]
pub enum Repeat {
    Replay,
    /// The key is taken by a call that differs in this field.
    Conflict(String),
    Fresh,
}

impl Intent {
    pub fn new(
        id: IntentId,
        status: Status,
        request: Request,
        findings: Vec<Finding>,
        now: Timestamp,
        expires_at: Timestamp,
    ) -> Self {
        Self {
            id,
            status,
            request,
            findings,
            round: 0,
            approvals: Vec::new(),
            created_at: now,
            expires_at,
            changed_at: now,
            remind_at: None,
            claim: None,
            recovery: Recovery::default(),
            ended_by: None,
            note: None,
            provider_id: None,
            card: None,
            result: None,
            is_pruned: false,
        }
    }

    pub fn after(&self, step: Step) -> Option<Status> {
        self.status.after(step, self.ended_by.is_some())
    }

    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.status.is_waiting() && self.expires_at <= now
    }

    /// How long it waited until a person approved or denied it.
    pub fn waited_millis(&self) -> Option<i64> {
        let denied_at = (self.status == Status::Denied).then_some(self.changed_at);
        let decided_at = self.approvals.last().map(|approval| approval.at).or(denied_at)?;
        Some((decided_at.as_millisecond() - self.created_at.as_millisecond()).max(0))
    }

    /// Whether nothing more is expected to happen to it, or to its card.
    pub fn has_ended(&self, now: Timestamp) -> bool {
        let is_in_use =
            |card: &VirtualCard| card.is_reserving() || card.is_live(now) || card.totals().held > 0;
        self.status.is_final() && !self.card.as_ref().is_some_and(is_in_use)
    }

    /// Erases what may be personal, and keeps what repeats, budgets and finance rest on.
    pub fn prune(&mut self) {
        let Request { call, facts, reason, .. } = &mut self.request;
        *call = Call::new(&call.upstream, &call.tool, Value::Null);
        *facts = facts.take().map(|facts| Facts { customer: facts.customer, ..Facts::default() });
        (*reason, self.note, self.result, self.recovery.evidence) = (None, None, None, None);
        (self.findings, self.is_pruned) = (Vec::new(), true);
    }

    pub fn trips_breaker(&self) -> bool {
        self.status == Status::Denied
            || (self.status == Status::Refused
                && self.findings.iter().any(Finding::refuses_the_amount))
    }

    pub fn is_declared_failed(&self) -> bool {
        self.status == Status::Failed && self.ended_by.is_some()
    }

    /// `self` is the intent that holds the request's key or, if it has none, a recent one with its hash.
    pub fn repeat(&self, request: &Request) -> Repeat {
        let (ours, theirs) = (&self.request.call, &request.call);
        // A call that ended by asking for input goes on under the same key.
        if self.status == Status::Failed
            && (&ours.tool, &ours.arguments) == (&theirs.tool, &theirs.arguments)
        {
            return Repeat::Fresh;
        }
        // An edit of the configuration changes the hash, but not what the agent asked for.
        let is_edited = ours.resolved != theirs.resolved
            && Call { resolved: ours.resolved.clone(), ..theirs.clone() }.hash()
                == self.request.hash;
        if self.request.hash != request.hash && !is_edited {
            let field = self.request.call.differing_field(&request.call);
            return Repeat::Conflict(field.unwrap_or_else(|| "arguments".to_owned()));
        }

        match self.status {
            Status::Failed | Status::Refused | Status::Expired | Status::Cancelled => Repeat::Fresh,
            _ => Repeat::Replay,
        }
    }
}
