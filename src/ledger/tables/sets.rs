//! The sets of held calls for which one code has been asked. Their table is `batches`.

use jiff::Timestamp;

use super::codes;
use crate::domain::{IntentId, Question, decide::snapshot::Set};
use crate::ledger::store::{Query, Result, Tx, params};

pub fn with_key(key: &str) -> Query<Option<Set>> {
    Query::first("SELECT record, is_open FROM batches WHERE name = ?1", params![key], |row| {
        Ok(Set { members: row.json(0)?, is_open: row.int(1)? == 1 })
    })
}

pub fn open(tx: &mut Tx, key: &str, members: &[IntentId]) -> Result<()> {
    let sql = "INSERT INTO batches (name, record, is_open, at) VALUES (?1, ?2, 1, ?3)
        ON CONFLICT (name) DO UPDATE SET is_open = 1, at = ?3";
    tx.execute(sql, params![key, &serde_json::to_string(members)?, tx.now])
}

pub fn close(tx: &mut Tx, key: &str) -> Result<()> {
    tx.execute("UPDATE batches SET is_open = 0 WHERE name = ?1", params![key])
}

/// Their codes go with them, since those hold what was shown.
pub fn delete_before(tx: &mut Tx, time: Timestamp) -> Result<()> {
    for key in tx.query_texts("DELETE FROM batches WHERE at < ?1 RETURNING name", params![time])? {
        codes::delete(tx, &Question::ApproveSet(key))?;
    }
    Ok(())
}
