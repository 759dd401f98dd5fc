//! The definition of each tool that a person has accepted, and the one last seen.

use crate::domain::Pin;
use crate::ledger::store::{Query, Result, Tx, params};

/// Stands in the `tool` column to say that an upstream has been seen, even one with no tools.
const SEEN: &str = "";
const INSERT: &str = "INSERT INTO pins (upstream, tool, pinned_digest, pinned, seen_digest, seen)";

/// It is empty for a new tool, and `None` for an upstream that has never been seen.
pub fn accepted_digest(upstream: &str, tool: &str) -> Query<Option<String>> {
    let sql = "SELECT pinned_digest FROM pins
        WHERE upstream = ?1 AND tool IN (?2, ?3) ORDER BY tool DESC LIMIT 1";
    Query::first(sql, params![upstream, tool, SEEN], |row| row.string(0))
}

/// Returns true if the upstream had not been seen before.
pub fn insert_upstream(tx: &mut Tx, upstream: &str) -> Result<bool> {
    let sql = format!(
        "{INSERT} VALUES (?1, ?2, '', 'null', '', 'null') ON CONFLICT DO NOTHING RETURNING tool"
    );
    Ok(tx.query_one(&sql, params![upstream, SEEN])?.is_some())
}

/// Returns true if the definition is neither accepted nor already noted.
pub fn note_seen(tx: &mut Tx, upstream: &str, pin: &Pin, accept: bool) -> Result<bool> {
    let (digest, definition) = if accept { (&*pin.digest, &*pin.definition) } else { ("", "null") };
    let sql = format!(
        "{INSERT} VALUES (?1, ?2, ?3, ?4, ?5, ?6)
         ON CONFLICT (upstream, tool) DO UPDATE SET seen_digest = ?5, seen = ?6
         WHERE pins.seen_digest <> ?5 RETURNING pinned_digest"
    );
    let values = params![upstream, &pin.tool, digest, definition, &pin.digest, &pin.definition];
    Ok(tx.query_one(&sql, values)?.is_some_and(|row| row.maybe_text(0) != Some(&pin.digest)))
}
