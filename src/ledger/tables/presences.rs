//! The approvers of whom the ledger has heard, and who of them is away.

use crate::domain::approval::person::Presence;
use crate::ledger::store::{Query, Result, Tx, params};

pub fn all() -> Query<Vec<Presence>> {
    Query::each("SELECT name, away_until FROM presences ORDER BY name", &[], |row| {
        Ok(Presence { name: row.string(0)?, away_until: row.time(1).ok() })
    })
}

pub fn save(tx: &mut Tx, presence: &Presence) -> Result<()> {
    let sql = "INSERT INTO presences (name, away_until) VALUES (?1, ?2)
        ON CONFLICT (name) DO UPDATE SET away_until = ?2";
    let until = presence.away_until.map(|at| at.as_millisecond());
    tx.execute(sql, params![&presence.name, until])
}

pub fn delete(tx: &mut Tx, name: &str) -> Result<()> {
    tx.execute("DELETE FROM presences WHERE name = ?1", params![name])
}
