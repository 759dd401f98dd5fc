//! The money that was asked for on each day, by the verdict on its arrival.

use crate::domain::{Account, Money, Verdict};
use crate::ledger::store::{Result, Tx, params};

pub fn add(tx: &mut Tx, account: &Account, amount: Money, verdict: Verdict) -> Result<()> {
    // Refused amounts have no limit, so the sum stops short of overflowing.
    let sql = "INSERT INTO daily (day, environment, currency, verdict, calls, minor)
        VALUES (?1, ?2, ?3, ?4, 1, ?5)
        ON CONFLICT (day, environment, currency, verdict)
        DO UPDATE SET calls = daily.calls + 1, minor = daily.minor + ?5
        WHERE daily.minor < 100000000000000000";
    let day = tx.policy.time_zone.day_number(tx.now);
    let environment = account.environment.as_str();
    let currency = amount.currency().code();
    tx.execute(sql, params![day, environment, currency, verdict.as_str(), amount.minor()])
}
