//! Keeps the index by which `find` and `first_time` reach intents.

use crate::domain::{
    Intent, Request, Status,
    payment::terms::{Field, Terms},
};
use crate::ledger::{
    Result,
    store::{Tx, params},
};

const TERMS_PER_INSERT: usize = 16;

impl Tx<'_> {
    /// Adds the terms that an intent has gained since it was `before`.
    pub fn index(&mut self, seq: i64, intent: &Intent, before: Option<&Intent>) -> Result<()> {
        let all = |it: &Intent| {
            let known = (it.status() == Status::Confirmed).then(|| it.request.known_terms());
            Terms::from_iter(it.search_terms().into_iter().chain(known.into_iter().flatten()))
        };
        let gained = &all(intent) - &before.map(all).unwrap_or_default();
        for terms in Vec::from_iter(&gained).chunks(TERMS_PER_INSERT) {
            // One confirmed call is enough to make a value known.
            let values = terms.iter().flat_map(|(field, term)| {
                *params![*field as i64, term, if *field == Field::Known { 0 } else { seq }]
            });
            let rows = (0..terms.len())
                .map(|n| format!("(?{}, ?{}, ?{})", 3 * n + 1, 3 * n + 2, 3 * n + 3));
            let sql = format!(
                "INSERT INTO terms VALUES {} ON CONFLICT DO NOTHING",
                Vec::from_iter(rows).join(", ")
            );
            let subjects = Vec::from_iter(terms.iter().map(|(_, term)| Some(term.as_str())));
            self.about(&subjects, |tx| tx.execute(&sql, &Vec::from_iter(values)))?;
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
            known.extend(self.about(&[Some(&term)], |tx| {
                tx.query_texts(sql, params![Field::Known as i64, &term])
            })?);
        }
        Ok(known)
    }
}
