//! Which accounts the ledger has met, and which merchant each has been seen to belong to.

use crate::domain::{Account, CREDENTIALS, Intent, Merchants};
use crate::ledger::{
    Result,
    store::{Mode, Row, Tx, params},
};

impl Tx<'_> {
    /// What is known of the accounts that could be `own`'s merchant's.
    pub fn merchants(&mut self, own: &Account) -> Result<Merchants> {
        if !own.id.starts_with(CREDENTIALS) {
            return Ok(Merchants::default());
        }
        let read = |row: &Row| {
            let account = Account { environment: row.parse(0)?, id: row.string(1)? };
            Ok((account, row.string(2)?))
        };
        let rows = self.query("SELECT environment, account, merchant FROM accounts", &[])?;
        rows.iter().map(read).collect::<Result<_>>().map(Merchants)
    }

    /// An empty `merchant` says only that the account has been used.
    pub fn note_account(&mut self, account: &Account, merchant: &str) -> Result<()> {
        if self.mode != Mode::Read {
            let sql = "INSERT INTO accounts VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            self.execute(sql, params![account.environment.as_str(), &account.id, merchant])?;
        }
        Ok(())
    }

    /// The intents that an upstream is to work on: its own, and those left under its former
    /// credentials, unless a living gateway still has those. `clause` has the time as `?4`.
    pub fn intents_for(
        &mut self,
        upstream: &str,
        own: &Account,
        clause: &str,
    ) -> Result<Vec<Intent>> {
        let merchants = self.merchants(own)?;
        let mut accounts = Vec::from_iter(merchants.aliases(own));
        if !accounts.is_empty() {
            let served = self.served_upstreams()?;
            accounts.retain(|it| !served.contains(&(upstream.to_owned(), (*it).clone())));
        }
        let clause = format!("upstream = ?1 AND environment = ?2 AND account = ?3 AND {clause}");
        let mut intents = Vec::new();
        for Account { environment, id } in accounts.into_iter().chain([own]) {
            intents.extend(
                self.intents_where(&clause, params![upstream, environment.as_str(), id, self.now])?,
            );
        }
        Ok(intents)
    }
}
