//! Prints intents for people to read: `pending` lists those that wait, and `show` details one.

use std::collections::HashSet;

use anyhow::{Context as _, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Context,
    table::{
        Column::{self, Extra, Figure, Text, Whole},
        Table, total,
    },
    terminal::{self, heading, indented, json_line, say},
};
use crate::domain::{
    Finding, Intent, IntentId, Status, Zone,
    audit::describe::{facts_of, findings_of, particulars, short_policy, text_of},
    clipped, pretty_json, quoted, sentence, visible,
};
use crate::inbound::age::age;
use crate::ledger::{Filter, Ledger, Page, Undelivered};

const COLUMNS: &[Column] =
    &[Whole("ID"), Whole("AGE"), Figure("AMOUNT"), Text("CALL"), Extra("AGENT"), Text("WHY")];
/// Each has its statuses, its title, and what a person can do next.
const SECTIONS: [(&[Status], &str, &str); 3] = [
    (
        &[Status::AwaitingApproval],
        "Waiting for a person",
        "Read one with `countersign show ID`, and then `approve ID` or `deny ID`.",
    ),
    (
        &[Status::Approved],
        "Approved, and not sent yet",
        "Each runs as soon as a gateway for its merchant claims it.",
    ),
    (
        &[Status::Unknown, Status::Pending],
        "Sent, and not settled",
        "Check one at the provider, and then `countersign resolve ID confirmed|failed`.",
    ),
];

#[derive(clap::Args)]
pub struct Pending {
    /// List at most this many, oldest first [default: all]
    #[arg(long)]
    limit: Option<u32>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Show {
    /// The intent's id, or the provider's id for the refund that it made
    id: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Pending {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let statuses =
            vec![Status::AwaitingApproval, Status::Approved, Status::Pending, Status::Unknown];
        let filter =
            Filter { statuses, limit: self.limit.unwrap_or(u32::MAX), ..Filter::default() };
        let Page { intents, next } = ledger.queries.intents(filter).await?;
        let (is_cut, now) = (next.is_some(), jiff::Timestamp::now());
        let mut rows = Vec::new();
        for intent in intents.into_iter().filter(|intent| !intent.is_overdue(now)) {
            let intent = if self.json { find(&ledger, &intent.id).await? } else { intent };
            rows.push((ledger.queries.undelivered(Some(&intent.id)).await?, intent));
        }
        if self.json {
            if is_cut {
                terminal::warn("There are more. Leave --limit out for all of them.");
            }
            let row =
                |(waiting, intent): &(_, Intent)| merged(intent, "undelivered", json!(waiting));
            say!("{}", json_line(&rows.iter().map(row).collect::<Vec<_>>()));
            return Ok(());
        }
        let zone = &ledger.policy().time_zone;
        for halt in ledger.queries.halts().await? {
            say!("{}\n", zone.localize(&format!("{halt}. {}.", halt.effect())));
        }
        for (statuses, title, advice) in SECTIONS {
            let listed =
                Vec::from_iter(rows.iter().filter(|(_, it)| statuses.contains(&it.status())));
            if listed.is_empty() {
                continue;
            }
            let sum = total(listed.iter().filter_map(|(_, intent)| intent.request.amount));
            let sum = sum.map(|sum| format!(", for {sum}")).unwrap_or_default();
            say!("{}", heading(&format!("{title}: {}{sum}", listed.len())));
            let environments = HashSet::<_>::from_iter(
                listed.iter().map(|(_, it)| it.request.account.environment),
            );
            if environments.len() > 1 {
                say!("Some of these are rehearsals, and move no real money. `show` says which.");
            }
            let mut table = Table::new(COLUMNS).with_max_height(2);
            listed.iter().for_each(|(waiting, intent)| table.row(cells(intent, waiting, zone)));
            table.print()?;
            say!("{advice}\n");
        }
        if rows.is_empty() {
            say!("Nothing is waiting.");
        } else if is_cut {
            say!("These are the oldest {}. Raise --limit for more.", rows.len());
        }
        Ok(())
    }
}

fn cells(intent: &Intent, waiting: &[Undelivered], zone: &Zone) -> [String; 6] {
    let request = &intent.request;
    let why = match intent.status() {
        Status::AwaitingApproval => intent.why(),
        _ => format!("{}.", intent.summary()),
    };
    let remarks = [
        Some(why),
        intent.lowering(),
        intent.note.as_deref().filter(|_| intent.status() == Status::Approved).map(sentence),
        intent.recovery.evidence.as_deref().map(sentence),
        (!waiting.is_empty()).then(|| sentence(&undelivered(waiting))),
    ];
    let whom = intent.party().map(|party| format!(" for {}", clipped(&party, 40)));
    let what = whom.or(request.target.as_ref().map(|target| format!(" on {target}")));
    [
        intent.id.to_string(),
        age(intent.created_at),
        request.amount.map(|amount| amount.to_string()).unwrap_or_default(),
        format!(
            "{}{}",
            request.operation.as_ref().unwrap_or(&request.call.tool),
            what.unwrap_or_default()
        ),
        format!("{} ({})", intent.origin(), request.account.environment),
        zone.localize(&Vec::from_iter(remarks.into_iter().flatten()).join(" ")),
    ]
}

pub fn print_calls(title: &str, intents: &[Intent], zone: &Zone) -> anyhow::Result<()> {
    const COLUMNS: &[Column] = &[
        Whole("ID"),
        Extra("RECEIVED"),
        Column::Status("STATUS", 0),
        Figure("AMOUNT"),
        Text("CALL"),
        Extra("ORDER"),
    ];
    if intents.is_empty() {
        return Ok(());
    }
    let paid = total(intents.iter().filter(|it| it.has_run()).filter_map(|it| it.request.amount));
    let paid = paid.map(|paid| format!(", which paid {paid}")).unwrap_or_default();
    say!("{}", heading(&format!("{title}: {}{paid}", intents.len())));
    let mut table = Table::new(COLUMNS);
    for intent in intents {
        let (request, sale) = (&intent.request, intent.sale());
        let whom = intent.party().map(|party| format!(" for {}", clipped(&party, 40)));
        let email = sale.email.filter(|_| sale.name.is_some()).map(|email| format!(", {email}"));
        table.row([
            intent.id.to_string(),
            zone.show(intent.created_at),
            intent.status().to_string(),
            request.amount.map(|amount| amount.to_string()).unwrap_or_default(),
            format!(
                "{}{}{}",
                request.operation.as_ref().unwrap_or(&request.call.tool),
                whom.unwrap_or_default(),
                email.unwrap_or_default()
            ),
            sale.order.unwrap_or_default(),
        ]);
    }
    table.print()
}

impl Show {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let intent = find(&ledger, &intent_named(&ledger, &self.id).await?).await?;
        let entries = entries_of(&ledger, &intent.id).await?;
        if self.json {
            say!("{}", json_line(&merged(&intent, "entries", entries.into())));
            return Ok(());
        }
        let zone = &ledger.policy().time_zone;
        let outline = outline(&intent, zone);
        say!("{outline}\n\n{}", history(&entries, zone, &outline));
        if let Some(result) = &intent.result {
            say!("\nResult\n{}", indented(&pretty_json(result), 2));
        }
        Ok(())
    }
}

pub async fn entries_of(ledger: &Ledger, id: &IntentId) -> anyhow::Result<Vec<Value>> {
    let mut reader = ledger.queries.entries(Some(id));
    let mut entries = Vec::new();
    while let Some(entry) = reader.next().await? {
        entries.push(entry.to_json()?);
    }
    Ok(entries)
}

pub async fn intent_named(ledger: &Ledger, typed: &str) -> anyhow::Result<IntentId> {
    if let Ok(id) = typed.parse() {
        return Ok(id);
    }
    let found = ledger.queries.with_provider_id(typed.trim()).await?;
    match &Vec::from_iter(found.iter().map(|intent| intent.id.as_str()))[..] {
        [] => bail!(
            "{} is neither an intent's id, nor the provider's id for a payment that the gateway made; `countersign find` searches more widely",
            quoted(typed)
        ),
        [_] => Ok(found[0].id.clone()),
        ids => {
            bail!("the provider gave that id to several calls; name one of them: {}", ids.join(" "))
        }
    }
}

pub async fn find(ledger: &Ledger, id: &IntentId) -> anyhow::Result<Intent> {
    ledger.queries.intent(id).await?.with_context(|| {
        format!("there is no intent {id}; `countersign pending` lists those that wait")
    })
}

/// Describes the exact call and its current status.
pub fn outline(intent: &Intent, zone: &Zone) -> String {
    let request = &intent.request;
    let erased = "its arguments, findings and result were erased";
    let rows = [
        ("Status", Some(format!("{}. {}. {}", intent.status(), intent.summary(), intent.effect()))),
        ("Approved", intent.approved_by().map(|names| format!("by {names}"))),
        ("One yes", intent.approvers().filter(|_| intent.approved_by().is_none())),
        ("Lowered", intent.lowering()),
        ("Note", intent.note.clone()),
        ("Card", intent.card.as_ref().map(|card| card.describe())),
        ("Evidence", intent.recovery.evidence.as_deref().map(|it| zone.localize(it))),
        ("Target", request.target.clone()),
        ("Agent", Some(intent.origin())),
        ("Upstream", Some(format!("{} ({})", request.call.upstream, request.account.environment))),
        ("Received", Some(zone.show(intent.created_at))),
        ("Expires", intent.status().is_waiting().then(|| zone.show(intent.expires_at))),
        ("Key", request.idempotency_key.clone()),
        ("Hash", Some(request.hash.clone())),
        ("Erased", intent.is_pruned.then(|| erased.to_owned())),
    ];
    let mut lines = vec![format!("{}  {}", intent.id, request.headline())];
    if intent.status() == Status::AwaitingApproval {
        lines.extend(
            intent.changes().iter().map(|change| format!("  CHANGED   {}", zone.localize(change))),
        );
    }
    for (name, value) in rows {
        lines.extend(value.map(|value| format!("  {name:9} {}", visible(&value))));
    }
    if intent.is_pruned {
        return lines.join("\n");
    }
    lines.push(format!("\nArguments\n{}", indented(&pretty_json(&request.call.contents()), 2)));
    let facts = request.fact_lines(intent.created_at);
    if !facts.is_empty() {
        lines.push(format!("\nFacts\n{}", indented(&zone.localize(&facts.join("\n")), 2)));
    }
    lines.push(format!("\nFindings\n{}", zone.localize(&findings(&intent.findings))));
    if let Some(reason) = &request.reason {
        lines.push(format!("\nThe agent's own words, unverified\n  {}", visible(reason)));
    }
    lines.join("\n")
}

/// Describes the call that an intent's first entry records.
pub fn call_in(entry: &Value) -> String {
    let mut lines = vec!["Call".to_owned()];
    for name in ["amount", "tool", "target", "agent", "upstream", "environment", "call"] {
        lines.extend(text_of(&entry[name]).map(|text| format!("  {name:12} {text}")));
    }
    for name in ["arguments", "input", "resolved", "reason"] {
        if let Some(attached) = entry["attached"].get(name) {
            let value = indented(&pretty_json(&attached["value"]), 15);
            lines.push(format!("  {name:12} {}", value.trim_start()));
        }
    }
    lines.join("\n")
}

/// Lists an intent's entries, each with the policy, facts and findings that it rested on, as far as
/// they differ from the step before. The first step is compared with `above`.
pub fn history(entries: &[Value], zone: &Zone, above: &str) -> String {
    let mut lines = vec!["History".to_owned()];
    let above = Vec::from_iter(above.lines().map(|line| line.trim().to_owned()));
    let mut before = [above.clone(), above.clone(), above];
    for entry in entries {
        let [seq, at, event] =
            ["seq", "at", "event"].map(|name| text_of(&entry[name]).unwrap_or_default());
        let step = format!("{seq:>6}  {at}  {event}  {}", particulars(entry));
        lines.push(zone.localize(step.trim_end()));
        let facts = facts_of(entry).unwrap_or_default();
        let facts = facts.lines(Deserialize::deserialize(&entry["at"]).unwrap_or_default());
        let grounds = [
            ("policy  ", short_policy(entry)),
            ("fact    ", Vec::from_iter(facts.iter().map(|fact| visible(fact))).join("\n")),
            ("", findings(&findings_of(entry))),
        ];
        for ((label, text), before) in grounds.into_iter().zip(&mut before) {
            let now = Vec::from_iter(text.lines().map(|line| zone.localize(line.trim())));
            let new = now.iter().filter(|line| !before.contains(line));
            lines.extend(new.map(|line| format!("        {label}{line}")));
            if !now.is_empty() {
                *before = now;
            }
        }
    }
    lines.join("\n")
}

pub fn findings(findings: &[Finding]) -> String {
    let line =
        |finding: &Finding| format!("  {:6}  {}", finding.verdict, visible(&finding.message));
    findings.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn undelivered(waiting: &[Undelivered]) -> String {
    let one = |it: &Undelivered| match &it.last_error {
        Some(error) => format!("{} ({error})", it.channel),
        None => it.channel.clone(),
    };
    format!("not delivered yet to {}", waiting.iter().map(one).collect::<Vec<_>>().join(", "))
}

fn merged(intent: &Intent, name: &str, more: Value) -> Value {
    let mut json = json!(intent);
    json[name] = more;
    json
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_named_whenever_it_changes_even_if_it_comes_back() {
        let entries = ["a", "a", "b", "a"].map(|policy| json!({"policy": policy}));
        let told = history(&entries, &Zone::default(), "");
        let named = told.lines().filter_map(|line| line.trim().strip_prefix("policy  "));
        assert_eq!(Vec::from_iter(named), ["a", "b", "a"]);
    }
}
