//! The requests to sign that are open.

use crate::domain::{approval::challenge::Challenge, passkey::Bytes};
use crate::ledger::store::{Query, Result, Tx, params};

/// Each tap makes one, so only the latest few about a call are kept.
const KEPT_PER_CALL: i64 = 16;

pub fn with_nonce(nonce: &Bytes) -> Query<Option<Box<Challenge>>> {
    let sql = "SELECT record FROM challenges WHERE nonce = ?1";
    Query::first(sql, params![&nonce.to_string()], |row| row.json(0))
}

pub fn insert(tx: &mut Tx, challenge: &Challenge) -> Result<()> {
    let subject = challenge.shown.first().map_or("", |shown| shown.intent.as_str());
    delete_expired(tx)?;
    let sql = "DELETE FROM challenges WHERE subject = ?1 AND nonce NOT IN (
        SELECT nonce FROM challenges WHERE subject = ?1 ORDER BY expires_at DESC LIMIT ?2)";
    tx.execute(sql, params![subject, KEPT_PER_CALL - 1])?;
    let (nonce, record) = (challenge.nonce.to_string(), serde_json::to_string(challenge)?);
    let sql = "INSERT INTO challenges (nonce, subject, expires_at, record) VALUES (?1, ?2, ?3, ?4)";
    tx.execute(sql, params![&nonce, subject, challenge.expires_at, &record])
}

pub fn delete(tx: &mut Tx, nonce: &Bytes) -> Result<()> {
    tx.execute("DELETE FROM challenges WHERE nonce = ?1", params![&nonce.to_string()])
}

/// They hold what was shown, which names customers.
pub fn delete_expired(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM challenges WHERE expires_at < ?1", params![tx.now])
}
