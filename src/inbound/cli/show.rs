//! Prints intents for people to read: `pending` lists those that wait, and `show` details one.

use anyhow::Context as _;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Context, log,
    terminal::{self, indented, json_line, say},
};
use crate::domain::{
    Finding, Intent, IntentId, Status,
    audit::describe::{facts_of, findings_of, short_policy, text_of},
    pretty_json, visible,
};
use crate::ledger::{Filter, Ledger, Page, Undelivered};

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
    id: IntentId,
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
        for halt in ledger.queries.halts().await? {
            say!("{halt}. {}.", halt.effect());
        }
        for (waiting, intent) in &rows {
            print_waiting(intent, now)?;
            if !waiting.is_empty() {
                say!("    {}", undelivered(waiting));
            }
        }
        if rows.is_empty() {
            say!("Nothing is waiting.");
        } else if is_cut {
            say!("These are the oldest {}. Raise --limit for more.", rows.len());
        }
        Ok(())
    }
}

fn print_waiting(intent: &Intent, now: jiff::Timestamp) -> anyhow::Result<()> {
    let Intent { id, request, created_at, .. } = intent;
    let target = request.target.as_ref().map(|target| format!(" on {target}")).unwrap_or_default();
    say!("{id}  {}  {}{target}", intent.status(), intent.title());
    say!("    from {} at {created_at:.0}, {}", intent.origin(), request.account.environment);
    match intent.status() {
        Status::AwaitingApproval => {
            let facts = request.fact_lines(now).into_iter();
            let words = request
                .reason
                .iter()
                .map(|it| format!("The agent's own words, unverified: {}", visible(it)));
            let lines = Vec::from_iter(
                facts
                    .chain(intent.lowering())
                    .chain([format!("Held: {}", intent.why())])
                    .chain(words),
            );
            say!("{}", indented(&lines.join("\n"), 4));
        }
        Status::Unknown | Status::Pending => {
            say!("    check it at the provider, then: countersign resolve {id} confirmed|failed")
        }
        _ if let Some(why) = &intent.note => {
            say!("    it is being tried again: {}", visible(why))
        }
        _ => say!("    it runs as soon as a gateway for its merchant claims it"),
    }
    if let Some(evidence) = &intent.recovery.evidence {
        say!("    {evidence}");
    }
    Ok(())
}

impl Show {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let intent = find(&ledger, &self.id).await?;
        let (mut reader, mut entries) = (ledger.queries.entries(Some(&self.id)), Vec::new());
        while let Some(entry) = reader.next().await? {
            entries.push(entry.to_json()?);
        }
        if self.json {
            say!("{}", json_line(&merged(&intent, "entries", entries.into())));
            return Ok(());
        }
        say!("{}\n\n{}", outline(&intent), history(&entries));
        if let Some(result) = &intent.result {
            say!("\nResult\n{}", indented(&pretty_json(result), 2));
        }
        Ok(())
    }
}

pub async fn find(ledger: &Ledger, id: &IntentId) -> anyhow::Result<Intent> {
    ledger.queries.intent(id).await?.with_context(|| {
        format!("there is no intent {id}; `countersign pending` lists those that wait")
    })
}

/// Describes the exact call and its current status.
pub fn outline(intent: &Intent) -> String {
    let request = &intent.request;
    let erased = "its arguments, findings and result were erased";
    let rows = [
        ("Status", Some(format!("{}. {}. {}", intent.status(), intent.summary(), intent.effect()))),
        ("Approved", intent.approved_by().map(|names| format!("by {names}"))),
        ("One yes", intent.approvers().filter(|_| intent.approved_by().is_none())),
        ("Lowered", intent.lowering()),
        ("Note", intent.note.clone()),
        ("Card", intent.card.as_ref().map(|card| card.describe())),
        ("Evidence", intent.recovery.evidence.clone()),
        ("Target", request.target.clone()),
        ("Agent", Some(intent.origin())),
        ("Upstream", Some(format!("{} ({})", request.call.upstream, request.account.environment))),
        ("Received", Some(format!("{:.0}", intent.created_at))),
        ("Expires", intent.status().is_waiting().then(|| format!("{:.0}", intent.expires_at))),
        ("Key", request.idempotency_key.clone()),
        ("Hash", Some(request.hash.clone())),
        ("Pruned", intent.is_pruned.then(|| erased.to_owned())),
    ];
    let mut lines = vec![format!("{}  {}", intent.id, request.headline())];
    if intent.status() == Status::AwaitingApproval {
        lines.extend(intent.changes().iter().map(|change| format!("  CHANGED   {change}")));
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
        lines.push(format!("\nFacts\n{}", indented(&facts.join("\n"), 2)));
    }
    lines.push(format!("\nFindings\n{}", findings(&intent.findings)));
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

/// Lists an intent's entries, each with the facts and the findings that it rested on.
pub fn history(entries: &[Value]) -> String {
    let mut lines = vec!["History".to_owned()];
    for entry in entries {
        lines.push(format!("{}  policy {}", log::summary(entry, false), short_policy(entry)));
        let facts = facts_of(entry).unwrap_or_default();
        let facts = facts.lines(Deserialize::deserialize(&entry["at"]).unwrap_or_default());
        lines.extend(facts.iter().map(|fact| format!("        fact    {}", visible(fact))));
        lines.extend(findings(&findings_of(entry)).lines().map(|line| indented(line, 6)));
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
