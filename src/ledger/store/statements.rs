//! Runs a transaction's statements. A remote store gets its writes together, with the next read or
//! the commit.

use super::{Mode, Param, Query, Result, Row, Statement, Store, Tx, query::Rows};

impl Tx<'_> {
    /// On a remote store this only queues the write, and a later read or the commit reports its failure.
    pub fn execute(&mut self, sql: &str, params: &[Param]) -> Result<()> {
        self.writes += 1;
        self.on_store(|store| store.defer(sql, params))
    }

    pub fn get<T>(&mut self, query: Query<T>) -> Result<T> {
        let rows = self.query_all(&query.statements)?;
        (query.read)(rows)
    }

    /// Runs these in one round trip.
    pub fn query_all(&mut self, statements: &[Statement]) -> Result<Rows> {
        self.on_store(|store| store.query_all(statements))
    }

    /// The statement may also be a write that ends in `RETURNING`.
    pub fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        self.writes += u64::from(!sql.starts_with("SELECT"));
        self.on_store(|store| store.query(sql, params))
    }

    /// Hands over one row at a time, so that large rows are not all in memory together.
    pub fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.on_store(|store| store.scan(sql, params, &mut each))
    }

    pub fn query_one(&mut self, sql: &str, params: &[Param]) -> Result<Option<Row>> {
        Ok(self.query(sql, params)?.pop())
    }

    pub fn query_int(&mut self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        self.get(Query::number(sql, params))
    }

    pub fn query_texts(&mut self, sql: &str, params: &[Param]) -> Result<Vec<String>> {
        self.query(sql, params)?.iter().map(|row| row.string(0)).collect()
    }

    fn on_store<T>(&mut self, work: impl FnOnce(&mut dyn Store) -> Result<T>) -> Result<T> {
        self.broken.clone().map_or(Ok(()), Err)?;
        let was_open = std::mem::replace(&mut self.is_open, true);
        let begun = if was_open { Ok(()) } else { self.store.begin(Mode::Read) };
        begun.and_then(|()| work(self.store)).inspect_err(|error| self.broken = Some(error.clone()))
    }
}
