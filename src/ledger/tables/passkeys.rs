//! The public keys of the passkeys that were made in the console.

use crate::domain::passkey::{Fingerprint, Passkey};
use crate::ledger::store::{Query, Result, Tx, params};

pub fn all() -> Query<Vec<Passkey>> {
    let sql = "SELECT credential, public_key, made_by, made_at FROM passkeys ORDER BY made_at";
    Query::each(sql, &[], |row| {
        Ok(Passkey {
            credential: row.parse(0)?,
            public_key: row.parse(1)?,
            made_by: row.string(2)?,
            made_at: row.time(3)?,
        })
    })
}

pub fn insert(tx: &mut Tx, passkey: &Passkey) -> Result<()> {
    let Passkey { credential, public_key, made_by, made_at } = passkey;
    let sql = "INSERT INTO passkeys (fingerprint, credential, public_key, made_by, made_at)
        VALUES (?1, ?2, ?3, ?4, ?5)";
    let [fingerprint, credential, public_key] =
        [passkey.fingerprint().to_string(), credential.to_string(), public_key.to_string()];
    tx.execute(sql, params![&fingerprint, &credential, &public_key, made_by, *made_at])
}

pub fn delete(tx: &mut Tx, key: &Fingerprint) -> Result<()> {
    tx.execute("DELETE FROM passkeys WHERE fingerprint = ?1", params![&key.to_string()])
}
