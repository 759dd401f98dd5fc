//! Shows the overview page: money, budgets, cards, decisions, health and the audit chain.

use std::collections::BTreeMap;

use askama::Template;
use jiff::Timestamp;

use super::{
    Shared, User,
    chart::{Chart, charts},
    page::{Frame, Shown, render},
};
use crate::domain::{Books, Checkpoint, Head, Intent, Money, Zone, books::Table, visible};
use crate::inbound::age::{age, span};
use crate::ledger::overview::{BudgetUse, CHARTED_DAYS, Overview, RECENT};

const MAX_CALLS_SUMMED: i64 = 10_000;

#[derive(Template)]
#[template(path = "overview.html")]
struct Page {
    frame: Frame,
    oldest_hold: Option<String>,
    /// These are the number of decisions, the median wait and the longest wait.
    waits: Option<(usize, String, String)>,
    /// This is `None` on a day with more calls than can be summed at each visit.
    today: Option<Books>,
    charts: Vec<Chart>,
    budgets: Vec<Meter>,
    cards: Vec<CardSums>,
    agents: Vec<String>,
    /// These are the named approvers, and until when each is away.
    approvers: Vec<(String, Option<String>)>,
    /// This is `None` for someone who is not one of them.
    is_away: Option<bool>,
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
    left: String,
    /// When more is freed.
    frees: String,
    percent: i64,
}

struct CardSums {
    environment: String,
    cards: usize,
    /// These are the amounts on unused cards, held, captured and returned.
    sums: [String; 4],
}

pub async fn show(console: Shared, user: User) -> Shown {
    let queries = &console.queries;
    let frame = console.frame(&user, "Overview", "/console/overview".to_owned());
    let (frame, overview, head, signed) =
        tokio::try_join!(frame, queries.overview(), queries.head(), queries.last_checkpoint())?;
    let Overview { days, budgets, cards, waits } = overview;
    let (zone, now) = (frame.zone.clone(), Timestamp::now());
    let (date, day) = (zone.clock(now).date(), zone.day_number(now));
    let calls: i64 = days.iter().filter(|it| it.day == day).map(|it| it.calls).sum();
    let today = match calls {
        ..=MAX_CALLS_SUMMED => Some(queries.books(zone.days(date, date), None, |_| {}).await?),
        _ => None,
    };
    let (policy, away) = (queries.policy(), queries.those_away().await?);
    let away_until =
        |name: &str| away.iter().find(|it| it.name == name)?.away_until.map(|at| zone.show(at));
    let own = user.decider().ok().map(|actor| policy.person(&actor)).filter(|it| it.verified);
    render(&Page {
        approvers: policy
            .approvers
            .iter()
            .map(|it| (it.name.clone(), away_until(&it.name)))
            .collect(),
        is_away: own.map(|person| away_until(&person.name).is_some()),
        today,
        oldest_hold: frame.backlog.oldest_hold.map(age),
        waits: waits.last().map(|slowest| {
            let median = waits[(waits.len() - 1) / 2].midpoint(waits[waits.len() / 2]);
            (waits.len(), span(median / 1000), span(slowest / 1000))
        }),
        charts: charts(&days, day),
        budgets: budgets.iter().map(|it| meter(it, &zone)).collect(),
        cards: card_sums(&cards),
        agents: queries.agent_names().await?,
        head,
        signed: signed.map(|checkpoint| (checkpoint.clone(), age(checkpoint.at))),
        days: CHARTED_DAYS,
        recent: RECENT,
        frame,
    })
}

fn meter(
    BudgetUse { budget, scope, currency, holder, usage, frees_at }: &BudgetUse,
    zone: &Zone,
) -> Meter {
    let currency = *currency;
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
        Some(budget.scope().to_string()),
        holder.as_deref().map(|holder| format!("fullest: {}", visible(holder))),
        scope.as_ref().map(|scope| scope.account.environment.to_string()),
    ];
    let percent = budget.measure(*usage).saturating_mul(100).checked_div(whole.unwrap_or(0));
    let left =
        whole.map(|whole| (whole - budget.measure(*usage)).max(0)).map(|left| match currency {
            Some(currency) => format!("{} left", Money::at_least_zero(left, currency)),
            None => format!("{left} left"),
        });
    let frees = frees_at.map(|at| format!(", and more from {}", zone.show(at))).unwrap_or_default();
    let unit = currency.map(|it| format!("{it} ")).unwrap_or_default();
    Meter {
        scope: format!("{unit}{}", budget.span()),
        left: left.unwrap_or("All of it is left".to_owned()),
        frees,
        terms: notes.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        percent: percent.unwrap_or(0),
        used,
        limit,
    }
}

fn card_sums(intents: &[Intent]) -> Vec<CardSums> {
    let mut groups = BTreeMap::new();
    for intent in intents {
        let Some(card) = &intent.card else { continue };
        let (currency, totals) = (card.cap.currency(), card.totals());
        let group = (intent.request.account.environment, currency.code());
        let (_, count, sums) = groups.entry(group).or_insert((currency, 0, [0_i64; 4]));
        let unused = if card.is_reserving() { card.cap.minor() } else { 0 };
        let parts = [unused, totals.held, totals.captured, totals.returned];
        *count += 1;
        *sums = std::array::from_fn(|index| sums[index].saturating_add(parts[index]));
    }
    let rows = groups.into_iter().map(|((environment, _), (currency, cards, sums))| CardSums {
        environment: environment.to_string(),
        cards,
        sums: sums.map(|minor| Money::at_least_zero(minor, currency).to_string()),
    });
    rows.collect()
}
