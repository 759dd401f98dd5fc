//! A grant: the yeses that let a held call be sent. It is written into the keyed log, and read back
//! from there and never from the intent's row.

use serde::Deserialize;
use serde_json::Value;

use super::person::{Actor, Approval};
use crate::domain::{
    audit::{Draft, Event},
    call::{Request, account::Account, facts::Facts, finding::Finding},
    decide::decider::Decider,
    payment::{
        intent::{Intent, Shown, Status},
        intent_id::IntentId,
    },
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
}

impl Grant {
    /// `trail` is what the chain proves about the intent whose row holds `request`.
    pub fn in_log(trail: &[Value], request: &Request) -> Self {
        let is_approved = status_after(trail) == Some(Status::Approved);
        let is_question = |entry: &&Value| {
            Event::Became(Status::AwaitingApproval).is(entry) || Event::Lowered.is(entry)
        };
        let is_yes = |entry: &&Value| {
            Event::Became(Status::Approved).is(entry) || Event::FirstApproval.is(entry)
        };
        let answers = trail.iter().rev().take_while(|entry| !is_question(entry)).filter(is_yes);
        let yeses: Option<Vec<_>> = answers.map(|entry| Yes::read(entry, request)).collect();
        Self(yeses.filter(|_| is_approved).into_iter().flatten().rev().collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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
        }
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
        })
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
