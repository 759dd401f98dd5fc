//! The one model of health: each part has a state, a cause, a fix and a time.

pub mod overall;

use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{
    payment::{intent::Status, intent_id::IntentId},
    policy::{Halt, Limits, Trip},
    values::{
        parse::{Period, keywords},
        problem::Problem,
        text::sentence,
    },
};

/// A fault is announced once it has lasted this long, so that a blip wakes nobody.
const ANNOUNCED_AFTER: Period = Period::seconds(10);

keywords! {
    pub enum PartKind {
        Gateway = "gateway",
        Ledger = "ledger",
        Configuration = "configuration",
        Upstream = "upstream",
        /// The provider's own API, behind an upstream.
        Provider = "provider",
        /// The index of the payments at a provider.
        Index = "index",
        /// The connection over which a chat service brings decisions.
        Socket = "socket",
        Outbox = "outbox",
        Halt = "halt",
        Breaker = "breaker",
    }
}

keywords! {
    /// From the best to the worst.
    pub enum State {
        Ok = "ok",
        Starting = "starting",
        Warning = "warning",
        Halted = "halted",
        Down = "down",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub kind: PartKind,
    /// The upstream, channel or agent, for the kinds that have several.
    pub name: String,
    pub state: State,
    pub cause: String,
    pub fix: String,
    pub since: Timestamp,
}

/// An agent's breaker while it is open, summed up from the intents that have tripped it.
#[derive(Clone, Debug)]
pub struct Breaker {
    pub agent: String,
    pub first_at: Timestamp,
    pub latest_at: Timestamp,
    pub latest: IntentId,
    /// `denied` if any of them was denied, and otherwise `refused`.
    pub status: Status,
    /// Whether all of them came from conversations that were each for one customer.
    pub is_for_customers: bool,
}

impl Part {
    pub fn of_breaker(breaker: &Breaker, limits: &Limits) -> Self {
        let Breaker { agent, latest, .. } = breaker;
        let how = match breaker.status {
            Status::Refused => "refused for its amount",
            _ if limits.trips_on(Trip::Denial) => "denied",
            _ => "denied as suspicious",
        };
        let reach =
            if breaker.is_for_customers { ", which holds only that customer's calls" } else { "" };
        let cause = format!("one of its calls was {how}{reach}; the latest to trip it is {latest}");
        let closes_at =
            limits.breaker.map_or(breaker.latest_at, |length| length.after(breaker.latest_at));
        let fix = format!(
            "it closes by itself at {closes_at:.0}, or with `clear-breaker --agent {agent}`"
        );
        Self::new(PartKind::Breaker, agent, State::Warning, breaker.first_at)
            .because(Problem::new(cause, fix))
    }

    pub fn new(kind: PartKind, name: &str, state: State, since: Timestamp) -> Self {
        Self { kind, name: name.to_owned(), state, cause: String::new(), fix: String::new(), since }
    }

    pub fn because(self, Problem { cause, fix }: Problem) -> Self {
        Self { cause, fix, ..self }
    }

    pub fn of_halt(halt: &Halt) -> Self {
        let (state, name) =
            (if halt.is_idle { State::Warning } else { State::Halted }, halt.agent.as_deref());
        let flag = name.map(|name| format!(" --agent {name}")).unwrap_or_default();
        let problem = Problem::new(
            format!("{halt}. {}", halt.effect()),
            format!("lift it with `countersign resume{flag}`"),
        );
        Self::new(PartKind::Halt, name.unwrap_or_default(), state, halt.at).because(problem)
    }

    /// Its kind and name, as in `upstream paypal`.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.name).trim_end().to_owned()
    }

    pub fn is_faulty(&self) -> bool {
        self.state > State::Starting
    }

    /// A halt and an edit that does not load are announced as they happen, and with no gateway
    /// there is nobody to announce anything.
    pub fn is_to_be_announced(&self, now: Timestamp) -> bool {
        let is_lasting = !(self.since..ANNOUNCED_AFTER.after(self.since)).contains(&now);
        let is_told_otherwise =
            matches!(self.kind, PartKind::Halt | PartKind::Configuration | PartKind::Gateway);
        self.is_faulty() && (is_lasting || self.kind == PartKind::Breaker) && !is_told_otherwise
    }

    /// The cause, what it does to calls, and the fix, as sentences. It is empty for a part that is well.
    pub fn explanation(&self) -> String {
        let fix = if self.fix.is_empty() { String::new() } else { sentence(&self.fix) };
        format!("{} {fix}", self.consequence()).trim().to_owned()
    }

    /// The same without the fix, for people who do not run the gateway.
    pub fn consequence(&self) -> String {
        let effect = match self.kind {
            _ if !self.is_faulty() => "",
            PartKind::Gateway => "approved calls and notices wait",
            PartKind::Ledger => "no call is sent",
            PartKind::Upstream => "its calls are not sent, and approved ones wait",
            PartKind::Provider => {
                "calls that need its facts go to a person, and others may fail or end as unknown"
            }
            PartKind::Index => "searches and reports lack what the index does not reach",
            PartKind::Socket => "no approval or halt can arrive from this channel",
            PartKind::Outbox => "held calls wait, and nobody there is told",
            PartKind::Breaker => "this agent's writes go to a person",
            PartKind::Configuration | PartKind::Halt => "",
        };
        let clauses = [&self.cause, effect].into_iter().filter(|it| !it.is_empty());
        Vec::from_iter(clauses.map(sentence)).join(" ")
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = format!(
            "{}: {} since {:.0}. {}",
            self.title(),
            self.state,
            self.since,
            self.explanation()
        );
        f.write_str(line.trim_end())
    }
}

/// Makes one part of what several gateways say about it: the worst state, since its earliest time.
/// The worst parts come first.
pub fn merge(reports: impl IntoIterator<Item = Part>) -> Vec<Part> {
    let mut groups = BTreeMap::<_, Vec<Part>>::new();
    for part in reports {
        groups.entry((part.kind, part.name.clone())).or_default().push(part);
    }
    let worst = |reports: Vec<Part>| {
        let mut part =
            reports.iter().min_by_key(|it| (std::cmp::Reverse(it.state), it.since))?.clone();
        let affected = reports.iter().filter(|it| it.state == part.state).count();
        if part.is_faulty() && affected < reports.len() {
            part.cause = format!("{} (in {affected} of {} gateways)", part.cause, reports.len());
        }
        Some(part)
    };
    let mut parts = Vec::from_iter(groups.into_values().filter_map(worst));
    parts.sort_by_key(|part| std::cmp::Reverse(part.state));
    parts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::payment::intent::tests::{minutes_ago, now};

    #[test]
    fn the_worst_report_wins_and_keeps_its_earliest_time() {
        let part =
            |name, state, minutes| Part::new(PartKind::Upstream, name, state, minutes_ago(minutes));
        let reports = [
            part("a", State::Ok, 9),
            part("b", State::Ok, 9),
            part("b", State::Down, 2),
            part("b", State::Down, 5),
            part("b", State::Starting, 7),
        ];
        let merged =
            Vec::from_iter(merge(reports).into_iter().map(|it| (it.name, it.state, it.since)));
        assert_eq!(
            merged,
            [("b".into(), State::Down, minutes_ago(5)), ("a".into(), State::Ok, minutes_ago(9))]
        );
    }

    #[test]
    fn only_a_lasting_fault_is_announced() {
        let cases = [
            (PartKind::Provider, State::Down, 1, true),
            (PartKind::Provider, State::Down, 0, false),
            (PartKind::Provider, State::Down, -60, true),
            (PartKind::Upstream, State::Starting, 1, false),
            (PartKind::Breaker, State::Warning, 1, true),
            (PartKind::Halt, State::Halted, 1, false),
        ];
        for (kind, state, minutes, expected) in cases {
            let part = Part::new(kind, "", state, minutes_ago(minutes));
            assert_eq!(part.is_to_be_announced(now()), expected, "{part}");
        }
    }
}
