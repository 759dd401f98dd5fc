//! The little that the ledger needs from a database.

mod error;
mod kept_head;
mod migrations;
mod postgres;
mod query;
mod queue;
mod server;
mod sqlite;
mod sqlite_files;
mod statements;
mod tls;
mod tx;
mod writer;

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use jiff::Timestamp;
use serde::de::DeserializeOwned;

#[cfg(test)]
pub use self::writer::Writer;
pub use self::{
    error::{LedgerError, Result},
    kept_head::KeptHead,
    migrations::migrate,
    query::{Query, Rows},
    queue::Db,
    server::Server,
    sqlite::{Sqlite, open_shared},
    tx::{CLOCK_SKEW, Tx},
    writer::{Opening, WriterThread},
};

/// This is short enough that a client which gives up after 5 s still hears why.
const LOCK_WAIT: Duration = Duration::from_secs(3);

/// Where a ledger is kept.
#[derive(Clone)]
pub enum Location {
    File(PathBuf),
    Postgres(Box<Server>),
}

impl Location {
    /// Overwrites what has been erased, where the store lets us. It blocks.
    pub fn tidy(&self) -> Result<()> {
        self.open()?.tidy()
    }

    /// Blocks, as every use of a store does. An empty database gets the schema.
    pub(super) fn open(&self) -> Result<Box<dyn Store>> {
        let mut store = self.connect()?;
        migrate(store.as_mut()).map(|()| store)
    }

    /// The same, for a ledger that must be there already.
    pub(super) fn open_existing(&self) -> Result<Box<dyn Store>> {
        let is_missing = matches!(self, Self::File(path) if !path.exists());
        if !is_missing
            && let mut store = self.connect()?
            && store.has_schema()?
        {
            return migrate(store.as_mut()).map(|()| store);
        }
        Err(LedgerError::Missing(self.to_string()))
    }

    /// Tells this place from any other, however its path is spelt and whatever its password is.
    fn identity(&self) -> String {
        match self {
            Self::File(path) => {
                let path = std::path::absolute(path).unwrap_or(path.clone());
                let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
                let real = folder.zip(path.file_name()).map(|(folder, name)| folder.join(name));
                real.unwrap_or(path).display().to_string()
            }
            Self::Postgres(server) => server.identity(),
        }
    }

    fn connect(&self) -> Result<Box<dyn Store>> {
        Ok(match self {
            Self::File(path) => Box::new(Sqlite::open(path)?),
            Self::Postgres(server) => Box::new(postgres::Postgres::connect(Server::clone(server))?),
        })
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Postgres(server) => server.fmt(f),
        }
    }
}

/// What a transaction does, in rising order of cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Read,
    /// The commit survives a crash of the process, but perhaps not of the machine.
    Write,
    /// The commit is on disk when it returns.
    Durable,
}

/// Statements name their parameters `?1`, `?2` and so on.
pub trait Store: Send {
    /// A writing transaction excludes every other writer, in every process.
    fn begin(&mut self, mode: Mode) -> Result<()>;
    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64>;
    /// Whether each statement costs a round trip, so that it pays to send many together.
    fn is_remote(&self) -> bool {
        false
    }

    /// A remote store sends this with the next statement whose answer is needed.
    fn defer(&mut self, sql: &str, params: &[Param]) -> Result<()> {
        self.execute(sql, params).map(drop)
    }

    fn query_all(&mut self, queries: &[Statement]) -> Result<Rows> {
        queries.iter().map(|query| self.query(&query.sql, &query.params())).collect()
    }

    /// A remote store sends the queries with its request for the lock. They run once that is won.
    fn begin_with(&mut self, mode: Mode, queries: &[Statement]) -> Result<Rows> {
        self.begin(mode)?;
        self.query_all(queries)
    }

    /// Runs queries as a whole transaction of their own.
    fn read_at_once(&mut self, queries: &[Statement]) -> Result<Rows> {
        let rows = self.begin_with(Mode::Read, queries)?;
        self.execute("COMMIT", &[]).map(|_| rows)
    }

    /// Wakes the other processes' workers once this transaction is committed, if the store can.
    fn notify_others(&mut self) -> Result<()> {
        Ok(())
    }

    /// Hands over each row as it arrives.
    fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        each: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()>;
    fn execute_script(&mut self, sql: &str) -> Result<()>;
    fn has_schema(&mut self) -> Result<bool>;
    /// Runs `schema` if there is no `schema_version` table. Two processes may race to do it.
    fn create_once(&mut self, schema: &str) -> Result<()>;

    /// Starts a transaction that no other process can be in the middle of.
    fn begin_migration(&mut self) -> Result<()> {
        self.begin(Mode::Durable)
    }

    /// Runs a migration's script, which can take longer than any other.
    fn change_schema(&mut self, script: &str) -> Result<()> {
        self.execute_script(script)
    }

    /// Leaves nothing in files on the side, where old copies of rows would linger.
    fn tidy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Fails if a process that opened the ledger now would get another one than ours.
    fn check_in_place(&mut self) -> Result<()> {
        Ok(())
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        self.scan(sql, params, &mut |row| {
            rows.push(row);
            Ok(())
        })?;
        Ok(rows)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Null,
    Int(i64),
    Text(&'a str),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::ledger::store::Param::from($value)),*] };
}
pub(in crate::ledger) use params;

macro_rules! param_from {
    ($($type:ty => |$value:ident| $param:expr;)+) => {
        $(impl<'a> From<$type> for Param<'a> {
            fn from($value: $type) -> Self {
                $param
            }
        })+
    };
}

param_from! {
    i64 => |number| Self::Int(number);
    Timestamp => |time| Self::Int(time.as_millisecond());
    &'a str => |text| Self::Text(text);
    &'a String => |text| Self::Text(text);
    &'a crate::domain::payment::intent_id::IntentId => |id| Self::Text(id.as_str());
}

impl<T: Into<Self>> From<Option<T>> for Param<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Debug)]
pub struct Statement {
    sql: String,
    values: Vec<Cell>,
}

impl Statement {
    pub fn new(sql: &str, params: &[Param]) -> Self {
        let value = |param: &Param| match *param {
            Param::Null => Cell::Null,
            Param::Int(number) => Cell::Int(number),
            Param::Text(text) => Cell::Text(text.to_owned()),
        };
        Self { sql: sql.to_owned(), values: params.iter().map(value).collect() }
    }

    fn params(&self) -> Vec<Param<'_>> {
        self.values.iter().map(Cell::as_param).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
}

impl Cell {
    pub fn as_param(&self) -> Param<'_> {
        match self {
            Self::Null => Param::Null,
            Self::Int(number) => Param::Int(*number),
            Self::Text(text) => Param::Text(text),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row(pub Vec<Cell>);

impl Row {
    pub fn maybe_int(&self, column: usize) -> Option<i64> {
        match self.0.get(column) {
            Some(Cell::Int(number)) => Some(*number),
            _ => None,
        }
    }

    pub fn int(&self, column: usize) -> Result<i64> {
        self.maybe_int(column).ok_or_else(misshapen)
    }

    pub fn maybe_text(&self, column: usize) -> Option<&str> {
        match self.0.get(column) {
            Some(Cell::Text(text)) => Some(text),
            _ => None,
        }
    }

    pub fn text(&self, column: usize) -> Result<&str> {
        self.maybe_text(column).ok_or_else(misshapen)
    }

    pub fn string(&self, column: usize) -> Result<String> {
        self.text(column).map(str::to_owned)
    }

    pub fn time(&self, column: usize) -> Result<Timestamp> {
        Timestamp::from_millisecond(self.int(column)?).map_err(|_| misshapen())
    }

    pub fn parse<T: FromStr>(&self, column: usize) -> Result<T> {
        self.text(column)?.parse().map_err(|_| misshapen())
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_str(self.text(column)?)?)
    }
}

fn misshapen() -> LedgerError {
    LedgerError::Damaged("a column holds the wrong kind of value".to_owned())
}
