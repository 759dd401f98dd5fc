//! Keeps the index by which `find` and `first_time` reach intents.

use crate::domain::{
    Intent, Request, Status,
    terms::{Field, Terms},
};
use crate::ledger::{
    Result,
    db::{Tx, params},
};

impl Tx<'_> {
    /// Adds the terms that an intent has gained since it was `before`.
    pub fn index(&mut self, seq: i64, intent: &Intent, before: Option<&Intent>) -> Result<()> {
        let all = |it: &Intent| {
            let known = (it.status() == Status::Confirmed).then(|| it.request.known_terms());
            Terms::from_iter(it.search_terms().into_iter().chain(known.into_iter().flatten()))
        };
        for (field, term) in all(intent).difference(&before.map(all).unwrap_or_default()) {
            // One confirmed call is enough to make a value known.
            let seq = if *field == Field::Known { 0 } else { seq };
            self.execute(
                "INSERT INTO terms VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING",
                params![*field as i64, term, seq],
            )?;
        }
        Ok(())
    }

    /// Forgets the names, addresses and references by which an intent could be found.
    pub fn unindex(&mut self, seq: i64, intent: &Intent) -> Result<()> {
        for (field, term) in intent.search_terms().iter().filter(|(field, _)| *field == Field::Text)
        {
            self.execute(
                "DELETE FROM terms WHERE field = ?1 AND term = ?2 AND seq = ?3",
                params![*field as i64, term, seq],
            )?;
        }
        Ok(())
    }

    pub fn known_terms(&mut self, request: &Request) -> Result<Vec<String>> {
        let (sql, mut known) =
            ("SELECT term FROM terms WHERE field = ?1 AND term = ?2 LIMIT 1", Vec::new());
        for term in self.policy.first_time_terms(request) {
            known.extend(self.query_texts(sql, params![Field::Known as i64, &term])?);
        }
        Ok(known)
    }
}
