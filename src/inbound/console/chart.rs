//! Lays out an SVG chart of money per day by verdict. Horizontal positions are percentages, so
//! that the chart fits any screen and its text keeps its size.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::domain::{Money, Verdict};
use crate::ledger::overview::{CHARTED_DAYS, DAY_SECONDS, Day};

const TOP: i64 = 20;
const FLOOR: i64 = 180;

pub struct Chart {
    pub title: String,
    pub columns: Vec<Column>,
    pub grid: Vec<(i64, String)>,
    /// Each verdict has a label and its sum over all the days.
    pub legend: Vec<(Verdict, &'static str, String)>,
}

pub struct Column {
    pub day: String,
    pub left: i64,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub verdict: Verdict,
    pub top: i64,
    pub height: i64,
    pub amount: String,
    pub calls: i64,
}

/// Makes a chart for each environment and currency, since money is never added across them.
/// Charts of real money come first, and then those with the most calls.
pub fn charts(days: &[Day], today: i64) -> Vec<Chart> {
    let mut groups: BTreeMap<_, Vec<&Day>> = BTreeMap::new();
    for day in days {
        groups.entry((day.environment, day.money.currency().code())).or_default().push(day);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.sort_by_key(|days| {
        std::cmp::Reverse((days[0].environment, days.iter().map(|day| day.calls).sum::<i64>()))
    });
    groups.iter().map(|days| chart(days, today)).collect()
}

fn chart(days: &[&Day], today: i64) -> Chart {
    let currency = days[0].money.currency();
    let money = |minor| Money::at_least_zero(minor, currency);
    let sum = |wanted: &dyn Fn(&Day) -> bool| {
        let amounts = days.iter().filter(|day| wanted(day)).map(|day| day.money.minor());
        amounts.fold(0, i64::saturating_add)
    };
    let scale =
        ceiling(days.iter().map(|day| sum(&|other| other.day == day.day)).max().unwrap_or(0));
    let pixels = |minor: i64| {
        i64::try_from(i128::from(minor) * i128::from(FLOOR - TOP) / i128::from(scale)).unwrap_or(0)
    };
    let column = |index: i64| {
        let (number, mut top) = (today - (CHARTED_DAYS - 1 - index), FLOOR);
        let bar = |verdict: &Verdict| {
            let day = days.iter().find(|day| day.day == number && day.verdict == *verdict);
            let (amount, calls) = day.map_or((money(0), 0), |day| (day.money, day.calls));
            let height = pixels(amount.minor()).max(2 * i64::from(calls > 0));
            top -= height;
            Bar { verdict: *verdict, top, height, amount: amount.decimal(), calls }
        };
        let day = Timestamp::from_second(number * DAY_SECONDS).unwrap_or_default();
        let bars = Verdict::ALL.iter().map(bar).collect();
        Column { day: day.strftime("%-d %b").to_string(), left: 2 + index * 7, bars }
    };
    let words = [
        (Verdict::Allow, "Passed"),
        (Verdict::Ask, "Held for a person"),
        (Verdict::Refuse, "Refused"),
    ];
    let grid_line = |minor| (FLOOR - pixels(minor), money(minor).decimal());
    let total = |verdict| money(sum(&|day| day.verdict == verdict)).to_string();
    Chart {
        title: format!("{currency}, {}", days[0].environment),
        columns: (0..CHARTED_DAYS).map(column).collect(),
        grid: vec![grid_line(scale), grid_line(scale / 2)],
        legend: words.map(|(verdict, words)| (verdict, words, total(verdict))).into(),
    }
}

/// Returns the first round number at or above `peak` whose half is round too.
fn ceiling(peak: i64) -> i64 {
    let mut steps =
        (1..18).flat_map(|power| [1, 2, 3, 4, 6, 8].map(|step| step * 10_i64.pow(power)));
    steps.find(|step| *step >= peak).unwrap_or(i64::MAX)
}
