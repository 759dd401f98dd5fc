//! The gateways that are alive, and the upstreams that each can send to.

use jiff::Timestamp;

use crate::domain::{Account, Lease};
use crate::ledger::store::{Query, Result, Tx, params};

pub const LIVING: &str = "SELECT upstreams FROM processes WHERE lease_until > ?1";

/// The upstreams of all living gateways.
pub fn served_upstreams(now: Timestamp) -> Query<Vec<(String, Account)>> {
    Query::each(LIVING, params![now], |row| row.json::<Vec<_>>(0)).map(|lists| lists.concat())
}

/// The many claims of one transaction renew a lease only once.
pub fn renew(tx: &mut Tx, lease: &Lease) -> Result<()> {
    if tx.renewed.as_ref() == Some(&lease.process) {
        return Ok(());
    }
    tx.renewed = Some(lease.process.clone());
    let sql = "INSERT INTO processes (id, lease_until, upstreams, parts, seen_at)
        VALUES (?1, ?2, ?3, '[]', ?4)
        ON CONFLICT (id) DO UPDATE SET lease_until = ?2, seen_at = ?4";
    let upstreams = serde_json::to_string(&lease.upstreams)?;
    tx.execute(sql, params![&lease.process, lease.length.after(tx.now), &upstreams, tx.now])
}

pub fn end(tx: &mut Tx, process: &str) -> Result<()> {
    tx.renewed = None;
    let sql = "UPDATE processes SET lease_until = 0, seen_at = ?2 WHERE id = ?1";
    tx.execute(sql, params![process, tx.now])
}

pub fn delete_dead(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM processes WHERE lease_until < ?1", params![tx.now])
}
