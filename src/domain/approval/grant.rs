//! A grant: the yeses that let a held call be sent. It is written into the keyed log, and read back
//! from there and never from the intent's row.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    challenge::Signature,
    objection::{Objection, Ruling},
    person::{Actor, Approval},
};
use crate::domain::{
    audit::{Draft, Event},
    call::{Request, account::Account, facts::Facts, finding::Finding},
    decide::decider::Decider,
    passkey::{Decision, STATEMENT_FORMAT, Signed, Statement, shown_digest},
    payment::{
        intent::{Intent, Shown, Status},
        intent_id::IntentId,
    },
    policy::Policy,
    values::money::Money,
};

/// It is empty if the log proves no yes.
#[derive(Default)]
pub struct Grant(pub(super) Vec<Yes>);

/// One person's yes, and all that it covers.
pub(super) struct Yes {
    pub approval: Approval,
    pub amount: Option<Money>,
    pub account: Account,
    /// The keys of the rules that were in force, which hold even with `recheck = false`.
    pub rules: Option<Vec<String>>,
    pub findings: Vec<Finding>,
    pub facts: Option<Facts>,
    /// The other calls on the same target that were approved with it.
    pub with: Vec<IntentId>,
    /// What the approver's passkey signed, if its entry has a signature that verifies.
    pub statement: Option<Statement>,
}

impl Grant {
    /// `trail` is what the chain proves about the intent whose row holds `request`.
    pub fn in_log(trail: &[Value], request: &Request) -> Self {
        let is_approved = status_after(trail) == Some(Status::Approved);
        if is_approved { Self::latest(trail, request) } else { Self::default() }
    }

    /// The yeses since people were last asked, whatever has become of the call.
    pub fn latest(trail: &[Value], request: &Request) -> Self {
        let is_question = |entry: &&Value| {
            Event::Became(Status::AwaitingApproval).is(entry) || Event::Lowered.is(entry)
        };
        let is_yes = |entry: &&Value| {
            Event::Became(Status::Approved).is(entry) || Event::FirstApproval.is(entry)
        };
        let answers = trail.iter().rev().take_while(|entry| !is_question(entry)).filter(is_yes);
        let yeses: Option<Vec<_>> = answers.map(|entry| Yes::read(entry, request)).collect();
        Self(yeses.into_iter().flatten().rev().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has a yes, and each is signed for this very call.
    pub fn is_signed(&self, policy: &Policy, request: &Request, now: Timestamp) -> bool {
        !self.is_empty() && self.0.iter().all(|yes| yes.is_signed(policy, request, now))
    }

    pub fn approvals(&self) -> Vec<Approval> {
        self.0.iter().map(|yes| yes.approval.clone()).collect()
    }
}

impl Yes {
    pub fn new(
        by: &Actor,
        intent: &Intent,
        shown: &Shown,
        with: Vec<IntentId>,
        code_from: Option<String>,
        decider: &Decider,
    ) -> Self {
        let policy = decider.policy;
        Self {
            approval: policy.approval_of(intent, policy.person(by), code_from, decider.now),
            amount: intent.request.amount,
            account: intent.request.account.clone(),
            rules: Some(policy.rules.iter().map(|rule| rule.label.key.clone()).collect()),
            findings: shown.findings.clone(),
            facts: shown.facts.clone(),
            with,
            statement: None,
        }
    }

    /// Whether a passkey that the policy still lists signed it, for this call and this console.
    pub fn is_signed(&self, policy: &Policy, request: &Request, now: Timestamp) -> bool {
        self.statement.as_ref().is_some_and(|statement| {
            policy.person(&self.approval.by.actor()).verified
                && statement.call == request.call.hash()
                && policy.origin.as_ref() == Some(&statement.origin)
                && now <= statement.valid_until
        })
    }

    /// What its entry says, beside the fields that every entry about a call has.
    pub fn details(&self) -> Draft {
        Draft::of("by", &self.approval.by)
            .with("code_from", &self.approval.code_from)
            .with("account", &self.account.id)
            .with("rules", self.rules.as_ref().map(|keys| keys.join(" ")))
            .with("with", &self.with)
            .attach("shown", &self.findings)
            .attach("facts", &self.facts)
    }

    fn read(entry: &Value, request: &Request) -> Option<Self> {
        let attached = |name: &str| &entry["attached"][name]["value"];
        let approval = Approval::deserialize(entry).ok()?;
        let account = Account {
            environment: read(&entry["environment"])?,
            id: read(&entry["account"]).unwrap_or(request.account.id.clone()),
        };
        let rules = entry["rules"].as_str();
        (entry["agent"] == request.agent).then(|| Self {
            approval,
            amount: read(&entry["amount"]),
            account,
            rules: rules.map(|keys| keys.split(' ').map(str::to_owned).collect()),
            findings: read(attached("shown")).unwrap_or_default(),
            facts: read(attached("facts")),
            with: read(&entry["with"]).unwrap_or_default(),
            statement: Signed::in_entry(entry).ok().flatten().map(|(statement, _)| statement),
        })
    }
}

/// What an approver's passkey signs about one call.
pub(super) fn statement(
    policy: &Policy,
    approver: &str,
    decision: Decision,
    intent: &Intent,
    shown: &Shown,
    with: &[IntentId],
    expires_at: Timestamp,
) -> Statement {
    let request = &intent.request;
    Statement {
        format: STATEMENT_FORMAT.to_owned(),
        decision,
        origin: policy.origin.clone().unwrap_or_default(),
        approver: approver.to_owned(),
        intent: intent.id.to_string(),
        call: request.hash.clone(),
        amount: request.amount,
        target: request.target.clone(),
        environment: request.account.environment.to_string(),
        account: request.account.id.clone(),
        shown: shown_digest(&json!(shown.findings), &json!(shown.facts)),
        with: with.iter().map(IntentId::to_string).collect(),
        policy: policy.digest.clone(),
        expires_at,
        valid_until: intent.expires_at,
    }
}

/// The signature for the log, if what was signed is this decision on the call as it now stands.
pub(super) fn signed_for(
    policy: &Policy,
    signature: &Signature,
    decision: Decision,
    intent: &Intent,
) -> Ruling<Signed> {
    let challenge = signature.challenge();
    let shown = challenge.shown.iter().find(|shown| shown.intent == intent.id);
    let ((signed, for_the_log), shown) =
        signature.about(&intent.id).zip(shown).ok_or(Objection::NotSigned)?;
    let due =
        statement(policy, &challenge.approver, decision, intent, shown, &[], signed.expires_at);
    if *signed == (Statement { with: signed.with.clone(), ..due }) {
        Ok(for_the_log)
    } else {
        Err(Objection::Stale("The call or the policy is no longer what you signed. ".to_owned()))
    }
}

/// The key under which an `unknown` call may be sent again, if the log proves that this very call
/// was claimed under it.
pub fn resend_key(trail: &[Value], intent: &Intent) -> Option<String> {
    let claimed = trail.iter().rfind(|entry| Event::Became(Status::Submitted).is(entry))?;
    let key = &intent.provider_key.as_ref()?.text;
    // Before format 3 the key was the intent's id, and the entry did not name it.
    let logged_key = claimed["provider_key"].as_str().unwrap_or(intent.id.as_str());
    let claimed_at = intent.claim.as_ref().map(|claim| format!("{:.3}", claim.at));
    let is_proved = status_after(trail) == Some(Status::Unknown)
        && claimed["call"] == intent.request.hash
        && claimed["at"].as_str() == claimed_at.as_deref()
        && logged_key == key;
    is_proved.then(|| key.clone())
}

fn status_after(trail: &[Value]) -> Option<Status> {
    trail.iter().rev().find_map(|entry| Event::of(entry)?.status())
}

fn read<'a, T: Deserialize<'a>>(value: &'a Value) -> Option<T> {
    T::deserialize(value).ok()
}
