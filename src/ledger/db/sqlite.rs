//! The ledger's store on SQLite.

use std::{borrow::Cow, fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path};

use rusqlite::{Connection, ErrorCode, params_from_iter, types::ValueRef};

use super::{Cell, LOCK_WAIT, LedgerError, Mode, Param, Result, Row, Store};

pub struct Sqlite {
    connection: Connection,
    last_write: Option<Mode>,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = open_shared(path)?;
        // What `prune` erases is overwritten, and savepoints stay off the disk.
        connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")?;
        Ok(Self { connection, last_write: None })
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

    fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        each: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let columns = statement.column_count();
        let mut rows = statement.query(bound(params))?;
        while let Some(row) = rows.next()? {
            let cells = (0..columns).map(|column| row.get_ref(column).map(cell));
            each(Row(cells.collect::<rusqlite::Result<_>>()?))?;
        }
        Ok(())
    }

    fn execute_script(&mut self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn tidy(&mut self) -> Result<()> {
        let was_busy =
            self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
        if was_busy { Err(LedgerError::Locked) } else { Ok(()) }
    }

    fn create_once(&mut self, schema: &str) -> Result<()> {
        let exists = "SELECT 1 FROM sqlite_master WHERE name = 'schema_version'";
        if !self.query(exists, &[])?.is_empty() {
            return Ok(());
        }
        self.begin(Mode::Durable)?;
        if self.query(exists, &[])?.is_empty() {
            // Only under this name does SQLite keep rows in the key's order, with no second index.
            self.execute_script(&schema.replace("BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY"))?;
        }
        self.execute_script("COMMIT")
    }
}

fn cell(value: ValueRef) -> Cell {
    match value {
        ValueRef::Integer(number) => Cell::Int(number),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => {
            // The lossy reading is several times slower, so it comes second.
            let text =
                str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::from);
            Cell::Text(text.into_owned())
        }
        ValueRef::Null | ValueRef::Real(_) => Cell::Null,
    }
}

fn bound(params: &[Param]) -> impl rusqlite::Params {
    params_from_iter(params.iter().map(|param| match *param {
        Param::Null => ValueRef::Null,
        Param::Int(number) => ValueRef::Integer(number),
        Param::Text(text) => text.into(),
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
