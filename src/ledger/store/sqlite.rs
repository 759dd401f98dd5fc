//! The ledger's store on SQLite.

use std::{
    borrow::Cow, fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, thread::sleep,
    time::Instant,
};

use rusqlite::{Connection, ErrorCode, config::DbConfig, params_from_iter, types::ValueRef};

use super::{Cell, LOCK_WAIT, LedgerError, Mode, Param, Result, Row, Store, sqlite_files::Files};

const CACHED_STATEMENTS: usize = 128;
/// This is 16 MiB of write-ahead log.
const CHECKPOINT_PAGES: i64 = 4096;

pub struct Sqlite {
    connection: Connection,
    last_write: Option<Mode>,
    files: Files,
}

impl Sqlite {
    pub fn open(path: &Path) -> Result<Self> {
        let connection = open_shared(path)?;
        // What `prune` erases is overwritten, and statements' journals stay off the disk.
        connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")?;
        // A checkpoint copies each changed page once, however often it has changed, so rarer ones copy less.
        connection.pragma_update(None, "wal_autocheckpoint", CHECKPOINT_PAGES)?;
        let files = Files::of(path, &connection)?;
        Ok(Self { connection, last_write: None, files })
    }

    /// A private database that is gone once it is closed.
    pub fn scratch() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        Ok(Self { connection, last_write: None, files: Files::default() })
    }

    /// Copies the write-ahead log into the database file. It is false while a reader is in the way.
    fn checkpoint(&self, mode: &str) -> Result<bool> {
        let is_whole = |row: &rusqlite::Row| {
            row.try_into().map(|(is_busy, log, copied): (bool, i64, i64)| !is_busy && log == copied)
        };
        Ok(self.connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], is_whole)?)
    }
}

/// Leaves all that was committed in the database file itself, so that it can be moved alone. That
/// also saves a write-ahead log that was deleted under us, unless another has taken its place.
impl Drop for Sqlite {
    fn drop(&mut self) {
        let _ = self.execute_script("ROLLBACK");
        let mode = match self.check_in_place() {
            _ if self.files.is_replaced => {
                let no_checkpoint = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
                return drop(self.connection.set_db_config(no_checkpoint, true));
            }
            Ok(()) if self.last_write.is_none() => return,
            // This mode makes no other process wait.
            Ok(()) => "PASSIVE",
            Err(_) => "TRUNCATE",
        };
        let checkpoint = || self.checkpoint(mode)?.then_some(()).ok_or(LedgerError::Locked);
        if let Err(error) = while_locked(checkpoint) {
            tracing::warn!("the ledger's -wal file must be kept with it for now, since {error}");
        }
    }
}

/// Tries again for `LOCK_WAIT`, for the steps that ignore SQLite's own busy timeout.
fn while_locked(step: impl Fn() -> Result<()>) -> Result<()> {
    let deadline = Instant::now() + LOCK_WAIT;
    loop {
        match step() {
            Err(LedgerError::Locked) if Instant::now() < deadline => sleep(LOCK_WAIT / 100),
            other => return other,
        }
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
    connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
    // Plain fsync does not reach the disk on macOS.
    connection.pragma_update(None, "fullfsync", true)?;
    // Two first starts can collide on this switch.
    while_locked(|| Ok(connection.pragma_update(None, "journal_mode", "WAL")?))?;
    Ok(connection)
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

    /// A table that is only its key is then one tree, and not two.
    fn change_schema(&mut self, script: &str) -> Result<()> {
        self.execute_script(&script.replace("/* WITHOUT ROWID */", "WITHOUT ROWID"))
    }

    fn tidy(&mut self) -> Result<()> {
        self.checkpoint("TRUNCATE")?.then_some(()).ok_or(LedgerError::Locked)
    }

    fn check_in_place(&mut self) -> Result<()> {
        self.files.check(&self.connection)
    }

    fn has_schema(&mut self) -> Result<bool> {
        Ok(!self
            .query("SELECT 1 FROM sqlite_master WHERE name = 'schema_version'", &[])?
            .is_empty())
    }

    fn create_once(&mut self, schema: &str) -> Result<()> {
        if self.has_schema()? {
            return Ok(());
        }
        self.begin(Mode::Durable)?;
        if !self.has_schema()? {
            // Only under this name does SQLite keep rows in the key's order, with no second index.
            self.change_schema(&schema.replace("BIGINT PRIMARY KEY", "INTEGER PRIMARY KEY"))?;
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
