//! `log`: the audit chain, for reading or for export.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Context,
    terminal::{self, json_line, say},
};
use crate::{
    audit::Entry,
    intent::IntentId,
    json::scalar_text,
    ledger::{self, Ledger},
    problem::Problem,
    text::{quoted, visible},
    written::{Glob, Period},
};

#[derive(clap::Args)]
pub struct Log {
    /// One JSON entry a line. With no filter, this is the export that verify-log reads
    #[arg(long)]
    json: bool,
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
        let ledger = context.ledger_to_read()?;
        let mut entries = Entries::new(&ledger, self.intent.as_ref());
        let mut matched = false;
        while let Some(entry) = entries.next().await? {
            let entry = entry.to_json()?;
            if self.wants(&entry) {
                matched = true;
                say!("{}", if self.json { json_line(&entry) } else { summary(&entry, true) });
            }
        }
        if !matched {
            terminal::warn(
                "No entry matches. Names are exact: `countersign log` shows how they are spelt.",
            );
        }
        Ok(())
    }

    fn wants(&self, entry: &Value) -> bool {
        let names = [
            ("agent", &self.agent),
            ("tool", &self.tool),
            ("event", &self.event),
            ("target", &self.target),
        ];
        let fits = |(field, glob): &(&str, &Option<Glob>)| {
            glob.as_ref()
                .is_none_or(|glob| entry[field].as_str().is_some_and(|value| glob.matches(value)))
        };
        let at = entry["at"].as_str().and_then(|at| at.parse::<Timestamp>().ok());
        names.iter().all(fits)
            && self.since <= at
            && self.until.is_none_or(|until| at < Some(until))
    }
}

/// A time, a date in UTC, or a period back from now.
pub fn moment(text: &str) -> Result<Timestamp, Problem> {
    let ago = || Some(text.parse::<Period>().ok()?.before(Timestamp::now()));
    let exact = || text.parse().or_else(|_| format!("{text}T00:00Z").parse()).ok();
    exact().or_else(ago).ok_or_else(|| {
        Problem::new(
            format!("{} is not a time", quoted(text)),
            "write 2026-12-01, 2026-12-01T09:00Z or 24h",
        )
    })
}

/// One line for one entry. `name_the_call` is false where the reader knows which call it is about.
pub fn summary(entry: &Value, name_the_call: bool) -> String {
    let text = |value: &Value| scalar_text(value).map(|text| visible(&text));
    let field = |name: &str| text(&entry[name]);
    let mut parts = Vec::new();
    if name_the_call {
        parts.extend(
            ["intent", "agent", "amount", "tool", "target"].map(field).into_iter().flatten(),
        );
    }
    if let (Some(name), Some(via)) = (text(&entry["by"]["name"]), text(&entry["by"]["via"])) {
        let id = text(&entry["by"]["id"]).map(|id| format!(" {id}")).unwrap_or_default();
        let trust = if entry["by"]["verified"] == true { "" } else { ", unverified" };
        parts.push(format!("by {name} ({via}{id}{trust})"));
    }
    let labelled = [
        ("code_from", "with a code from"),
        ("channel", "to"),
        ("provider_id", "as"),
        ("tries_left", "tries left:"),
    ];
    parts.extend(
        labelled.iter().filter_map(|(name, label)| Some(format!("{label} {}", field(name)?))),
    );
    parts.extend(
        field("note")
            .or_else(|| text(&entry["attached"]["note"]["value"]))
            .map(|note| format!("({note})")),
    );
    let [seq, at, event] = ["seq", "at", "event"].map(|name| field(name).unwrap_or_default());
    format!("{seq:>6}  {at}  {event:17}  {}", parts.join(" ")).trim_end().to_owned()
}

/// Streams the chain, oldest first.
pub struct Entries<'a> {
    ledger: &'a Ledger,
    about: Option<&'a IntentId>,
    page: std::vec::IntoIter<Entry>,
    last: i64,
}

impl<'a> Entries<'a> {
    pub fn new(ledger: &'a Ledger, about: Option<&'a IntentId>) -> Self {
        Self { ledger, about, page: Vec::new().into_iter(), last: i64::MIN }
    }

    pub async fn next(&mut self) -> ledger::Result<Option<Entry>> {
        if self.page.len() == 0 {
            self.page = self.ledger.entries_after(self.last, self.about).await?.into_iter();
        }
        Ok(self.page.next().inspect(|entry| self.last = entry.seq))
    }
}
