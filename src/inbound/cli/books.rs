//! `find` looks intents up, and `report` adds a period up.

use jiff::{Timestamp, civil::Date};
use serde_json::json;

use super::{
    Context,
    terminal::{json_line, say, stream, warn},
};
use crate::config::ConfigError;
use crate::domain::{
    Books, Environment, Period, Problem, Span, Zone,
    books::{Line, Table},
    values::calendar,
};
use crate::inbound::csv;
use crate::ledger::Filter;

#[derive(clap::Args)]
pub struct Find {
    #[arg(required = true)]
    text: Vec<String>,
    /// List at most this many, newest first
    #[arg(long, default_value_t = 50)]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Report {
    /// 2026-12 or "Dec 2026" [default: this month]
    #[arg(long, value_parser = calendar::month, conflicts_with_all = ["since", "until"])]
    month: Option<Date>,
    /// From this time on, on the shop's clock: 2026-12-01, 2026-12-01T09:00, or 24h for so long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// live, sandbox or simulator [default: the most real one in the ledger]
    #[arg(long)]
    environment: Option<Environment>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print one row for each call, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Find {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let filter = Filter {
            text: Some(self.text.join(" ")),
            newest_first: true,
            limit: self.limit,
            ..Filter::default()
        };
        let page = ledger.queries.intents(filter).await?;
        if self.json {
            say!("{}", json_line(&page.intents));
            return Ok(());
        }
        for intent in &page.intents {
            say!("{}", intent.listing(&ledger.policy().time_zone));
        }
        if page.next.is_some() {
            warn(&format!("These are the latest {}. Raise --limit for more.", self.limit));
        } else if page.intents.is_empty() {
            warn(
                "Nothing matches. Give a whole id, an amount, or three letters or more of a name, email or invoice number.",
            );
        }
        Ok(())
    }
}

impl Report {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let zone = ledger.policy().time_zone.clone();
        let span = self.span(&zone).map_err(ConfigError::from)?;
        let mut written = if self.csv { stream(&csv::header()?) } else { Ok(()) };
        let write_row = |intent: &_| {
            if self.csv && written.is_ok() {
                written = csv::row(intent, span).and_then(|row| stream(&row));
            }
        };
        let books = ledger.queries.books(span, self.environment, write_row).await?;
        match (self.csv, self.json) {
            (true, _) => warn(&books.caveat()),
            (_, true) => say!("{}", json_line(&as_json(&books, &zone))),
            _ => print(&books, &zone)?,
        }
        written
    }

    fn span(&self, zone: &Zone) -> Result<Span, Problem> {
        let now = Timestamp::now();
        if self.since.is_none() && self.until.is_none() {
            return Ok(zone.month_of(self.month.unwrap_or(zone.clock(now).date())));
        }
        let moment = |flag: &str, text: &Option<String>, default| match text {
            None => Ok(default),
            Some(text) => text
                .parse::<Period>()
                .map(|it| it.before(now))
                .or_else(|_| zone.moment(text))
                .map_err(|it| Problem::new(format!("{flag}: {}", it.cause), it.fix)),
        };
        Span::new(
            moment("--since", &self.since, Span::ALWAYS.since)?,
            moment("--until", &self.until, Period::seconds(60).after(now))?,
        )
    }
}

fn as_json(books: &Books, zone: &Zone) -> serde_json::Value {
    let mut report = json!({
        "since": books.span.since,
        "until": books.span.until,
        "time_zone": zone,
        "environment": books.environment,
        "calls_in_other_environments": books.elsewhere,
    });
    for table in Table::ALL {
        let label = if matches!(table, Table::Kind | Table::Received) { "kind" } else { "name" };
        let row = |line: Line| json!({label: line.name, "currency": line.currency, "count": line.count, "amount": line.amount});
        report[table.as_str()] = books.lines(*table).into_iter().map(row).collect();
    }
    report
}

fn print(books: &Books, zone: &Zone) -> anyhow::Result<()> {
    say!(
        "From {} until {}, {zone}. {}",
        if books.span.since == Span::ALWAYS.since {
            "the start".to_owned()
        } else {
            zone.show(books.span.since)
        },
        zone.show(books.span.until),
        books.caveat()
    );
    if books.lines(Table::Paid).is_empty() {
        say!("\nNothing was paid.");
    }
    for (table, lines) in books.tables() {
        say!("\n{}", table.title());
        for line in lines {
            say!("  {:28} {:>6} {:>16} {}", line.name, line.count, line.amount, line.currency);
        }
    }
    Ok(())
}
