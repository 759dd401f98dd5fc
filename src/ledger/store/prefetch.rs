//! Keeps the rows that were fetched for a whole batch of commands at once, until a write could change them.
//!
//! A write outdates every query that names its table. Where both name their subjects, it outdates
//! only the queries that share one with it.

use std::collections::HashMap;

use super::{Row, Statement};

/// The values, such as ids and hashes, that pick out all the rows that a statement can touch.
/// `None` stands for any row.
pub type Subjects = Option<Vec<String>>;

#[derive(Default)]
pub struct Prefetched(HashMap<Statement, (Subjects, Vec<Row>)>);

impl Prefetched {
    pub fn keep(&mut self, queries: Vec<(Statement, Subjects)>, rows: Vec<Vec<Row>>) {
        self.0.extend(
            queries
                .into_iter()
                .zip(rows)
                .map(|((query, subjects), rows)| (query, (subjects, rows))),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn rows(&self, query: &Statement) -> Option<Vec<Row>> {
        self.0.get(query).map(|(_, rows)| rows.clone())
    }

    pub fn outdate(&mut self, write: &str, written: &Subjects) {
        let is_keyword =
            |word: &&str| matches!(*word, "INSERT" | "INTO" | "UPDATE" | "DELETE" | "FROM");
        let table = write.split_whitespace().find(|word| !is_keyword(word)).unwrap_or_default();
        self.0.retain(|query, (read, _)| {
            let are_apart = read
                .as_ref()
                .zip(written.as_ref())
                .is_some_and(|(read, written)| !read.iter().any(|it| written.contains(it)));
            are_apart || !query.sql.contains(table)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_last_only_while_no_write_can_have_changed_them() {
        let subjects = |name: Option<&str>| name.map(|it| vec![it.to_owned()]);
        let cases = [
            ("UPDATE intents SET x = 1", Some("a"), Some("a"), false),
            ("UPDATE intents SET x = 1", Some("a"), Some("b"), true),
            ("UPDATE intents SET x = 1", None, Some("b"), false),
            ("DELETE FROM intents", Some("a"), None, false),
            ("INSERT INTO intent_keys VALUES (1)", None, None, false),
            ("INSERT INTO halts VALUES (1)", None, None, true),
        ];
        for (write, read, written, lasts) in cases {
            let (mut kept, query) = (
                Prefetched::default(),
                Statement::new("SELECT 1 FROM intents JOIN intent_keys", &[]),
            );
            kept.keep(vec![(query.clone(), subjects(read))], vec![Vec::new()]);
            kept.outdate(write, &subjects(written));
            assert_eq!(kept.rows(&query).is_some(), lasts, "{write} {read:?} {written:?}");
        }
    }
}
