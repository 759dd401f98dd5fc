//! How far an index reaches, and which stretch of time it reads next. It has no gap: it holds all
//! that the provider lists from `since` until `until`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::values::{calendar::Span, parse::Period};

/// No provider refunds a payment that is older.
pub const REACH: Period = Period::hours(180 * 24);
const LONGEST_STEP: Period = Period::hours(30 * 24);
/// New rows are read from this much before the last, in case the provider has listed one late.
const OVERLAP: Period = Period::hours(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// Names the credentials and the audit key. Under others, the index is read again.
    pub made_with: String,
    pub since: Timestamp,
    pub until: Timestamp,
    /// The first pass ends once `since` is back here.
    pub goal: Timestamp,
    /// When the provider was last asked for new rows.
    pub checked_at: Timestamp,
    /// The length of a window. It shrinks while the provider finds them too large.
    step_seconds: u64,
}

impl Progress {
    /// The provider takes only whole seconds.
    pub fn start(made_with: String, now: Timestamp) -> Self {
        let now = whole_second(now);
        let step_seconds = LONGEST_STEP.0.as_secs();
        Self {
            made_with,
            since: now,
            until: now,
            goal: REACH.before(now),
            checked_at: now,
            step_seconds,
        }
    }

    pub fn has_reached_back(&self) -> bool {
        self.since <= self.goal
    }

    pub fn days_left(&self) -> i64 {
        (self.since.duration_since(self.goal).as_hours() + 23) / 24
    }

    /// The next window of the first pass, which goes from the newest rows to the oldest.
    pub fn older(&self) -> Span {
        Span { since: self.step().before(self.since).max(self.goal), until: self.since }
    }

    /// The next window of new rows. It reaches past `until`, however short a step has become.
    pub fn newer(&self, now: Timestamp) -> Span {
        let overlap = OVERLAP.min(Period::seconds(self.step_seconds / 2));
        let since = overlap.before(self.until.min(whole_second(now)));
        Span { since, until: self.step().after(since).min(whole_second(now)) }
    }

    /// Takes in a window whose every page has been stored. The provider's records ended at `listed_until`.
    pub fn advance(&mut self, window: Span, listed_until: Timestamp, now: Timestamp) {
        let reached = listed_until.clamp(window.since, window.until);
        if window.until == self.since && window.since < self.since {
            self.since = window.since;
            if reached < window.until {
                self.until = reached;
            }
        } else {
            self.until = self.until.max(reached);
            self.checked_at = now;
        }
        let longer = self.step_seconds + self.step_seconds.div_ceil(4);
        self.step_seconds = longer.min(LONGEST_STEP.0.as_secs());
    }

    /// Returns false if the window cannot be made shorter.
    pub fn shorten(&mut self, too_large: Span) -> bool {
        let seconds = too_large.until.duration_since(too_large.since).as_secs().unsigned_abs();
        self.step_seconds = (seconds / 2).max(1);
        seconds > 1
    }

    fn step(&self) -> Period {
        Period::seconds(self.step_seconds)
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{prelude::*, test_runner::Config};

    use super::*;

    const START: i64 = 1_800_000_000;

    proptest! {
        #![proptest_config(Config { cases: 200, ..crate::domain::testing::seeded() })]

        /// The provider lists at most three rows in a window, and lags by another time at each turn.
        #[test]
        fn whatever_the_index_says_that_it_covers_it_has_read(
            ages in prop::collection::btree_set(prop_oneof![-20_000..20_000_i64, 0..15_000_000_i64], 0..40),
            turns in prop::collection::vec((any::<bool>(), 0..30_000_i64, 0..600_i64), 200),
        ) {
            let time = |second| Timestamp::from_second(second).unwrap();
            let rows = Vec::from_iter(ages.iter().map(|age| time(START - age)));
            let mut progress = Progress::start(String::new(), time(START));
            let mut read = BTreeSet::new();
            let (mut now, mut listed_until) = (START, 0);
            for (is_for_new_rows, lag, tick) in turns {
                now += tick;
                listed_until = listed_until.max(now - lag);
                let has_begun = progress.since < time(START);
                let window = match (is_for_new_rows && has_begun) || progress.has_reached_back() {
                    true => progress.newer(time(now)),
                    false => progress.older(),
                };
                let is_listed = |at: &&Timestamp| (window.since..=window.until.min(time(listed_until))).contains(at);
                let listed = Vec::from_iter(rows.iter().filter(is_listed).copied());
                if listed.len() > 3 {
                    prop_assert!(progress.shorten(window));
                    continue;
                }
                read.extend(listed);
                progress.advance(window, time(listed_until), time(now));
                let mut covered = rows.iter().filter(|at| progress.since < **at && **at < progress.until);
                prop_assert!(covered.all(|at| read.contains(at)));
            }
        }
    }
}
