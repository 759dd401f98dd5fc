//! Shows one intent as a row in a list, and as a panel to read or decide on.

use super::user::SignedIn;
use crate::domain::{
    Environment, Facts, Halt, Intent, IntentId, MAX_TRIES, NotAllowed, Policy, Question, Status,
    Zone, call::finding::Kind, clipped, needs_passkey, people_needed, pretty_json, sentence,
    visible,
};
use crate::inbound::age::age;
use crate::ledger::OpenCodes;

/// Templates escape only markup, so text from an agent also goes through `visible` here.
pub struct Row {
    pub id: IntentId,
    pub status: Status,
    pub label: &'static str,
    pub amount: Option<String>,
    pub tool: String,
    pub target: Option<String>,
    pub party: Option<String>,
    pub items: Option<String>,
    pub order: Option<String>,
    pub invoice: Option<String>,
    pub agent: String,
    pub received: String,
    pub approvers: Option<String>,
    /// This is set only where no money is real.
    pub test_environment: Option<Environment>,
    pub summary: String,
}

impl Row {
    pub fn of(intent: &Intent, zone: &Zone) -> Self {
        let request = &intent.request;
        Self {
            id: intent.id.clone(),
            status: intent.status(),
            label: label(intent.status()),
            amount: request.amount.map(|amount| amount.to_string()),
            tool: visible(request.operation.as_ref().unwrap_or(&request.call.tool)),
            target: request.target.as_deref().map(|it| visible(&clipped(it, 64))),
            party: intent.party(),
            items: intent.sale().items,
            agent: request.agent.clone(),
            order: intent.sale().order,
            invoice: intent.sale().invoice,
            received: zone.show(intent.created_at),
            approvers: intent.approved_by(),
            test_environment: Some(request.account.environment)
                .filter(|it| *it != Environment::Live),
            summary: format!("{}. {}", intent.summary(), intent.effect()),
        }
    }
}

pub fn label(status: Status) -> &'static str {
    if status == Status::AwaitingApproval { "waiting" } else { status.as_str() }
}

pub struct IntentPanel {
    pub row: Row,
    /// Where it stands, unless it simply waits for its first yes.
    pub standing: Option<String>,
    /// What its buttons call it.
    pub name: String,
    pub age: String,
    pub details: Vec<(&'static str, String)>,
    /// This is `None` if the arguments are pruned or too long.
    pub arguments: Option<String>,
    /// The arguments are too long for this page, so it cannot be approved here.
    pub is_too_long: bool,
    pub facts: Vec<String>,
    pub why: String,
    pub doubts: Vec<String>,
    pub link: Option<String>,
    pub agents_words: Option<String>,
    /// What is out of the ordinary, in a word or two each.
    pub flags: Vec<&'static str>,
    pub needs_two: bool,
    pub needs_passkey: bool,
    pub has_code: bool,
    pub is_last_try: bool,
    pub can_sign: bool,
    pub can_approve: bool,
    pub can_lower: bool,
    pub can_deny: bool,
    pub can_resolve: bool,
    /// This says why the person cannot approve the call.
    pub bar: Option<String>,
}

impl IntentPanel {
    /// With no forms. The arguments of an abridged intent are left to its own page.
    pub fn to_read(intent: &Intent, policy: &Policy, halts: &[Halt]) -> Self {
        let (request, zone) = (&intent.request, &policy.time_zone);
        let is_held = intent.status() == Status::AwaitingApproval;
        let doubts = if intent.status() == Status::Unknown { intent.doubts() } else { Vec::new() };
        let row = Row::of(intent, zone);
        Self {
            standing: standing(intent, halts).map(|text| zone.localize(&text)),
            name: row.amount.clone().unwrap_or(row.tool.clone()),
            row,
            age: age(intent.created_at),
            details: details(intent, zone),
            arguments: (!intent.is_pruned && !intent.is_abridged)
                .then(|| pretty_json(&request.call.contents())),
            is_too_long: intent.is_abridged,
            facts: fact_lines(&request.fact_lines(intent.changed_at), zone),
            why: if is_held { zone.localize(&intent.why()) } else { String::new() },
            doubts: doubts.iter().map(|line| zone.localize(line)).collect(),
            link: policy.link(request),
            agents_words: request.reason.as_deref().map(visible),
            flags: if is_held { flags(intent) } else { Vec::new() },
            needs_two: is_held && people_needed(&intent.findings) > 1,
            needs_passkey: needs_passkey(&intent.findings),
            has_code: false,
            is_last_try: false,
            can_sign: false,
            can_approve: false,
            can_lower: false,
            can_deny: false,
            can_resolve: false,
            bar: None,
        }
    }

    /// With the forms that this person can use. `codes` has the wrong tries of each open question.
    pub fn to_decide(
        intent: &Intent,
        user: &SignedIn,
        policy: &Policy,
        halts: &[Halt],
        codes: &OpenCodes,
    ) -> Self {
        let panel = Self::to_read(intent, policy, halts);
        let Some(actor) = &user.actor else { return panel };
        let (request, status) = (&intent.request, intent.status());
        let (is_held, is_unknown) = (status == Status::AwaitingApproval, status == Status::Unknown);
        let question = if is_held {
            Question::Approve(intent.id.clone())
        } else {
            Question::Resolve(intent.id.clone())
        };
        let wrong_tries = codes.get(&question.to_string());
        let (name, fitness) = (policy.person(actor).name, policy.may_approve(actor, intent));
        let has_passkey = policy.signers().any(|approver| approver.name == name);
        let bar = match &fitness {
            Err(NotAllowed::NeedsPasskey) if has_passkey => None,
            Err(NotAllowed::NeedsPasskey) => {
                Some("This amount needs a passkey, and you have none that counts. Make one under Access.".to_owned())
            }
            Err(why) => Some(sentence(&why.to_string())),
            Ok(()) => None,
        };
        let is_readable = is_held && !panel.is_too_long;
        Self {
            has_code: wrong_tries.is_some(),
            is_last_try: wrong_tries == Some(&(MAX_TRIES - 1)),
            can_sign: has_passkey && (is_held || is_unknown),
            can_approve: is_readable && fitness.is_ok(),
            can_lower: is_readable && policy.can_lower(request) && !panel.needs_passkey,
            can_deny: status.is_waiting(),
            can_resolve: is_unknown && policy.may_decide(actor, request.amount).is_ok(),
            bar: bar.filter(|_| is_held),
            ..panel
        }
    }

    pub fn takes_code(&self) -> bool {
        self.can_approve || self.can_lower || self.can_resolve
    }

    /// Whether it can be ticked for a set.
    pub fn can_pick(&self) -> bool {
        self.can_approve || (self.can_sign && self.row.status == Status::AwaitingApproval)
    }

    pub fn address(&self) -> String {
        format!("/console/intents/{}", self.row.id)
    }
}

fn standing(intent: &Intent, halts: &[Halt]) -> Option<String> {
    let cause = match intent.status() {
        Status::AwaitingApproval if intent.round == 1 && intent.approvals.is_empty() => {
            return None;
        }
        Status::Approved if halts.iter().any(|it| it.covers(&intent.request.agent)) => {
            return Some("Approved. It waits for the halt to end.".to_owned());
        }
        Status::Failed | Status::Approved => {
            intent.note.as_deref().map(|note| sentence(&visible(note)))
        }
        _ => None,
    };
    let parts = [intent.lowering(), Some(intent.standing()), cause];
    Some(Vec::from_iter(parts.into_iter().flatten()).join(" "))
}

fn details(intent: &Intent, zone: &Zone) -> Vec<(&'static str, String)> {
    let request = &intent.request;
    let expiry = zone.show(intent.expires_at);
    let details = [
        (
            if intent.approved_by().is_some() { "Approved by" } else { "A yes from" },
            intent.approvers(),
        ),
        ("Invoice", intent.sale().invoice),
        ("Provider’s id", intent.provider_id.clone()),
        ("Card", intent.card.as_ref().map(|card| card.describe())),
        ("Note", intent.note.clone()),
        ("Evidence", intent.recovery.evidence.as_ref().map(|it| zone.localize(it))),
        ("Agent", Some(format!("{}, through {}", intent.origin(), request.call.upstream))),
        ("Expires", intent.status().is_waiting().then_some(expiry)),
        ("Key", request.idempotency_key.clone()),
        ("Hash", Some(request.hash.chars().take(19).collect())),
    ];
    details.into_iter().filter_map(|(name, value)| Some((name, visible(&value?)))).collect()
}

fn flags(intent: &Intent) -> Vec<&'static str> {
    let has = |kinds: &[Kind]| intent.reasons().iter().any(|it| kinds.contains(&it.kind()));
    let look_alikes =
        [Kind::HeldLookAlike, Kind::PaidLookAlike, Kind::OutsideLookAlike, Kind::FailedLookAlike];
    let facts = intent.request.facts.as_ref();
    let flags = [
        ("disputed", facts.is_some_and(Facts::is_disputed)),
        ("look-alike", has(&look_alikes)),
        ("refunded by hand", facts.is_some_and(|it| !it.outside.is_empty())),
        ("two people", has(&[Kind::TwoPeople])),
        ("passkey", has(&[Kind::Passkey])),
    ];
    flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag).collect()
}

pub fn fact_lines(lines: &[String], zone: &Zone) -> Vec<String> {
    lines.iter().map(|line| zone.localize(&visible(line))).collect()
}
