//! Keeps a simulator's state as JSON records in a SQLite file, which processes can share.

use rusqlite::{Connection, params};
use serde_json::Value;

use super::Reply;

pub const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS records (
        kind TEXT NOT NULL, id TEXT NOT NULL, body TEXT NOT NULL,
        parent TEXT AS (body ->> 'parent'), PRIMARY KEY (kind, id));
    CREATE INDEX IF NOT EXISTS records_by_parent ON records (kind, parent)";

pub struct Records<'a>(pub &'a Connection);

impl Records<'_> {
    pub fn get(&self, kind: &str, id: &str) -> Result<Option<Value>, Reply> {
        Ok(self.select("AND id = ?2", &[kind, id])?.pop())
    }

    /// Returns the records of one kind, oldest first.
    pub fn all(&self, kind: &str) -> Result<Vec<Value>, Reply> {
        self.select("", &[kind])
    }

    /// Returns the records whose `parent` field is `id`.
    pub fn children(&self, kind: &str, id: &str) -> Result<Vec<Value>, Reply> {
        self.select("AND parent = ?2", &[kind, id])
    }

    pub fn put(&self, kind: &str, id: &str, record: &Value) -> Result<(), Reply> {
        let sql = "INSERT INTO records (kind, id, body) VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET body = ?3";
        self.0.execute(sql, params![kind, id, record.to_string()])?;
        Ok(())
    }

    pub fn remove(&self, kind: &str, id: Option<&str>) -> Result<(), Reply> {
        let sql = "DELETE FROM records WHERE kind = ?1 AND id = COALESCE(?2, id)";
        self.0.execute(sql, params![kind, id])?;
        Ok(())
    }

    /// Adds a record, and forgets those of its kind that are far older.
    pub fn journal(&self, kind: &str, record: &Value) -> Result<(), Reply> {
        const KEPT: i64 = 50_000;
        self.put(kind, &crate::system::random::token(), record)?;
        let sql = "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE rowid < ?2 AND +kind = ?1)";
        self.0.execute(sql, params![kind, self.0.last_insert_rowid() - KEPT])?;
        Ok(())
    }

    fn select(&self, condition: &str, values: &[&str]) -> Result<Vec<Value>, Reply> {
        let sql = format!("SELECT body FROM records WHERE kind = ?1 {condition} ORDER BY rowid");
        let mut statement = self.0.prepare_cached(&sql)?;
        let bodies = statement
            .query_map(rusqlite::params_from_iter(values), |row| row.get::<_, String>(0))?;
        bodies.map(|body| serde_json::from_str(&body?).map_err(Reply::internal)).collect()
    }
}

impl From<rusqlite::Error> for Reply {
    fn from(error: rusqlite::Error) -> Self {
        Self::internal(error)
    }
}
