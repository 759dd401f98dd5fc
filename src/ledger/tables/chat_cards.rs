//! The chat messages that follow an intent, a set or a burst. `subject` is its id or its key.

use crate::ledger::store::{Query, Result, Tx, params};

/// The service's own handles, oldest first.
pub fn on_channel(subject: &str, channel: &str) -> Query<Vec<String>> {
    let sql = "SELECT message FROM chat_cards WHERE intent = ?1 AND channel = ?2 ORDER BY seq";
    Query::texts(sql, params![subject, channel])
}

pub fn exists(subject: &str) -> Query<bool> {
    Query::exists("SELECT 1 FROM chat_cards WHERE intent = ?1 LIMIT 1", params![subject])
}

pub fn insert(tx: &mut Tx, subject: &str, channel: &str, message: &str) -> Result<()> {
    let sql = "INSERT INTO chat_cards (intent, channel, seq, message) VALUES (?1, ?2, ?3, ?4)";
    tx.execute(sql, params![subject, channel, tx.head().seq, message])
}

pub fn delete(tx: &mut Tx, subject: &str) -> Result<()> {
    tx.execute("DELETE FROM chat_cards WHERE intent = ?1", params![subject])
}
