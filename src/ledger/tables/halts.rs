//! The halts that are in force, and the names of the agents that one could be meant for.

use crate::domain::Halt;
use crate::ledger::store::{Query, Result, Row, Tx, params};

/// Stands in the `agent` column for all of them. No agent can have this name.
const EVERYONE: &str = "*";

pub fn all() -> Query<Vec<Halt>> {
    let read = |row: &Row| {
        let agent = Some(row.string(0)?).filter(|agent| agent != EVERYONE);
        Ok(Halt {
            is_idle: agent.is_some() && row.maybe_text(3).is_none(),
            agent,
            by: row.string(1)?,
            at: row.time(2)?,
            cause: row.string(4).ok(),
            is_logged: row.int(5)? != 0,
        })
    };
    let sql = "SELECT agent, person, at, name, cause, is_logged
        FROM halts LEFT JOIN agent_names ON name = agent ORDER BY agent";
    Query::each(sql, &[], read)
}

/// A halt that takes the place of one which the gateway imposed keeps that one's cause.
pub fn save(tx: &mut Tx, halt: &Halt) -> Result<()> {
    let sql = "INSERT INTO halts (agent, person, at, cause, is_logged) VALUES (?1, ?2, ?3, ?4, ?5)
        ON CONFLICT (agent)
        DO UPDATE SET person = ?2, at = ?3, cause = COALESCE(?4, halts.cause), is_logged = ?5";
    let agent = halt.agent.as_deref().unwrap_or(EVERYONE);
    let is_logged = i64::from(halt.is_logged);
    tx.execute(sql, params![agent, &halt.by, halt.at, halt.cause.as_deref(), is_logged])
}

pub fn delete(tx: &mut Tx, agent: Option<&str>) -> Result<()> {
    tx.execute("DELETE FROM halts WHERE agent = ?1", params![agent.unwrap_or(EVERYONE)])
}

pub fn agent_names() -> Query<Vec<String>> {
    Query::texts("SELECT name FROM agent_names ORDER BY name", &[])
}

pub fn insert_agent_name(tx: &mut Tx, name: &str) -> Result<()> {
    tx.execute("INSERT INTO agent_names (name) VALUES (?1) ON CONFLICT DO NOTHING", params![name])
}
