//! `reconcile` compares the ledger's payments with each provider's records.

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Context,
    arguments::When,
    progress::while_working,
    table::{Column::*, Table},
    terminal::{json_line, operator, say},
    usage_error,
};
use crate::domain::{
    Money, Period, Span, Zone,
    books::reconcile::{Acknowledged, Comparison, Difference},
    clipped, quoted,
};
use crate::gate::{Reconciled, UpstreamSettings, reconcile};
use crate::inbound::csv;
use crate::ledger::Ledger;
use crate::outbound::plans::Plan;

const USUAL_LENGTH: Period = Period::hours(30 * 24);
const MAX_NOTE_CHARS: usize = 1000;
const COLUMNS: [&str; 10] = [
    "upstream",
    "at",
    "kind",
    "intent",
    "provider_id",
    "target",
    "currency",
    "ours",
    "theirs",
    "acknowledged_by",
];

#[derive(clap::Args)]
pub struct Reconcile {
    #[command(flatten)]
    when: When,
    /// Say that the difference with this id, the provider's or the intent's, was meant
    #[arg(long, value_name = "ID")]
    acknowledge: Option<String>,
    /// Why it was meant, for the log
    #[arg(long, value_name = "TEXT", requires = "acknowledge")]
    note: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print one row for each difference, for a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

type Report<'a> = (&'a UpstreamSettings, Reconciled);

impl Reconcile {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let span = self.when.span(&config.policy.time_zone, |until| USUAL_LENGTH.before(until))?;
        ensure!(
            span.since < Timestamp::now(),
            usage_error("this period has not begun", "check its year")
        );
        let plans = Plan::all(&config, &context.toolchain, &ledger)?;
        let mut reports = Vec::new();
        let mut faults = Vec::new();
        for (settings, provider) in plans.iter().filter_map(Plan::provider) {
            let reading = reconcile(&ledger, settings, provider, span);
            match while_working("Seconds spent on the provider's records", reading).await {
                Ok(found) => reports.extend(found.map(|found| (settings, found))),
                Err(error) => {
                    faults.push(format!(
                        "cannot get upstream {}'s records: {error:#}",
                        settings.name
                    ));
                }
            }
        }
        ensure!(
            !reports.is_empty() || !faults.is_empty(),
            "no upstream has a provider whose records the gateway can read"
        );
        if let Some(id) = self.acknowledge.as_ref().filter(|_| faults.is_empty()) {
            return self.acknowledge(id, &reports, &ledger).await;
        }
        match (self.json, self.csv) {
            (true, _) => say!("{}", json_line(&Vec::from_iter(reports.iter().map(as_json)))),
            (_, true) => print_csv(&reports)?,
            _ => reports
                .iter()
                .try_for_each(|report| print(report, span, &config.policy.time_zone))?,
        }
        ensure!(faults.is_empty(), "{}", faults.join("\nerror: "));
        let count = |(_, found): &Report| match found {
            Reconciled::Cards { missed } => *missed,
            Reconciled::Payments { comparison, .. } => comparison.differences.len(),
        };
        let differences: usize = reports.iter().map(count).sum();
        ensure!(
            differences == 0,
            "differences found: {differences}\nhelp: if one was meant, say so with --acknowledge ID"
        );
        Ok(())
    }

    async fn acknowledge(
        &self,
        id: &str,
        reports: &[Report<'_>],
        ledger: &Ledger,
    ) -> anyhow::Result<()> {
        let found =
            reports.iter().flat_map(differences).find(|(difference, _)| difference.has_id(id));
        let (difference, by) = found.with_context(|| {
            format!(
                "no difference has the id {}; only refunds and payouts are compared, and an older one needs --month or --since",
                quoted(id)
            )
        })?;
        if let Some(person) = by {
            say!("{person} has acknowledged that already.");
            return Ok(());
        }
        let note = self.note.as_deref().map(|note| clipped(note, MAX_NOTE_CHARS));
        ledger.acknowledge(difference.clone(), operator(), note).await?;
        say!("Acknowledged a payment that {difference}.");
        Ok(())
    }
}

/// Each difference, and who has acknowledged it.
fn differences<'a>((_, found): &'a Report) -> Vec<(&'a Difference, Option<&'a str>)> {
    let Reconciled::Payments { comparison, .. } = found else { return Vec::new() };
    let open = comparison.differences.iter().map(|difference| (difference, None));
    let meant = comparison.acknowledged.iter();
    open.chain(meant.map(|Acknowledged { difference, by }| (difference, Some(by.as_str()))))
        .collect()
}

fn as_json((settings, found): &Report) -> Value {
    match found {
        Reconciled::Cards { missed } => json!({"upstream": settings.name, "missed": missed}),
        Reconciled::Payments { complete_until, comparison } => {
            json!({"upstream": settings.name, "complete_until": complete_until, "comparison": comparison})
        }
    }
}

fn print_csv(reports: &[Report]) -> anyhow::Result<()> {
    say!("{}", csv::text_row(COLUMNS)?);
    for report in reports {
        for (Difference { kind, at, intent, provider_id, target, ours, theirs }, by) in
            differences(report)
        {
            let cells = [
                Some(report.0.name.clone()),
                Some(format!("{at:.0}")),
                Some(kind.to_string()),
                intent.as_ref().map(ToString::to_string),
                provider_id.clone(),
                target.clone(),
                theirs.or(*ours).map(|amount| amount.currency().to_string()),
                ours.map(Money::decimal),
                theirs.map(Money::decimal),
                by.map(str::to_owned),
            ];
            say!(
                "{}",
                csv::text_row(cells.iter().map(|cell| cell.as_deref().unwrap_or_default()))?
            );
        }
    }
    Ok(())
}

fn print(report: &Report, span: Span, zone: &Zone) -> anyhow::Result<()> {
    let UpstreamSettings { name, account, .. } = report.0;
    let (complete_until, comparison) = match &report.1 {
        Reconciled::Payments { complete_until, comparison } => (complete_until, comparison),
        Reconciled::Cards { missed } => {
            say!("{name}: card transactions that had been missed, and are now booked: {missed}");
            return Ok(());
        }
    };
    let [since, until, reach] = [span.since, span.until, *complete_until].map(|at| zone.show(at));
    say!(
        "{name} ({}), from {since} until {until}.\nIts records reach {reach}.\n",
        account.environment
    );
    let mut table = Table::new(&[Whole("TIME"), Text("DIFFERENCE"), Text("ACKNOWLEDGED BY")]);
    for (difference, by) in differences(report) {
        table.row([
            zone.show(difference.at),
            difference.to_string(),
            by.unwrap_or_default().to_owned(),
        ]);
    }
    table.print()?;
    let Comparison { matched, too_recent, unsettled, differences, acknowledged } = comparison;
    say!(
        "{matched} match, {} differ, {too_recent} are too recent to check, {unsettled} are unsettled, {} are acknowledged.",
        differences.len(),
        acknowledged.len()
    );
    Ok(())
}
