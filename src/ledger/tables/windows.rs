//! What budgets' windows hold. For each length of window, `totals` sums all that was counted after
//! the window's stored start, so a call costs the same however full the window is.

use std::{collections::BTreeMap, ops::Range};

use jiff::Timestamp;

use crate::domain::{
    BudgetScope, Intent, Period, Usage,
    decide::need::{Payees, Window},
};
use crate::ledger::store::{Query, Result, Row, Tx, params};

/// Totals that no gateway has moved for this long are dropped. One that wants them sums them again.
const UNUSED_AFTER: Period = Period::hours(24 * 30);
/// A window that is not kept yet starts after everything, so its totals are empty.
const STORED_START: &str =
    "COALESCE((SELECT start FROM windows WHERE length = ?1), 9223372036854775807)";

/// What one intent or one charge counts for.
pub struct Sum {
    /// Its `BudgetScope`, as JSON.
    pub pool: String,
    pub calls: i64,
    pub minor: i64,
    /// It counts from this time, if it counts at all.
    pub at: Option<i64>,
}

impl Sum {
    pub fn of(intent: &Intent) -> Result<Self> {
        let pool = serde_json::to_string(&BudgetScope::of(intent))?;
        Ok(Self { pool, calls: 1, minor: intent.counted_minor(), at: intent.counted_at() })
    }
}

/// Sums that add up to all that a window holds at the time `now`.
pub fn spending(window: &Window, now: Timestamp) -> Query<Vec<(BudgetScope, Usage)>> {
    let start = window.length.before(now);
    let read = |row: &Row| Ok((row.json(0)?, Usage { calls: row.int(1)?, minor: row.int(2)? }));
    let of_one = |column: &str, payee: &str| {
        let sql = sums("", &format!("{column} = ?1 AND counted_at > ?2"));
        Query::each(&sql, params![payee, start], read)
    };
    match &window.payee {
        Payees::Target(target) => of_one("target", target),
        Payees::Customer(customer) => of_one("customer", customer),
        Payees::All => {
            let totals = "SELECT pool, calls, minor FROM totals WHERE length = ?1";
            let sql = format!("{totals} UNION ALL {}", change_of_start());
            Query::each(&sql, params![millis(window.length), start], read)
        }
    }
}

/// What a window's totals gain and lose if its start moves to `?2`. The clock may have gone back.
fn change_of_start() -> String {
    let lost = sums("-", &format!("counted_at > {STORED_START} AND counted_at <= ?2"));
    let gained = sums("", &format!("counted_at > ?2 AND counted_at <= {STORED_START}"));
    format!("{lost} UNION ALL {gained}")
}

fn sums(sign: &str, clause: &str) -> String {
    let minor = format!("{sign}CAST(SUM(counted) AS BIGINT)");
    format!(
        "SELECT pool, {sign}COUNT(*) AS calls, {minor} AS minor FROM intents WHERE {clause} GROUP BY pool
         UNION ALL SELECT pool, 0, {minor} FROM charges WHERE {clause} GROUP BY pool"
    )
}

fn millis(length: Period) -> i64 {
    i64::try_from(length.0.as_millis()).unwrap_or(i64::MAX)
}

/// Moves the stored start of each of the policy's windows up to now, so that no call has to sum a
/// long backlog.
pub fn move_all(tx: &mut Tx) -> Result<()> {
    for budget in tx.policy.budgets.iter().filter(|budget| budget.is_for_all_payees()) {
        move_up(tx, budget.window)?;
    }
    let unused = UNUSED_AFTER.before(tx.now);
    let sql =
        "DELETE FROM totals WHERE length IN (SELECT length FROM windows WHERE start + length < ?1)";
    tx.execute(sql, params![unused])?;
    tx.execute("DELETE FROM windows WHERE start + length < ?1", params![unused])
}

fn move_up(tx: &mut Tx, length: Period) -> Result<()> {
    let values = params![millis(length), length.before(tx.now)];
    // SQLite needs the `WHERE` to tell the `ON` of the conflict from that of a join.
    let sql = format!(
        "INSERT INTO totals (length, pool, calls, minor)
         SELECT ?1, pool, SUM(calls), SUM(minor) FROM ({}) AS moved WHERE true GROUP BY pool
         ON CONFLICT (length, pool)
         DO UPDATE SET calls = totals.calls + excluded.calls, minor = totals.minor + excluded.minor",
        change_of_start()
    );
    tx.execute(&sql, values)?;
    let sql = "INSERT INTO windows (length, start) VALUES (?1, ?2)
        ON CONFLICT (length) DO UPDATE SET start = ?2";
    tx.execute(sql, values)
}

/// Puts one sum in the place of another, in the totals of each window that holds them.
pub fn recount(tx: &mut Tx, old: Option<Sum>, new: Option<Sum>) -> Result<()> {
    let counted = |sum: Option<Sum>| sum.and_then(|sum| Some((sum.at?, sum)));
    let (old, new) = (counted(old), counted(new));
    // A write that settles stays in nearly every window, so nearly no total changes.
    if let (Some((was, old)), Some((at, new))) = (&old, &new)
        && (&old.pool, old.calls, old.minor) == (&new.pool, new.calls, new.minor)
        && at <= was
    {
        return add(tx, old, -1, *at..*was);
    }
    if let Some((was, old)) = old {
        add(tx, &old, -1, i64::MIN..was)?;
    }
    new.map_or(Ok(()), |(at, new)| add(tx, &new, 1, i64::MIN..at))
}

/// Adds to each window whose stored start lies in this range.
fn add(tx: &mut Tx, sum: &Sum, sign: i64, starts: Range<i64>) -> Result<()> {
    let sql = "INSERT INTO totals (length, pool, calls, minor)
        SELECT length, ?1, ?2, ?3 FROM windows WHERE start >= ?4 AND start < ?5
        ON CONFLICT (length, pool) DO UPDATE SET calls = totals.calls + ?2, minor = totals.minor + ?3";
    let minor = sum.minor.saturating_mul(sign);
    tx.execute(sql, params![&sum.pool, sum.calls * sign, minor, starts.start, starts.end])
}

/// Whether every window's totals are the plain sums of what it holds.
pub fn totals_add_up(tx: &mut Tx) -> Result<bool> {
    let sql = format!(
        "SELECT pool, calls, minor FROM totals WHERE length = ?1 UNION ALL {}",
        sums("-", "counted_at > ?2")
    );
    for window in tx.query("SELECT length, start FROM windows", &[])? {
        let mut rest = BTreeMap::<String, (i64, i64)>::new();
        for row in tx.query(&sql, params![window.int(0)?, window.int(1)?])? {
            let (calls, minor) = rest.entry(row.string(0)?).or_default();
            *calls = calls.saturating_add(row.int(1)?);
            *minor = minor.saturating_add(row.int(2)?);
        }
        if rest.values().any(|rest| *rest != (0, 0)) {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use proptest::{prelude::*, test_runner::Config};

    use super::*;
    use crate::domain::{
        Policy, Status,
        payment::intent::tests::{intent, refund},
    };
    use crate::ledger::store::{Mode, Sqlite, migrate};

    /// A move of the clock, a charge that is booked or rebooked some time ago, and whether the
    /// short window is then moved.
    type Step = (i64, u8, i64, i64, bool);

    fn steps() -> impl Strategy<Value = Vec<Step>> {
        let step = (-20..40_i64, 0..6_u8, -10..150_i64, 1..4_i64, any::<bool>());
        prop::collection::vec(step, 1..40)
    }

    proptest! {
        #![proptest_config(Config { cases: 100, ..crate::domain::testing::seeded() })]

        #[test]
        fn running_totals_equal_the_plain_sum(steps in steps()) {
            let (mut store, policy) = (Sqlite::scratch()?, Policy::default());
            migrate(&mut store)?;
            let pool = Sum::of(&intent(1, refund("a", None), Status::Confirmed, 0))?.pool;
            let sum = |(minor, at)| Sum { pool: pool.clone(), calls: 0, minor, at: Some(at) };
            let mut charges = HashMap::new();
            let mut second = 1_000_000_000;
            for (tick, charge, age, minor, moves) in steps {
                second += tick;
                let now = Timestamp::from_second(second)?;
                let mut tx = Tx::new(&mut store, Mode::Write, None, &policy, now);
                let (name, at) = (charge.to_string(), (second - age) * 1000);
                tx.execute("DELETE FROM charges WHERE intent = ?1", params![&name])?;
                let sql = "INSERT INTO charges (intent, pool, counted, counted_at) VALUES (?1, ?2, ?3, ?4)";
                tx.execute(sql, params![&name, &pool, minor, at])?;
                recount(&mut tx, charges.insert(charge, (minor, at)).map(sum), Some(sum((minor, at))))?;
                if moves {
                    move_up(&mut tx, Period::seconds(30))?;
                }
                for length in [30, 100].map(Period::seconds) {
                    let start = length.before(now).as_millisecond();
                    let held = charges.values().filter(|(_, at)| *at > start);
                    let found = tx.get(spending(&Window { length, payee: Payees::All }, now))?;
                    prop_assert_eq!(
                        found.iter().map(|(_, usage)| usage.minor).sum::<i64>(),
                        held.map(|(minor, _)| minor).sum::<i64>()
                    );
                }
                prop_assert!(totals_add_up(&mut tx)?);
            }
        }
    }
}
