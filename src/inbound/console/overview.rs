//! Shows the overview page: money, budgets, cards, decisions, health and the audit chain.

use std::{collections::BTreeMap, sync::Arc};

use askama::Template;
use axum::{Extension, extract::State};
use jiff::Timestamp;

use super::{
    Console,
    chart::{Chart, charts},
    guard::SignedIn,
    page::{Frame, Shown, age, render, span},
};
use crate::domain::{Checkpoint, Head, Intent, Money, visible};
use crate::ledger::overview::{Backlog, BudgetUse, CHARTED_DAYS, Overview, RECENT};

#[derive(Template)]
#[template(path = "overview.html")]
struct Page {
    frame: Frame,
    oldest_hold: Option<String>,
    /// These are the number of decisions, the median wait and the longest wait.
    waits: Option<(usize, String, String)>,
    charts: Vec<Chart>,
    budgets: Vec<Meter>,
    cards: Vec<CardSums>,
    health: Vec<Health>,
    head: Head,
    signed: Option<(Checkpoint, String)>,
    days: i64,
    recent: i64,
}

struct Meter {
    scope: String,
    terms: String,
    used: String,
    limit: String,
    percent: i64,
}

struct CardSums {
    environment: String,
    cards: usize,
    /// These are the amounts on unused cards, held, captured and returned.
    sums: [String; 4],
}

struct Health {
    name: String,
    is_well: bool,
    state: String,
}

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(user): Extension<SignedIn>,
) -> Shown {
    let queries = &console.queries;
    let frame = console.frame(&user, "Overview", "/console/overview".to_owned());
    let (frame, overview, head, signed) =
        tokio::try_join!(frame, queries.overview(), queries.head(), queries.last_checkpoint())?;
    let Overview { days, budgets, cards, waits } = overview;
    render(&Page {
        oldest_hold: frame.backlog.oldest_hold.map(age),
        waits: waits.last().map(|slowest| {
            (
                waits.len(),
                span(waits[(waits.len() - 1) / 2].midpoint(waits[waits.len() / 2]) / 1000),
                span(slowest / 1000),
            )
        }),
        charts: charts(&days, Timestamp::now()),
        budgets: budgets.iter().map(meter).collect(),
        cards: card_sums(&cards),
        health: health(&frame.backlog),
        head,
        signed: signed.map(|checkpoint| (checkpoint.clone(), age(checkpoint.at))),
        days: CHARTED_DAYS,
        recent: RECENT,
        frame,
    })
}

fn meter(BudgetUse { budget, scope, holder, usage }: &BudgetUse) -> Meter {
    let currency = scope.as_ref().and_then(|scope| scope.currency);
    let (used, limit, whole) = match &budget.amount {
        None => (
            usage.calls.to_string(),
            format!("{} calls", budget.calls.unwrap_or(0)),
            budget.calls.map(i64::from),
        ),
        Some(limits) => {
            let limit = currency.and_then(|currency| limits.in_currency(currency));
            let used = currency.and_then(|currency| Money::from_minor(usage.minor, currency));
            (
                used.map_or("Nothing".to_owned(), |used| used.to_string()),
                limit.map_or(limits.to_string(), |it| it.to_string()),
                limit.map(Money::minor),
            )
        }
    };
    let notes = [
        Some(budget.span()),
        holder.as_deref().map(|holder| format!("fullest: {}", visible(holder))),
        scope.as_ref().map(|scope| scope.account.environment.to_string()),
    ];
    Meter {
        scope: budget.scope().to_string(),
        terms: notes.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        percent: budget
            .measure(*usage)
            .saturating_mul(100)
            .checked_div(whole.unwrap_or(0))
            .unwrap_or(0),
        used,
        limit,
    }
}

fn card_sums(intents: &[Intent]) -> Vec<CardSums> {
    let mut groups = BTreeMap::new();
    for (intent, card) in intents.iter().filter_map(|intent| Some((intent, intent.card.as_ref()?)))
    {
        let (currency, totals) = (card.cap.currency(), card.totals());
        let (_, count, sums) = groups
            .entry((intent.request.account.environment, currency.code()))
            .or_insert((currency, 0, [0_i64; 4]));
        let parts = [
            if card.is_reserving() { card.cap.minor() } else { 0 },
            totals.held,
            totals.captured,
            totals.returned,
        ];
        (*count, *sums) =
            (*count + 1, std::array::from_fn(|index| sums[index].saturating_add(parts[index])));
    }
    let rows = groups.into_iter().map(|((environment, _), (currency, cards, sums))| CardSums {
        environment: environment.to_string(),
        cards,
        sums: sums.map(|minor| Money::at_least_zero(minor, currency).to_string()),
    });
    rows.collect()
}

fn health(backlog: &Backlog) -> Vec<Health> {
    let mut upstreams: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for upstream in &backlog.upstreams {
        upstreams
            .entry(format!("{} ({})", upstream.name, upstream.environment))
            .or_default()
            .push(upstream.fault.as_deref());
    }
    let mut rows = Vec::from_iter(upstreams.into_iter().map(|(name, faults)| {
        let (fault, ready) =
            (faults.iter().flatten().next(), faults.iter().filter(|fault| fault.is_none()).count());
        let state = format!("Ready in {ready} of {} gateways", faults.len());
        Health {
            name,
            is_well: fault.is_none(),
            state: fault.map_or(state.clone(), |fault| format!("{state}: {}", visible(fault))),
        }
    }));
    if rows.is_empty() {
        rows.push(Health {
            name: "Gateway".to_owned(),
            is_well: false,
            state: "None is running, so approved calls and notices wait".to_owned(),
        });
    }
    rows.extend(backlog.channels.iter().map(|channel| Health {
        name: format!("{} (channel)", channel.name),
        is_well: channel.last_error.is_none(),
        state: match (&channel.last_error, channel.queued) {
            (Some(error), queued) => format!("{queued} waiting to be sent: {error}"),
            (None, 0) => "Every notice is delivered".to_owned(),
            (None, queued) => format!("Sending {queued}"),
        },
    }));
    rows
}
