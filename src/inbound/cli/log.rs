//! `log` prints the audit chain as text or JSON, or the intents as CSV.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Context,
    arguments::{Moment, time_on},
    progress::Progress,
    table::{
        Column::{self, Steady, Text, Whole},
        Table,
    },
    terminal::{self, json_line, stream},
};
use crate::domain::{
    Glob, IntentId, Status, Zone,
    audit::describe::{findings_of, particulars, text_of},
    call::finding::decisive,
};
use crate::inbound::csv;
use crate::ledger::{Filter, Ledger};

const PAGE: u32 = 256;
const COLUMNS: &[Column] =
    &[Steady("SEQ", 3), Whole("TIME"), Column::Status("EVENT", 17), Text("DETAILS")];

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
    /// From this time on: 2026-12-01, 2026-12-01T09:00, or 24h for so long ago
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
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
        let (mut entries, mut matched) = (ledger.queries.entries(self.intent.as_ref()), 0);
        let mut progress = Progress::beside_output(ledger.queries.head().await?.seq);
        let zone = &ledger.policy().time_zone;
        let (since, until) = (time_on(&self.since, zone)?, time_on(&self.until, zone)?);
        let mut table = Table::new(COLUMNS);
        while let Some(entry) = entries.next().await? {
            progress.reach(entry.seq);
            let entry = entry.to_json()?;
            let at = entry["at"].as_str().and_then(|at| at.parse::<Timestamp>().ok());
            let names =
                ["agent", "tool", "operation", "event", "target"].map(|name| entry[name].as_str());
            let is_in_period = since <= at && until.is_none_or(|until| at < Some(until));
            if !self.admits(names) || !is_in_period {
                continue;
            }
            matched += 1;
            if self.json {
                stream(&json_line(&entry))?;
            } else {
                table.row(cells(&entry, zone));
            }
            if table.waiting_rows() >= PAGE as usize {
                table.stream()?;
            }
        }
        table.stream()?;
        if !self.json && matched > 0 {
            terminal::warn(&format!("Entries: {matched}"));
        }
        Ok(matched > 0)
    }

    async fn print_intents(&self, ledger: &Ledger) -> anyhow::Result<bool> {
        let zone = &ledger.policy().time_zone;
        let (since, until) = (time_on(&self.since, zone)?, time_on(&self.until, zone)?);
        let text = self.intent.as_ref().map(IntentId::to_string);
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

fn cells(entry: &Value, zone: &Zone) -> [String; 4] {
    let field = |name: &str| text_of(&entry[name]);
    let call = ["intent", "agent", "amount", "tool", "target"].into_iter().filter_map(field);
    let findings = findings_of(entry);
    let is_stopped = ["refused", "read_refused", "awaiting_approval"]
        .contains(&entry["event"].as_str().unwrap_or_default());
    let why = decisive(&findings).filter(|_| is_stopped).map(|it| format!("({})", it.message));
    let details = call.chain([particulars(entry)]).chain(why).filter(|part| !part.is_empty());
    let [seq, at, event] = ["seq", "at", "event"].map(|name| field(name).unwrap_or_default());
    [seq, zone.localize(&at), event, zone.localize(&Vec::from_iter(details).join(" "))]
}
