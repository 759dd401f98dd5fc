//! Notices wait here, written with the change that caused them, until a channel has taken them.

use jiff::Timestamp;

use crate::domain::{IntentId, Notice, Period, health::overall::FailingChannel};
use crate::ledger::store::{CLOCK_SKEW, Query, Result, Row, Tx, params};
use crate::system::random;

/// A channel keeps at most this many notices that are about no intent, however long it is dead.
const MAX_GENERAL_NOTICES: i64 = 1000;

pub struct Queued {
    pub id: String,
    pub channel: String,
    pub about: Option<IntentId>,
    pub notice: Notice,
    pub attempts: u32,
    pub last_error: Option<String>,
}

const COLUMNS: &str = "id, channel, intent, notice, attempts, last_error";

fn queued(row: &Row) -> Result<Queued> {
    Ok(Queued {
        id: row.string(0)?,
        channel: row.string(1)?,
        about: row.parse(2).ok(),
        notice: row.json(3)?,
        attempts: u32::try_from(row.int(4)?).unwrap_or(u32::MAX),
        last_error: row.string(5).ok(),
    })
}

/// A new notice is due by any clock. So is one that was put off at a time that has yet to come, since
/// the clock has gone back.
pub fn next_due(channel: &str, now: Timestamp) -> Query<Option<Queued>> {
    let sql = format!(
        "SELECT {COLUMNS} FROM outbox WHERE channel = ?1 AND (wait = 0 OR due_at <= ?2 OR due_at - wait > ?3)
         ORDER BY due_at, seq LIMIT 1"
    );
    Query::first(&sql, params![channel, now, CLOCK_SKEW.after(now)], queued)
}

pub fn about(intent: Option<&IntentId>) -> Query<Vec<Queued>> {
    let sql = format!("SELECT {COLUMNS} FROM outbox WHERE intent = ?1 ORDER BY channel");
    Query::each(&sql, params![subject(intent)], queued)
}

/// The oldest failure of each channel that has any. A channel can come up more than once.
pub fn failures() -> Query<Vec<FailingChannel>> {
    let sql = "SELECT channel, COALESCE(failing_since, due_at), last_error FROM outbox
        WHERE last_error IS NOT NULL AND (channel, COALESCE(failing_since, due_at)) IN (
            SELECT channel, MIN(COALESCE(failing_since, due_at)) FROM outbox
            WHERE last_error IS NOT NULL GROUP BY channel)";
    Query::each(sql, &[], |row| {
        Ok(FailingChannel { channel: row.string(0)?, since: row.time(1)?, error: row.string(2)? })
    })
}

pub fn insert(tx: &mut Tx, channel: &str, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
    if about.is_none() {
        let sql = "DELETE FROM outbox WHERE channel = ?1 AND intent = '' AND id NOT IN (
            SELECT id FROM outbox WHERE channel = ?1 AND intent = '' ORDER BY seq DESC LIMIT ?2)";
        tx.execute(sql, params![channel, MAX_GENERAL_NOTICES - 1])?;
    }
    tx.has_news = true;
    let notice = serde_json::to_string(notice)?;
    tx.execute(
        "INSERT INTO outbox (id, seq, channel, intent, notice, attempts, due_at, wait)
         VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, 0)",
        params![&random::token(), tx.head().seq, channel, subject(about), &notice, tx.now],
    )
}

pub fn withdraw(tx: &mut Tx, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
    let sql = "DELETE FROM outbox WHERE intent = ?1 AND notice = ?2";
    tx.execute(sql, params![subject(about), &serde_json::to_string(notice)?])
}

pub fn delete(tx: &mut Tx, id: &str) -> Result<()> {
    tx.execute("DELETE FROM outbox WHERE id = ?1", params![id])
}

pub fn delete_if_failing(tx: &mut Tx, id: &str, channel: &str, since: Timestamp) -> Result<()> {
    let sql = "DELETE FROM outbox WHERE id = ?1 AND channel = ?2 AND failing_since < ?3";
    tx.execute(sql, params![id, channel, since])
}

pub fn note_failure(tx: &mut Tx, id: &str, error: &str) -> Result<()> {
    let sql = "UPDATE outbox SET last_error = ?2, failing_since = COALESCE(failing_since, ?3)
        WHERE id = ?1";
    tx.execute(sql, params![id, error, tx.now])
}

pub fn put_off(tx: &mut Tx, id: &str, wait: Period, more_attempts: i64) -> Result<()> {
    let due = wait.after(tx.now).as_millisecond();
    let sql = "UPDATE outbox SET due_at = ?2, wait = ?3, attempts = attempts + ?4 WHERE id = ?1";
    tx.execute(sql, params![id, due, due - tx.now.as_millisecond(), more_attempts])
}

/// The `intent` column is empty for a notice that is about none.
pub fn subject(about: Option<&IntentId>) -> &str {
    about.map_or("", IntentId::as_str)
}
