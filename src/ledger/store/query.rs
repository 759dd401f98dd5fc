//! A read that knows its statements beforehand, so that many can share one round trip.

use super::{Param, Result, Row, Statement};

/// The rows of each of a query's statements.
pub type Rows = Vec<Vec<Row>>;

pub struct Query<T> {
    pub statements: Vec<Statement>,
    pub read: Box<dyn FnOnce(Rows) -> Result<T> + Send>,
}

impl<T: 'static> Query<T> {
    pub fn new(
        sql: &str,
        params: &[Param],
        read: impl FnOnce(Vec<Row>) -> Result<T> + Send + 'static,
    ) -> Self {
        Self {
            statements: vec![Statement::new(sql, params)],
            read: Box::new(|mut rows| read(rows.pop().unwrap_or_default())),
        }
    }

    pub fn each(sql: &str, params: &[Param], read: fn(&Row) -> Result<T>) -> Query<Vec<T>> {
        Query::new(sql, params, move |rows| rows.iter().map(read).collect())
    }

    pub fn first(sql: &str, params: &[Param], read: fn(&Row) -> Result<T>) -> Query<Option<T>> {
        Query::new(sql, params, move |rows| rows.first().map(read).transpose())
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U + Send + 'static) -> Query<U> {
        let Self { statements, read } = self;
        Query { statements, read: Box::new(|rows| read(rows).map(change)) }
    }

    pub fn and<U: 'static>(self, other: Query<U>) -> Query<(T, U)> {
        let Self { mut statements, read } = self;
        let own = statements.len();
        statements.extend(other.statements);
        let read_both = move |mut rows: Rows| {
            let others = rows.split_off(own);
            Ok((read(rows)?, (other.read)(others)?))
        };
        Query { statements, read: Box::new(read_both) }
    }
}

impl Query<bool> {
    pub fn exists(sql: &str, params: &[Param]) -> Self {
        Self::new(sql, params, |rows| Ok(!rows.is_empty()))
    }
}

impl Query<Option<i64>> {
    /// The one number that `sql` selects, or `None` if it is null or there is no row.
    pub fn number(sql: &str, params: &[Param]) -> Self {
        Self::new(sql, params, |rows| Ok(rows.first().and_then(|row| row.maybe_int(0))))
    }
}

impl Query<Vec<String>> {
    pub fn texts(sql: &str, params: &[Param]) -> Self {
        Query::each(sql, params, |row| row.string(0))
    }
}
