//! Each agent's room in the log, and the calls that were only counted.

use crate::domain::payment::flood::Flood;
use crate::ledger::store::{Query, Result, Tx, params};

pub fn of(agent: &str) -> Query<Flood> {
    Query::first("SELECT record FROM floods WHERE agent = ?1", params![agent], |row| row.json(0))
        .map(Option::unwrap_or_default)
}

pub fn with_summaries() -> Query<Vec<(String, Flood)>> {
    let sql = "SELECT agent, record FROM floods WHERE has_summary = 1";
    Query::each(sql, &[], |row| Ok((row.string(0)?, row.json(1)?)))
}

pub fn save(tx: &mut Tx, agent: &str, flood: &Flood) -> Result<()> {
    let sql = "INSERT INTO floods (agent, record, has_summary) VALUES (?1, ?2, ?3)
        ON CONFLICT (agent) DO UPDATE SET record = ?2, has_summary = ?3";
    let has_summary = i64::from(flood.unlogged.is_some());
    tx.execute(sql, params![agent, &serde_json::to_string(flood)?, has_summary])
}
