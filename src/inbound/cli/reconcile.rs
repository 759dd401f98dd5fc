//! `reconcile` compares the ledger's payments with each provider's records.

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::json;

use super::{
    Context,
    arguments::moment,
    terminal::{json_line, say},
};
use crate::domain::books::reconcile::{Comparison, Difference, Kind};
use crate::gate::{Reconciled, reconcile};
use crate::outbound::plans::Plan;

#[derive(clap::Args)]
pub struct Reconcile {
    /// From when: 2026-12-01, 2026-12-01T09:00Z, or 30d for so long ago
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = moment)]
    since: Timestamp,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Reconcile {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let (mut reports, mut differences, mut faults) = (Vec::new(), 0, Vec::new());
        let plans = Plan::all(&config, &context.toolchain, &ledger)?;
        for (settings, provider) in plans.iter().filter_map(Plan::provider) {
            let name = &settings.name;
            match reconcile(&ledger, settings, provider, self.since).await {
                Ok(None) => {}
                Ok(Some(Reconciled::Cards { missed })) => {
                    differences += missed;
                    reports.push(json!({"upstream": name, "missed": missed}));
                    if !self.json {
                        say!(
                            "{name}: card transactions that had been missed, and are now booked: {missed}"
                        );
                    }
                }
                Ok(Some(Reconciled::Payments { complete_until: until, comparison })) => {
                    differences += comparison.differences.len();
                    if !self.json {
                        let (environment, since) = (settings.account.environment, self.since);
                        say!(
                            "{name} ({environment}), from {since:.0}. Its records reach {until:.0}."
                        );
                        print(&comparison)?;
                    }
                    reports.push(json!({"upstream": name, "complete_until": until, "comparison": comparison}));
                }
                Err(error) => {
                    faults.push(format!("cannot get upstream {name}'s records: {error:#}"))
                }
            }
        }
        ensure!(
            !reports.is_empty() || !faults.is_empty(),
            "no upstream has a provider whose records the gateway can read"
        );
        if self.json {
            say!("{}", json_line(&reports));
        }
        ensure!(faults.is_empty(), "{}", faults.join("\nerror: "));
        ensure!(differences == 0, "differences found: {differences}");
        Ok(())
    }
}

fn print(comparison: &Comparison) -> anyhow::Result<()> {
    let Comparison { matched, too_recent, unsettled, differences } = comparison;
    for Difference { kind, at, intent, provider_id, target, ours, theirs } in differences {
        let what = match kind {
            Kind::Outside => "went round the gateway",
            Kind::Missing => "is not at the provider",
            Kind::AmountDiffers => "has another amount there",
        };
        let details = [
            intent.as_ref().map(ToString::to_string),
            provider_id.as_ref().map(|id| format!("record {id}")),
            target.as_ref().map(|target| format!("on {target}")),
            ours.map(|amount| format!("ours {amount}")),
            theirs.map(|amount| format!("theirs {amount}")),
        ];
        say!("  {at:.0}  {what}: {}", details.into_iter().flatten().collect::<Vec<_>>().join(", "));
    }
    say!(
        "  {matched} match, {} differ, {too_recent} are too recent to check, {unsettled} are unsettled.",
        differences.len()
    );
    Ok(())
}
