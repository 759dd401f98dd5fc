//! What budgets' windows hold. Running totals keep the cost the same however full a window is.

use std::{collections::BTreeMap, ops::Range};

use crate::domain::{Budget, BudgetScope, Per, Period, Usage};
use crate::ledger::{
    Result,
    store::{Mode, Param, Row, Tx, Window, params},
};

#[derive(PartialEq)]
pub struct Sum {
    pub scope: String,
    pub calls: i64,
    pub minor: i64,
}

impl Sum {
    pub fn from_row(row: &Row) -> Result<Self> {
        Ok(Self { scope: row.string(0)?, calls: row.int(1)?, minor: row.int(2)? })
    }

    pub fn negated(self) -> Self {
        Self { calls: -self.calls, minor: self.minor.saturating_neg(), ..self }
    }
}

impl Window {
    fn add(&mut self, sum: &Sum) {
        let (calls, minor) = self.totals.entry(sum.scope.clone()).or_default();
        (*calls, *minor) = (*calls + sum.calls, minor.saturating_add(sum.minor));
    }

    fn sums(&self) -> Vec<Sum> {
        self.totals
            .iter()
            .map(|(scope, &(calls, minor))| Sum { scope: scope.clone(), calls, minor })
            .collect()
    }
}

impl Tx<'_> {
    /// Sums that add up to all that a budget's window holds, for one target or customer if it is
    /// kept for each.
    pub fn spending(
        &mut self,
        budget: &Budget,
        subject: Option<&str>,
    ) -> Result<Vec<(BudgetScope, Usage)>> {
        let of_subject = params![subject, budget.window.before(self.now)];
        let sums = match budget.per {
            Per::Gateway | Per::Agent => self.window(budget.window)?,
            Per::Target => {
                self.about(&[subject], |tx| tx.sums("target = ?1 AND counted_at > ?2", of_subject))?
            }
            Per::Customer => self
                .about(&[subject], |tx| tx.sums("customer = ?1 AND counted_at > ?2", of_subject))?,
        };
        let read = |Sum { scope, calls, minor }| {
            Ok((serde_json::from_str(&scope)?, Usage { minor, calls }))
        };
        sums.into_iter().map(read).collect()
    }

    /// Adds to the totals of each window that holds the time `at`.
    pub fn count(&mut self, sum: &Sum, at: Option<i64>) -> Result<()> {
        let Some(at) = at else { return Ok(()) };
        self.forget_moves_past(at);
        self.add_to_windows(sum, i64::MIN..at)
    }

    /// Puts one sum and its time in the place of another.
    pub fn recount(&mut self, old: (Sum, Option<i64>), new: (Sum, Option<i64>)) -> Result<()> {
        match (old, new) {
            // A write that settles stays in nearly every window, so nearly no total changes.
            ((old, Some(was)), (new, Some(at))) if old == new && at <= was => {
                self.forget_moves_past(at);
                self.add_to_windows(&old.negated(), at..was)
            }
            ((old, was), (new, at)) => {
                self.count(&old.negated(), was)?;
                self.count(&new, at)
            }
        }
    }

    /// A window's stored start can lag behind its true one. If a change falls in that gap, the
    /// window must be moved again in this transaction.
    fn forget_moves_past(&mut self, at: i64) {
        let now = self.now.as_millisecond();
        self.known.windows.retain(|length, _| at > now - length);
    }

    /// Sums that add up to what a window of this length holds now.
    pub fn window(&mut self, length: Period) -> Result<Vec<Sum>> {
        let length = self.now.as_millisecond() - length.before(self.now).as_millisecond();
        self.window_of(length)
    }

    /// Reads the windows that were prefetched, before a write outdates their rows.
    pub fn read_prefetched_windows(&mut self) -> Result<()> {
        std::mem::take(&mut self.known.prefetched_windows)
            .into_iter()
            .try_for_each(|length| self.window_of(length).map(drop))
    }

    /// Brings a window's totals up to now. A reader cannot store that, and only adds the difference.
    fn window_of(&mut self, length: i64) -> Result<Vec<Sum>> {
        if let Some(window) = self.known.windows.get(&length) {
            return Ok(window.sums());
        }
        let start = self.now.as_millisecond() - length;
        let kept =
            self.query_int("SELECT start FROM windows WHERE length = ?1", params![length])?;
        let totals =
            self.query("SELECT pool, calls, minor FROM totals WHERE length = ?1", params![length])?;
        let aged = self.sums(
            "counted_at > (SELECT start FROM windows WHERE length = ?1) AND counted_at <= ?2",
            params![length, start],
        )?;
        if self.is_planning() {
            self.known.prefetched_windows.insert(length);
            return Ok(Vec::new());
        }
        // A window that is not kept yet starts after everything, so its totals are empty.
        let mut window = Window { start: kept.unwrap_or(i64::MAX), totals: BTreeMap::new() };
        let change = match window.start <= start {
            true => aged.into_iter().map(Sum::negated).collect(),
            false => {
                self.sums("counted_at > ?1 AND counted_at <= ?2", params![start, window.start])?
            }
        };
        totals.iter().try_for_each(|row| Sum::from_row(row).map(|sum| window.add(&sum)))?;
        change.iter().for_each(|sum| window.add(sum));
        if self.mode == Mode::Read {
            return Ok(window.sums());
        }
        // To save writes, the stored start may lag by a minute while no total changes.
        if !change.is_empty() || !(start - 60_000..=start).contains(&window.start) {
            window.start = start;
            self.execute(
                "INSERT INTO windows VALUES (?1, ?2) ON CONFLICT (length) DO UPDATE SET start = ?2",
                params![length, start],
            )?;
            change
                .iter()
                .try_for_each(|sum| self.add_to_totals(sum, "length = ?4", params![length]))?;
        }
        Ok(self.known.windows.entry(length).or_insert(window).sums())
    }

    /// Adds to each window whose stored start lies in this range.
    fn add_to_windows(&mut self, sum: &Sum, starts: Range<i64>) -> Result<()> {
        self.known
            .windows
            .values_mut()
            .filter(|it| starts.contains(&it.start))
            .for_each(|it| it.add(sum));
        self.add_to_totals(sum, "start >= ?4 AND start < ?5", params![starts.start, starts.end])
    }

    /// Keeps this policy's windows current, so that no call meets a long backlog.
    pub fn move_windows(&mut self) -> Result<()> {
        let mut totalled = self.policy.budgets.iter().filter(|it| it.is_for_all_payees());
        totalled.try_for_each(|budget| self.window(budget.window).map(drop))?;
        // No gateway has moved these for a month. One that wants them sums them again.
        let unused = Period::hours(24 * 30).before(self.now);
        let sql = "DELETE FROM totals
            WHERE length IN (SELECT length FROM windows WHERE start + length < ?1)";
        self.execute(sql, params![unused])?;
        self.execute("DELETE FROM windows WHERE start + length < ?1", params![unused])
    }

    /// Whether a window's running totals are the plain sums of what it holds.
    pub fn totals_add_up(&mut self, length: i64, start: i64) -> Result<bool> {
        let mut difference = Window { start, totals: BTreeMap::new() };
        self.sums("counted_at > ?1", params![start])?.iter().for_each(|sum| difference.add(sum));
        let sql = "SELECT pool, calls, minor FROM totals WHERE length = ?1";
        for row in self.query(sql, params![length])? {
            difference.add(&Sum::from_row(&row)?.negated());
        }
        Ok(difference.totals.values().all(|rest| *rest == (0, 0)))
    }

    fn add_to_totals(&mut self, sum: &Sum, windows: &str, values: &[Param]) -> Result<()> {
        let sql = format!(
            "INSERT INTO totals SELECT length, ?1, ?2, ?3 FROM windows WHERE {windows}
             ON CONFLICT (length, pool)
             DO UPDATE SET calls = totals.calls + ?2, minor = totals.minor + ?3"
        );
        self.execute(&sql, &[params![&sum.scope, sum.calls, sum.minor], values].concat())
    }

    fn sums(&mut self, clause: &str, values: &[Param]) -> Result<Vec<Sum>> {
        let sql = format!(
            "SELECT pool, COUNT(*), CAST(SUM(counted) AS BIGINT) FROM intents WHERE {clause} GROUP BY pool
             UNION ALL
             SELECT pool, 0, CAST(SUM(counted) AS BIGINT) FROM charges WHERE {clause} GROUP BY pool"
        );
        self.query(&sql, values)?.iter().map(Sum::from_row).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::{prelude::*, test_runner::Config};

    use super::*;
    use crate::domain::policy::Policy;
    use crate::ledger::store::{Sqlite, migrate};

    fn total(sums: Vec<Sum>) -> i64 {
        sums.iter().map(|sum| sum.minor).sum()
    }

    /// A move of the clock, and a charge that is booked or rebooked some time ago.
    type Step = (i64, u8, i64, i64, bool);

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let step = (-20..40_i64, 0..6_u8, -10..150_i64, 1..4_i64, any::<bool>());
        prop::collection::vec(step, 1..40)
    }

    fn rebook(tx: &mut Tx, charge: &str, minor: i64, at: i64) -> Result<()> {
        let sql = "DELETE FROM charges WHERE intent = ?1 RETURNING pool, 0, counted, counted_at";
        let (old, new) = (
            tx.query_one(sql, params![charge])?,
            Sum { scope: "pool".to_owned(), calls: 0, minor },
        );
        let sql = "INSERT INTO charges VALUES (?1, NULL, NULL, 'pool', ?2, ?3)";
        tx.execute(sql, params![charge, minor, at])?;
        match old {
            Some(old) => tx.recount((Sum::from_row(&old)?, old.maybe_int(3)), (new, Some(at))),
            None => tx.count(&new, Some(at)),
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 100, ..crate::domain::testing::seeded() })]

        #[test]
        fn running_totals_equal_the_plain_sum(steps in steps()) {
            let (mut store, policy, mut now) = (Sqlite::scratch()?, Policy::default(), 1_000_000_000);
            migrate(&mut store)?;
            for (tick, charge, age, minor, is_reader) in steps {
                now += tick;
                let mode = if is_reader { Mode::Read } else { Mode::Write };
                let mut tx = Tx::new(&mut store, mode, None, &policy).begin(&Timestamp::now, None, &|_| {})?;
                tx.now = Timestamp::from_second(now)?;
                tx.window(Period::seconds(30))?;
                rebook(&mut tx, &charge.to_string(), minor, (now - age) * 1000)?;
                for length in [30, 100].map(Period::seconds) {
                    let plain = tx.sums("counted_at > ?1", params![length.before(tx.now)])?;
                    prop_assert_eq!(total(tx.window(length)?), total(plain));
                }
                tx.commit()?;
            }
        }
    }
}
