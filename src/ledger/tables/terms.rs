//! The index by which `find` and `first_time` reach intents.

use crate::domain::{
    Intent, Status,
    payment::terms::{Field, Terms},
};
use crate::ledger::store::{Query, Result, Tx, params};

const TERMS_PER_INSERT: usize = 16;

pub fn is_known(term: &str) -> Query<bool> {
    let sql = "SELECT 1 FROM terms WHERE field = ?1 AND term = ?2 LIMIT 1";
    Query::exists(sql, params![Field::Known as i64, term])
}

/// Adds the terms that an intent has gained since it was `before`. Its row must be there.
pub fn insert_gained(tx: &mut Tx, intent: &Intent, before: Option<&Intent>) -> Result<()> {
    let gained = &terms_of(intent) - &before.map(terms_of).unwrap_or_default();
    for terms in Vec::from_iter(&gained).chunks(TERMS_PER_INSERT) {
        let mut values = params![&intent.id].to_vec();
        let mut rows = Vec::new();
        for (field, term) in terms {
            // One confirmed call is enough to make a value known, so that row names none.
            let seq = match field {
                Field::Known => "0",
                _ => "(SELECT seq FROM intents WHERE id = ?1)",
            };
            rows.push(format!("(?{}, ?{}, {seq})", values.len() + 1, values.len() + 2));
            values.extend(params![*field as i64, term]);
        }
        let rows = rows.join(", ");
        let sql =
            format!("INSERT INTO terms (field, term, seq) VALUES {rows} ON CONFLICT DO NOTHING");
        tx.execute(&sql, &values)?;
    }
    Ok(())
}

fn terms_of(intent: &Intent) -> Terms {
    let mut terms = intent.search_terms();
    if intent.status() == Status::Confirmed {
        terms.extend(intent.request.known_terms());
    }
    terms
}

/// Forgets these terms of the intent that has this number.
pub fn delete(tx: &mut Tx, seq: i64, terms: &Terms) -> Result<()> {
    for (field, term) in terms {
        let sql = "DELETE FROM terms WHERE field = ?1 AND term = ?2 AND seq = ?3";
        let seq = if *field == Field::Known { 0 } else { seq };
        tx.execute(sql, params![*field as i64, term, seq])?;
    }
    Ok(())
}
