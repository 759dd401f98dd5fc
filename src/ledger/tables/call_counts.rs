//! Each agent's calls in the last minute, by the second.

use jiff::Timestamp;

use crate::ledger::store::{Query, Result, Tx, params};

/// Counts from further ahead than this were made before the clock was put back.
const MINUTE: i64 = 60;

pub fn this_minute(agent: &str, now: Timestamp) -> Query<i64> {
    let sql = "SELECT CAST(SUM(calls) AS BIGINT) FROM call_counts
        WHERE agent = ?1 AND second BETWEEN ?2 AND ?3";
    let second = now.as_second();
    Query::number(sql, params![agent, second - MINUTE, second + MINUTE])
        .map(Option::unwrap_or_default)
}

pub fn add_one(tx: &mut Tx, agent: &str) -> Result<()> {
    let sql = "INSERT INTO call_counts (agent, second, calls) VALUES (?1, ?2, 1)
        ON CONFLICT (agent, second) DO UPDATE SET calls = call_counts.calls + 1";
    tx.execute(sql, params![agent, tx.now.as_second()])
}

pub fn delete_old(tx: &mut Tx) -> Result<()> {
    let second = tx.now.as_second();
    let sql = "DELETE FROM call_counts WHERE second NOT BETWEEN ?1 AND ?2";
    tx.execute(sql, params![second - MINUTE, second + MINUTE])
}
