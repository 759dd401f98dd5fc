//! Each time that the ledger was found to be an old copy.

use jiff::Timestamp;

use crate::domain::Head;
use crate::ledger::store::{Query, Result, Tx, params};

pub fn latest() -> Query<Option<Timestamp>> {
    Query::first("SELECT at FROM restores ORDER BY at DESC LIMIT 1", &[], |row| row.time(0))
}

pub fn has_noticed(lost: &Head) -> Query<bool> {
    Query::exists("SELECT 1 FROM restores WHERE lost_head = ?1", params![&lost.hash])
}

/// The copy's sessions in the console end with it, since some may have been signed out since.
pub fn insert(tx: &mut Tx, lost_head: Option<&str>) -> Result<()> {
    tx.execute("INSERT INTO restores (at, lost_head) VALUES (?1, ?2)", params![tx.now, lost_head])?;
    tx.execute("DELETE FROM visits", &[])
}
