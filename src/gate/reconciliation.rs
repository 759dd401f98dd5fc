//! Holds the ledger against one provider's own records.

use jiff::Timestamp;

use super::{Provider, UpstreamSettings};
use crate::domain::{
    Draft, Event, Intent, Period, Span,
    books::reconcile::{Booked, Comparison, compare},
};
use crate::ledger::Ledger;

/// Records are fetched from this much earlier and later, because a payment can be resent after its claim.
const MARGIN: Period = Period::hours(2);

pub enum Reconciled {
    /// This many card transactions had been missed, and are now booked.
    Cards {
        missed: usize,
    },
    Payments {
        complete_until: Timestamp,
        comparison: Comparison,
    },
}

pub async fn reconcile(
    ledger: &Ledger,
    settings: &UpstreamSettings,
    provider: &dyn Provider,
    span: Span,
) -> anyhow::Result<Option<Reconciled>> {
    let from = MARGIN.before(span.since);
    let until = MARGIN.after(span.until).min(Timestamp::now());
    if let Some(missed) = provider.catch_up(from).await? {
        return Ok(Some(Reconciled::Cards { missed }));
    }
    // Read the provider first, so that every payment of ours that it lists is in the ledger.
    let Some(mut statement) = provider.statement(from, until).await? else {
        return Ok(None);
    };
    let ours = booked(ledger, settings, from).await?;
    let ids = Vec::from_iter(ours.iter().filter_map(|it| it.provider_id.as_deref()));
    provider.add_own_records(&mut statement, &ids).await?;
    let complete_until = statement.complete_until;
    let mut comparison = compare(ours, statement, span);
    comparison.set_aside(&ledger.queries.acknowledgements().await?);
    let draft = Draft::of("upstream", &settings.name)
        .with("since", span.since)
        .with("until", span.until)
        .with("complete_until", complete_until);
    ledger.record(Event::Reconciled, draft.with("comparison", &comparison)).await?;
    Ok(Some(Reconciled::Payments { complete_until, comparison }))
}

/// The refunds or payouts that the ledger counts. One account can have an upstream for each.
async fn booked(
    ledger: &Ledger,
    settings: &UpstreamSettings,
    from: Timestamp,
) -> anyhow::Result<Vec<Booked>> {
    let is_listed = |Intent { request, .. }: &&Intent| {
        request.moves_money && settings.profile.is_on_statement(&request.call)
    };
    let (mut booked, mut after) = (Vec::new(), None);
    loop {
        let (page, next) =
            ledger.queries.counted_since(&settings.name, &settings.account, from, after).await?;
        if next.is_none() {
            return Ok(booked);
        }
        after = next;
        booked.extend(page.iter().filter(is_listed).filter_map(Booked::of));
    }
}
