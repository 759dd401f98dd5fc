//! The little that the ledger needs from a database.

use std::str::FromStr;

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use super::{LedgerError, Result};

/// What a transaction does, in rising order of cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    Read,
    /// Survives a crash of the process, but perhaps not of the machine.
    Write,
    /// On disk when the commit returns.
    Durable,
}

/// Statements name their parameters `?1`, `?2` and so on.
pub trait Store: Send {
    /// A writing transaction excludes every other writer, in every process.
    fn begin(&mut self, mode: Mode) -> Result<()>;
    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64>;
    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>>;
    fn execute_script(&mut self, sql: &str) -> Result<()>;
    fn has_table(&mut self, name: &str) -> Result<bool>;
}

#[derive(Clone, Copy, Debug)]
pub enum Param<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
}

macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::ledger::store::Param::from($value)),*] };
}
pub(super) use params;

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
    i64 => |number| Self::Int(Some(number));
    Option<i64> => |number| Self::Int(number);
    Timestamp => |time| Self::Int(Some(time.as_millisecond()));
    Option<Timestamp> => |time| Self::Int(time.map(Timestamp::as_millisecond));
    &'a str => |text| Self::Text(Some(text));
    &'a String => |text| Self::Text(Some(text));
    Option<&'a str> => |text| Self::Text(text);
    &'a crate::intent::IntentId => |id| Self::Text(Some(id.as_str()));
}

#[derive(Clone, Debug)]
pub enum Cell {
    Null,
    Int(i64),
    Text(String),
}

#[derive(Clone, Debug)]
pub struct Row(pub Vec<Cell>);

impl Row {
    pub fn int(&self, column: usize) -> Result<i64> {
        match self.0.get(column) {
            Some(Cell::Int(number)) => Ok(*number),
            _ => Err(misshapen()),
        }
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
