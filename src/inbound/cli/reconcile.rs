//! `reconcile` compares the ledger's refunds with each provider's records.

use anyhow::{Context as _, ensure};
use jiff::Timestamp;
use serde_json::json;

use super::{
    Context,
    arguments::moment,
    terminal::{json_line, say},
};
use crate::domain::{
    Draft, Event, Intent, Lookup, Period,
    reconcile::{Booked, Comparison, Difference, Kind, compare},
};
use crate::gate::UpstreamSettings;
use crate::ledger::Ledger;
use crate::outbound::providers::Plan;

/// Records are fetched from this much earlier, because a refund can be resent after its claim.
const MARGIN: Period = Period::hours(2);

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
        let (from, mut reports, mut differences) = (MARGIN.before(self.since), Vec::new(), 0);
        let plans = Plan::all(&config, &context.toolchain, &ledger)?;
        for (settings, provider) in plans.iter().filter_map(Plan::provider) {
            let name = &settings.name;
            let unreadable = || format!("cannot get upstream {name}'s records");
            if let Some(missed) = provider.catch_up(from).await.with_context(unreadable)? {
                differences += missed;
                reports.push(json!({"upstream": name, "missed": missed}));
                if !self.json {
                    say!(
                        "{name}: card transactions that had been missed, and are now booked: {missed}"
                    );
                }
            }
            // Read the provider first, so that every refund of ours that it lists is in the ledger.
            let statement = provider.statement(from, Timestamp::now()).await;
            let Some(statement) = statement.with_context(unreadable)? else { continue };
            let until = statement.complete_until;
            let comparison = compare(booked(&ledger, settings, from).await?, statement, self.since);
            let draft = Draft::default()
                .with("upstream", name)
                .with("since", self.since)
                .with("complete_until", until);
            ledger.record(Event::Reconciled, draft.with("comparison", &comparison)).await?;
            differences += comparison.differences.len();
            if !self.json {
                let (environment, since) = (settings.account.environment, self.since);
                say!("{name} ({environment}), from {since:.0}. Its records reach {until:.0}.");
                print(&comparison)?;
            }
            reports
                .push(json!({"upstream": name, "complete_until": until, "comparison": comparison}));
        }
        ensure!(
            !reports.is_empty(),
            "no upstream has a provider whose records the gateway can read"
        );
        if self.json {
            say!("{}", json_line(&reports));
        }
        ensure!(differences == 0, "differences found: {differences}");
        Ok(())
    }
}

async fn booked(
    ledger: &Ledger,
    settings: &UpstreamSettings,
    from: Timestamp,
) -> anyhow::Result<Vec<Booked>> {
    let is_refund =
        |intent: &&Intent| settings.profile.lookup(&intent.request.call) == Some(Lookup::Capture);
    let (mut booked, mut after) = (Vec::new(), None);
    loop {
        let (page, next) =
            ledger.queries.counted_since(&settings.name, &settings.account, from, after).await?;
        if next.is_none() {
            return Ok(booked);
        }
        after = next;
        booked.extend(page.iter().filter(is_refund).filter_map(Booked::of));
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
            provider_id.as_ref().map(|id| format!("refund {id}")),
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
