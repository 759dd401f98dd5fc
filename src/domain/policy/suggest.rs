//! Fits a band and budgets to a shop's past refunds, and says what each choice would have done.

use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::values::{
    money::Money,
    parse::{Period, keywords},
};

pub const FEWEST_REFUNDS: usize = 30;
pub const FEWEST_DAYS: i64 = 7;
const DAY: Period = Period::hours(24);

keywords! {
    pub enum Stance {
        Cautious = "cautious",
        Balanced = "balanced",
        Trusting = "trusting",
    }
}

#[derive(Debug, Serialize)]
pub struct Choice {
    pub stance: Stance,
    pub allow_up_to: Money,
    /// The budget for what nobody approves, and so the most that a hijacked agent takes in a day.
    pub unattended_a_day: Money,
    pub percent_unattended: usize,
    pub holds: usize,
}

#[derive(Debug, Serialize)]
pub struct Suggestion {
    pub refunds: usize,
    pub days: i64,
    pub refuse_above: Money,
    pub most_a_day: Money,
    pub choices: Vec<Choice>,
}

/// Makes a suggestion for each currency that has enough history, and names the others.
pub fn suggest(mut past: Vec<(Timestamp, Money)>) -> (Vec<Suggestion>, Vec<String>) {
    past.sort_by_key(|(at, _)| *at);
    let mut currencies = BTreeMap::<_, Vec<_>>::new();
    past.iter().for_each(|it| currencies.entry(it.1.currency().code()).or_default().push(*it));
    let (mut suggestions, mut too_few) = (Vec::new(), Vec::new());
    for (currency, refunds) in currencies {
        let days = refunds[refunds.len() - 1].0.duration_since(refunds[0].0).as_hours() / 24 + 1;
        if refunds.len() < FEWEST_REFUNDS || days < FEWEST_DAYS {
            too_few.push(format!("{currency} (refunds: {}, days: {days})", refunds.len()));
        } else {
            suggestions.push(fit(&refunds, days));
        }
    }
    (suggestions, too_few)
}

fn fit(refunds: &[(Timestamp, Money)], days: i64) -> Suggestion {
    let money = |minor| Money::at_least_zero(round_up(minor), refunds[0].1.currency());
    let amounts = Vec::from_iter(refunds.iter().map(|(_, it)| it.minor()));
    let choice = |(stance, percent)| {
        let allow_up_to = money(percentile(amounts.clone(), percent));
        let unattended_a_day =
            money(percentile(day_totals(refunds, allow_up_to.minor(), i64::MAX), 95));
        let passed = day_totals(refunds, allow_up_to.minor(), unattended_a_day.minor()).len();
        let (percent_unattended, holds) = (passed * 100 / refunds.len(), refunds.len() - passed);
        Choice { stance, allow_up_to, unattended_a_day, percent_unattended, holds }
    };
    Suggestion {
        refunds: refunds.len(),
        days,
        refuse_above: money(percentile(amounts.clone(), 100).saturating_mul(2)),
        most_a_day: money(
            percentile(day_totals(refunds, i64::MAX, i64::MAX), 100).saturating_mul(2),
        ),
        choices: [(Stance::Cautious, 50), (Stance::Balanced, 75), (Stance::Trusting, 90)]
            .map(choice)
            .into(),
    }
}

/// For each refund that passes this band and this budget, what has passed in the day up to it.
fn day_totals(refunds: &[(Timestamp, Money)], band: i64, budget: i64) -> Vec<i64> {
    let (mut window, mut total, mut totals) = (VecDeque::new(), 0_i64, Vec::new());
    for (at, amount) in refunds.iter().map(|(at, it)| (*at, it.minor())) {
        while let Some((_, old)) = window.pop_front_if(|(then, _)| *then <= DAY.before(at)) {
            total -= old;
        }
        if amount <= band && amount <= budget - total {
            total += amount;
            window.push_back((at, amount));
            totals.push(total);
        }
    }
    totals
}

fn percentile(mut values: Vec<i64>, percent: usize) -> i64 {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) * percent / 100).copied().unwrap_or(0)
}

/// The first round figure at or above this one.
fn round_up(minor: i64) -> i64 {
    let steps = [10, 12, 15, 20, 25, 30, 40, 50, 60, 75];
    (0..11)
        .flat_map(|power| steps.map(|it| it * 10_i64.pow(power)))
        .find(|it| *it >= minor)
        .unwrap_or(minor)
}
