//! The ledger's store on SQLite.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use rusqlite::{Connection, ErrorCode, ToSql, params_from_iter, types::ValueRef};

use super::{
    LedgerError, Result,
    store::{Cell, Mode, Param, Row, Store, params},
};

/// Short enough that a client which gives up after 5 s still hears why.
const LOCK_WAIT: Duration = Duration::from_secs(3);

pub struct Sqlite {
    connection: Connection,
    last_write: Option<Mode>,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { connection: open_shared(path)?, last_write: None })
    }

    /// A private database that is gone once it is closed.
    pub fn scratch() -> Result<Self> {
        Ok(Self { connection: Connection::open("")?, last_write: None })
    }
}

/// Opens a file that only its owner can read, and that several processes can use at once.
pub fn open_shared(path: &Path) -> Result<Connection> {
    if !path.exists() {
        let created = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        created
            .map_err(|error| LedgerError::Unavailable(format!("{}: {error}", path.display())))?;
    }
    let connection = Connection::open(path)?;
    connection.busy_timeout(LOCK_WAIT)?;
    connection.set_prepared_statement_cache_capacity(128);
    // Plain fsync does not reach the disk on macOS.
    connection.pragma_update(None, "fullfsync", true)?;
    // Switching to WAL ignores the busy timeout, and two first starts can collide on it.
    let switch =
        || connection.pragma_update(None, "journal_mode", "WAL").map_err(LedgerError::from);
    for _ in 0..100 {
        match switch() {
            Err(LedgerError::Locked) => std::thread::sleep(LOCK_WAIT / 100),
            other => return other.map(|()| connection),
        }
    }
    Err(LedgerError::Locked)
}

impl Store for Sqlite {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        if mode == Mode::Read {
            return self.execute("BEGIN", &[]).map(drop);
        }
        if self.last_write != Some(mode) {
            let level = if mode == Mode::Durable { "FULL" } else { "NORMAL" };
            self.connection.pragma_update(None, "synchronous", level)?;
            self.last_write = Some(mode);
        }
        self.execute("BEGIN IMMEDIATE", &[]).map(drop)
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        Ok(self.connection.prepare_cached(sql)?.execute(bound(params))? as u64)
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let rows = statement.query_map(bound(params), |row| {
            (0..columns)
                .map(|column| row.get_ref(column).map(cell))
                .collect::<rusqlite::Result<_>>()
                .map(Row)
        })?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    fn execute_script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        Ok(!self.query("SELECT 1 FROM sqlite_master WHERE name = ?1", params![name])?.is_empty())
    }
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            Cell::Text(String::from_utf8_lossy(bytes).into_owned())
        }
        ValueRef::Null | ValueRef::Real(_) => Cell::Null,
    }
}

fn bound(params: &[Param]) -> impl rusqlite::Params {
    params_from_iter(params.iter().map(|param| match param {
        Param::Int(number) => number as &dyn ToSql,
        Param::Text(text) => text,
    }))
}

impl From<rusqlite::Error> for LedgerError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => Self::Locked,
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Unavailable(error.to_string()),
        }
    }
}
