//! Shows one intent as a row in a list, as a panel to decide on, and as a timeline.

use askama::Template;
use axum::{extract::Path, http::StatusCode};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Shared, User,
    page::{ErrorPage, Frame, Shown, age, render},
    user::SignedIn,
};
use crate::domain::{
    Environment, Facts, Halt, Intent, IntentId, Policy, Status, Verdict, Zone,
    audit::describe::{facts_of, findings_of, particulars, short_policy, text_of},
    clipped, people_needed, pretty_json, sentence, visible,
};
use crate::ledger::LedgerError;

const MAX_STEPS: usize = 200;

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
            received: zone.show(intent.created_at),
            approvers: intent.approvers(),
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
    pub needs_two: bool,
    pub can_approve: bool,
    pub can_lower: bool,
    pub can_deny: bool,
    pub can_resolve: bool,
    /// This says why the person cannot approve the call.
    pub bar: Option<String>,
}

impl IntentPanel {
    /// The arguments of an abridged intent are left to its own page.
    pub fn of(intent: &Intent, user: &SignedIn, policy: &Policy, halts: &[Halt]) -> Self {
        let (contents, is_too_long) = (intent.request.call.contents(), intent.is_abridged);
        let (request, status) = (&intent.request, intent.status());
        let is_held = status == Status::AwaitingApproval;
        let actor = user.actor.as_ref();
        let fitness = actor.filter(|_| is_held).map(|actor| policy.may_approve(actor, intent));
        let card = intent.card.as_ref().map(|card| card.describe());
        let details = [
            ("Approved by", intent.approvers()),
            ("Provider’s id", intent.provider_id.clone()),
            ("Card", card),
            ("Note", intent.note.clone()),
            ("Evidence", intent.recovery.evidence.clone()),
            ("Agent", Some(format!("{}, through {}", intent.origin(), request.call.upstream))),
            (
                "Expires",
                status.is_waiting().then(|| {
                    format!("{} {}", policy.time_zone.show(intent.expires_at), policy.time_zone)
                }),
            ),
            ("Key", request.idempotency_key.clone()),
            ("Hash", Some(request.hash.chars().take(19).collect())),
        ];
        let details =
            details.into_iter().filter_map(|(name, value)| Some((name, visible(&value?))));
        let standing = match status {
            Status::AwaitingApproval if intent.round == 1 && intent.approvals.is_empty() => None,
            Status::Approved if halts.iter().any(|it| it.covers(&request.agent)) => {
                Some("Approved. It waits for the halt to end.".to_owned())
            }
            _ => {
                Some(intent.lowering().map(|it| it + " ").unwrap_or_default() + &intent.standing())
            }
        };
        let may_decide =
            |amount| actor.is_some_and(|actor| policy.may_decide(actor, amount).is_ok());
        let (row, is_unknown) = (Row::of(intent, &policy.time_zone), status == Status::Unknown);
        Self {
            standing,
            name: row.amount.clone().unwrap_or(row.tool.clone()),
            row,
            age: age(intent.created_at),
            details: details.collect(),
            arguments: (!intent.is_pruned && !is_too_long).then(|| pretty_json(&contents)),
            is_too_long,
            facts: fact_lines(request.facts.as_ref(), intent.changed_at),
            why: if is_held { intent.why() } else { String::new() },
            doubts: if is_unknown { intent.doubts() } else { Vec::new() },
            link: policy.link(request),
            agents_words: request.reason.as_deref().map(visible),
            needs_two: is_held && people_needed(&intent.findings) > 1,
            can_approve: matches!(fitness, Some(Ok(()))) && !is_too_long,
            can_lower: is_held && may_decide(None) && policy.can_lower(request) && !is_too_long,
            can_deny: status.is_waiting() && may_decide(None),
            can_resolve: is_unknown && may_decide(request.amount),
            bar: fitness.and_then(Result::err).map(|why| sentence(&why.to_string())),
        }
    }

    pub fn address(&self) -> String {
        format!("/console/intents/{}", self.row.id)
    }

    pub fn without_forms(self) -> Self {
        Self { can_approve: false, can_lower: false, can_deny: false, can_resolve: false, ..self }
    }
}

fn fact_lines(facts: Option<&Facts>, at: Timestamp) -> Vec<String> {
    facts.iter().flat_map(|facts| facts.lines(at)).map(|line| visible(&line)).collect()
}

struct Step {
    seq: String,
    at: String,
    event: String,
    particulars: String,
    policy: String,
    facts: Vec<String>,
    findings: Vec<(Verdict, String)>,
}

impl Step {
    fn of(entry: &Value, zone: &Zone) -> Self {
        let at = Timestamp::deserialize(&entry["at"]).unwrap_or_default();
        Self {
            seq: text_of(&entry["seq"]).unwrap_or_default(),
            at: zone.show(at),
            event: text_of(&entry["event"]).unwrap_or_default(),
            particulars: particulars(entry),
            policy: short_policy(entry),
            facts: fact_lines(facts_of(entry).as_ref(), at),
            findings: findings_of(entry)
                .iter()
                .map(|it| (it.verdict, visible(&it.message)))
                .collect(),
        }
    }
}

#[derive(Template)]
#[template(path = "intent.html")]
struct Page {
    frame: Frame,
    panel: IntentPanel,
    steps: Vec<Step>,
    is_cut: bool,
    result: Option<String>,
}

pub fn parse_id(id: &str) -> Result<IntentId, ErrorPage> {
    id.parse().map_err(|_| not_found())
}

fn not_found() -> ErrorPage {
    ErrorPage::new(StatusCode::NOT_FOUND, "There is no such intent.")
}

pub async fn show(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let id = &parse_id(&id)?;
    let load = || async { Ok(Vec::from_iter(console.queries.intent(id).await?)) };
    let intent = console.with_fresh_facts(&user, load).await?.pop().ok_or_else(not_found)?;
    let (mut entries, mut steps) = (console.queries.entries(Some(id)), Vec::new());
    while let Some(entry) = entries.next().await?.filter(|_| steps.len() <= MAX_STEPS) {
        steps.push(Step::of(
            &entry.to_json().map_err(LedgerError::from)?,
            &console.queries.policy().time_zone,
        ));
    }
    let frame = console.frame(&user, "History", format!("/console/intents/{id}")).await?;
    render(&Page {
        panel: IntentPanel::of(&intent, &user, &console.queries.policy(), &frame.halts),
        frame,
        is_cut: steps.len() > MAX_STEPS,
        steps,
        result: intent.result.as_ref().map(pretty_json),
    })
}
