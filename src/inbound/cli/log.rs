//! `log` prints the audit chain as text or JSON, or the intents as CSV.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Context,
    arguments::moment,
    progress::Progress,
    terminal::{self, json_line, stream},
};
use crate::domain::{
    Glob, IntentId, Status,
    audit::describe::{particulars, text_of},
};
use crate::inbound::csv;
use crate::ledger::{Filter, Ledger};

const PAGE: u32 = 256;

#[derive(clap::Args)]
pub struct Log {
    /// One JSON entry a line. With no filter, this is the export that verify-log reads
    #[arg(long)]
    json: bool,
    /// One row for each intent, for a spreadsheet
    #[arg(long, conflicts_with_all = ["json", "event"])]
    csv: bool,
    /// With --csv: only intents that now have this status, or one of these
    #[arg(long, requires = "csv", value_delimiter = ',')]
    status: Vec<Status>,
    /// Only entries about this intent
    #[arg(long, value_name = "ID")]
    intent: Option<IntentId>,
    /// Only this agent's entries
    #[arg(long, value_name = "NAME")]
    agent: Option<Glob>,
    /// Only entries about this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<Glob>,
    /// Only this event, such as confirmed or refused
    #[arg(long, value_name = "NAME")]
    event: Option<Glob>,
    /// Only entries about this target, such as a capture's id
    #[arg(long, value_name = "ID")]
    target: Option<Glob>,
    /// From this time on: 2026-12-01, 2026-12-01T09:00Z, or 24h for so long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
}

impl Log {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let matched = if self.csv {
            self.print_intents(&ledger).await?
        } else {
            self.print_entries(&ledger).await?
        };
        if !matched {
            terminal::warn(
                "No entry matches. Names are exact: `countersign log` shows how they are spelt.",
            );
        }
        Ok(())
    }

    async fn print_entries(&self, ledger: &Ledger) -> anyhow::Result<bool> {
        let (mut entries, mut matched) = (ledger.queries.entries(self.intent.as_ref()), false);
        let mut progress = Progress::beside_output(ledger.queries.head().await?.seq);
        while let Some(entry) = entries.next().await? {
            progress.reach(entry.seq);
            let entry = entry.to_json()?;
            let at = entry["at"].as_str().and_then(|at| at.parse::<Timestamp>().ok());
            let names =
                ["agent", "tool", "operation", "event", "target"].map(|name| entry[name].as_str());
            let is_in_period = self.since <= at && self.until.is_none_or(|until| at < Some(until));
            if self.admits(names) && is_in_period {
                matched = true;
                stream(&if self.json { json_line(&entry) } else { summary(&entry, true) })?;
            }
        }
        Ok(matched)
    }

    async fn print_intents(&self, ledger: &Ledger) -> anyhow::Result<bool> {
        let (text, since, until) =
            (self.intent.as_ref().map(IntentId::to_string), self.since, self.until);
        let mut filter =
            Filter { text, since, until, limit: PAGE, from: Some(0), ..Filter::default() };
        let mut progress = Progress::beside_output(ledger.queries.head().await?.seq);
        let mut matched = false;
        stream(&csv::header()?)?;
        while let Some(from) = filter.from {
            progress.reach(from);
            let page = ledger.queries.intents(filter.clone()).await?;
            for intent in &page.intents {
                let (request, status) = (&intent.request, intent.status());
                let names = [
                    Some(&*request.agent),
                    Some(&request.call.tool),
                    request.operation.as_deref(),
                    None,
                    request.target.as_deref(),
                ];
                if self.admits(names) && (self.status.is_empty() || self.status.contains(&status)) {
                    matched = true;
                    stream(&csv::row(intent, crate::domain::Span::ALWAYS)?)?;
                }
            }
            filter.from = page.next;
        }
        Ok(matched)
    }

    fn admits(&self, [agent, tool, operation, event, target]: [Option<&str>; 5]) -> bool {
        let fits = |glob: &Option<Glob>, name: Option<&str>| {
            glob.as_ref().is_none_or(|glob| name.is_some_and(|name| glob.matches(name)))
        };
        fits(&self.agent, agent)
            && (fits(&self.tool, tool) || fits(&self.tool, operation))
            && fits(&self.event, event)
            && fits(&self.target, target)
    }
}

/// Formats an entry as one line. Pass `name_the_call` unless the reader already knows the call.
pub fn summary(entry: &Value, name_the_call: bool) -> String {
    let field = |name: &str| text_of(&entry[name]);
    let call =
        ["intent", "agent", "amount", "tool", "target"].into_iter().filter(|_| name_the_call);
    let parts: Vec<_> = call.filter_map(field).chain([particulars(entry)]).collect();
    let [seq, at, event] = ["seq", "at", "event"].map(|name| field(name).unwrap_or_default());
    format!("{seq:>6}  {at}  {event:17}  {}", parts.join(" ")).trim_end().to_owned()
}
