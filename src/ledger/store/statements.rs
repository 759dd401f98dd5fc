//! Runs a transaction's statements. A remote store gets its reads in one batch, and its writes in another.

use super::{Mode, Param, Result, Row, Statement, Store, Tx};

impl Tx<'_> {
    pub fn is_planning(&self) -> bool {
        self.plan.is_some()
    }

    /// On a remote store this only queues the write, and a later read or the commit reports its failure.
    pub fn execute(&mut self, sql: &str, params: &[Param]) -> Result<()> {
        self.note_write(sql);
        self.on_store(|store| store.defer(sql, params))
    }

    pub fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        if !sql.starts_with("SELECT") {
            self.note_write(sql);
        } else if let Some(plan) = &mut self.plan {
            plan.insert(Statement::new(sql, params), self.subjects.clone());
        } else if !self.prefetched.is_empty()
            && let Some(rows) = self.prefetched.rows(&Statement::new(sql, params))
        {
            // The simulation holds every prefetched answer against the store's own.
            #[cfg(test)]
            assert_eq!(rows, self.store.query(sql, params)?, "{sql}");
            return Ok(rows);
        }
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

    /// The one number that `sql` selects, or `None` if it is null or there is no row.
    pub fn query_int(&mut self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        Ok(self.query_one(sql, params)?.and_then(|row| row.maybe_int(0)))
    }

    /// The first column of each row that `sql` selects.
    pub fn query_texts(&mut self, sql: &str, params: &[Param]) -> Result<Vec<String>> {
        self.query(sql, params)?.iter().map(|row| row.string(0)).collect()
    }

    /// Promises that each row which `work` reads or writes has one of these values. A write then
    /// leaves in place what has been prefetched about other subjects.
    pub fn about<T>(
        &mut self,
        subjects: &[Option<&str>],
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let subjects = self
            .store
            .is_remote()
            .then(|| subjects.iter().flatten().map(|it| (*it).to_owned()).collect());
        let outer = std::mem::replace(&mut self.subjects, subjects);
        let result = work(self);
        self.subjects = outer;
        result
    }

    fn note_write(&mut self, sql: &str) {
        self.writes += 1;
        if !self.prefetched.is_empty() {
            self.prefetched.outdate(sql, &self.subjects);
        }
    }

    fn on_store<T: Default>(
        &mut self,
        work: impl FnOnce(&mut dyn Store) -> Result<T>,
    ) -> Result<T> {
        if self.is_planning() {
            return Ok(T::default());
        }
        self.broken.clone().map_or(Ok(()), Err)?;
        let begun = if std::mem::replace(&mut self.is_open, true) {
            Ok(())
        } else {
            self.store.begin(Mode::Read)
        };
        begun.and_then(|()| work(self.store)).inspect_err(|error| self.broken = Some(error.clone()))
    }
}
