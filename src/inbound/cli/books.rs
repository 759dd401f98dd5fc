//! `find` looks intents up, and `report` adds a period up.

use jiff::Timestamp;
use serde_json::json;

use super::{
    Context,
    arguments::When,
    erase::{self, find_customer},
    show::print_calls,
    table::{
        self,
        Column::{self, Extra, Figure, Text, Whole},
    },
    terminal::{heading, json_line, say, stream, warn},
};
use crate::config::ConfigError;
use crate::domain::{
    Books, Environment, Span, Zone,
    books::{Item, Line, Table, UNATTENDED},
    index::{Source, Transaction, query::SearchTerm},
};
use crate::inbound::csv;
use crate::ledger::Filter;

const NO_MATCH: &str = "Nothing matches. Give a whole id, an amount, or three letters or more of a name, \
    email or invoice number. A payment that no call was about takes the whole email or number.";

#[derive(clap::Args)]
pub struct Find {
    /// Any id, an order, an invoice number, part of a name or an email address, or an amount
    #[arg(required_unless_present = "customer")]
    text: Vec<String>,
    /// Show all that is held about the customer with this email address or payer id. With --json, export it
    #[arg(long, value_name = "WHO", value_parser = erase::who, conflicts_with_all = ["text", "payments", "limit"])]
    customer: Option<String>,
    /// List at most this many, newest first
    #[arg(long, default_value_t = 50)]
    limit: u32,
    /// List only the payments at the provider, and not the gateway's calls
    #[arg(long)]
    payments: bool,
    /// Print JSON: the calls, or with --payments the payments
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct Report {
    #[command(flatten)]
    when: When,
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
        if let Some(who) = &self.customer {
            return find_customer(context, who, self.json).await;
        }
        let ledger = context.ledger_to_read().await?;
        let zone = &ledger.policy().time_zone;
        let text = self.text.join(" ");
        let mut payments = Vec::new();
        if let Ok(term) = SearchTerm::parse(&text) {
            payments = ledger.queries.search_index(term, self.limit).await?.payments;
        }
        let limit = if self.payments { 0 } else { self.limit };
        let filter = Filter { text: Some(text), newest_first: true, limit, ..Filter::default() };
        let page = ledger.queries.intents(filter).await?;
        match (self.json, self.payments) {
            (true, true) => {
                say!("{}", json_line(&Vec::from_iter(payments.iter().map(|(_, row)| row))))
            }
            (true, false) => say!("{}", json_line(&page.intents)),
            (false, _) => {
                print_calls("Calls", &page.intents, zone)?;
                if !page.intents.is_empty() && !payments.is_empty() {
                    say!("");
                }
                print_payments(&payments, zone)?;
                if page.next.is_some() && !self.payments {
                    warn(&format!("These are the latest {}. Raise --limit for more.", self.limit));
                } else if page.intents.is_empty() && payments.is_empty() {
                    warn(NO_MATCH);
                }
            }
        }
        Ok(())
    }
}

fn print_payments(payments: &[(Source, Transaction)], zone: &Zone) -> anyhow::Result<()> {
    const COLUMNS: &[Column] = &[
        Whole("ID"),
        Whole("TIME"),
        Whole("KIND"),
        Figure("AMOUNT"),
        Text("FOR"),
        Extra("UPSTREAM"),
    ];
    if payments.is_empty() {
        return Ok(());
    }
    say!("{}", heading(&format!("Records at the provider: {}", payments.len())));
    let mut table = table::Table::new(COLUMNS);
    for (source, payment) in payments {
        table.row([
            payment.id.clone(),
            zone.show(payment.at),
            payment.kind.to_string(),
            payment.amount.to_string(),
            payment.about().unwrap_or_default().to_owned(),
            source.upstream.clone(),
        ]);
    }
    table.print()
}

impl Report {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let ledger = context.ledger_to_read().await?;
        let zone = ledger.policy().time_zone.clone();
        let span = self.span(&zone)?;
        let mut written = if self.csv { stream(&csv::header()?) } else { Ok(()) };
        let write_row = |item: Item| {
            if self.csv && written.is_ok() {
                let rows = csv::rows(item, span);
                written = rows.and_then(|rows| rows.iter().try_for_each(|row| stream(row)));
            }
        };
        let books = ledger.queries.books(span, self.environment, write_row).await?;
        match (self.csv, self.json) {
            (true, _) => {
                warn(zone.localize(&format!("{} {}", books.caveat(), books.reach())).trim())
            }
            (_, true) => say!("{}", json_line(&as_json(&books, &zone))),
            _ => print(&books, &zone)?,
        }
        written
    }

    fn span(&self, zone: &Zone) -> Result<Span, ConfigError> {
        let now = Timestamp::now();
        if !self.when.is_given() {
            return Ok(zone.month_of(zone.clock(now).date()));
        }
        self.when.span(zone, |_| Span::ALWAYS.since)
    }
}

fn as_json(books: &Books, zone: &Zone) -> serde_json::Value {
    let mut report = json!({
        "since": books.span.since,
        "until": books.span.until,
        "time_zone": zone,
        "environment": books.environment,
        "calls_in_other_environments": books.elsewhere,
        "outside_complete_since": books.indexed.map(|span| span.since),
        "outside_complete_until": books.indexed.map(|span| span.until),
    });
    for table in Table::ALL {
        let label = if matches!(table, Table::Kind | Table::Outside | Table::Fees | Table::Received)
        {
            "kind"
        } else {
            "name"
        };
        let row = |line: Line| json!({label: line.name, "currency": line.currency, "count": line.count, "amount": line.amount});
        report[table.as_str()] = books.lines(*table).into_iter().map(row).collect();
    }
    report
}

fn print(books: &Books, zone: &Zone) -> anyhow::Result<()> {
    say!(
        "From {} until {}.\n{}",
        if books.span.since == Span::ALWAYS.since {
            "the start".to_owned()
        } else {
            zone.show(books.span.since)
        },
        zone.show(books.span.until),
        books.caveat()
    );
    if books.lines(Table::Paid).is_empty() {
        say!("\nNothing was paid through the gateway.");
    }
    let mut drawn = table::Table::new(&[Text(""), Figure("COUNT"), Figure("AMOUNT")]);
    for (table, lines) in books.tables() {
        drawn.row([table.title().to_owned()]);
        for line in lines {
            let is_unattended = table == Table::Approver && line.name == UNATTENDED;
            let name = if is_unattended { "(passed by the rules)" } else { &line.name };
            drawn.row([
                format!("  {name}"),
                line.count.to_string(),
                format!("{} {}", line.amount, line.currency),
            ]);
        }
    }
    say!("");
    drawn.print()?;
    say!("\n{}", zone.localize(&books.reach()));
    Ok(())
}
