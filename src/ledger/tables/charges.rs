//! What each charge to a payment card counts for in the budgets, and from when.

use super::windows::{self, Sum};
use crate::domain::{FOREVER, Intent};
use crate::ledger::store::{Result, Tx, params};

pub fn replace(tx: &mut Tx, intent: &Intent) -> Result<()> {
    let sql = "DELETE FROM charges WHERE intent = ?1 RETURNING pool, counted, counted_at";
    for old in tx.query(sql, params![&intent.id])? {
        let sum = Sum { pool: old.string(0)?, calls: 0, minor: old.int(1)?, at: old.maybe_int(2) };
        windows::recount(tx, Some(sum), None)?;
    }
    let pool = Sum::of(intent)?.pool;
    let target = intent.request.comparable_target();
    let charges = intent.card.iter().flat_map(|card| card.counted());
    for (charge, minor) in charges.filter(|(_, minor)| *minor > 0) {
        let at = if charge.held > 0 { FOREVER } else { charge.at.as_millisecond() };
        tx.execute(
            "INSERT INTO charges (intent, target, customer, pool, counted, counted_at)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            params![&intent.id, target.as_deref(), intent.request.customer(), &pool, minor, at],
        )?;
        let sum = Sum { pool: pool.clone(), calls: 0, minor, at: Some(at) };
        windows::recount(tx, None, Some(sum))?;
    }
    Ok(())
}
