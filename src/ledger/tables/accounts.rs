//! Which accounts the ledger has met, and which merchant each has been seen to belong to.

use crate::domain::{Account, Merchants};
use crate::ledger::store::{Query, Result, Row, Tx, params};

pub fn all() -> Query<Merchants> {
    let read = |row: &Row| {
        let account = Account { environment: row.parse(0)?, id: row.string(1)? };
        Ok((account, row.string(2)?))
    };
    Query::each("SELECT environment, account, merchant FROM accounts", &[], read).map(Merchants)
}

/// An empty `merchant` says only that the account has been used.
pub fn insert(tx: &mut Tx, account: &Account, merchant: &str) -> Result<()> {
    let sql = "INSERT INTO accounts (environment, account, merchant) VALUES (?1, ?2, ?3)
        ON CONFLICT DO NOTHING";
    tx.execute(sql, params![account.environment.as_str(), &account.id, merchant])
}
