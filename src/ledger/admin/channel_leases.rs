//! Which process holds each chat connection. A hold lasts as long as its process's lease.

use crate::ledger::{
    Lease, Ledger, Result,
    db::{Tx, params},
};

impl Ledger {
    /// Whether this process holds the channel. It takes one whose holder is gone.
    pub async fn hold_channel(&self, channel: &'static str, lease: &Lease) -> Result<bool> {
        if let Some(holder) = self.read(move |tx| tx.holder(channel)).await? {
            return Ok(holder == lease.process);
        }
        let lease = lease.clone();
        self.write(move |tx| {
            if let Some(holder) = tx.holder(channel)? {
                return Ok(holder == lease.process);
            }
            tx.renew(&lease)?;
            let sql = "INSERT INTO channel_holders VALUES (?1, ?2)
                ON CONFLICT (channel) DO UPDATE SET process = ?2";
            tx.execute(sql, params![channel, &lease.process])?;
            Ok(true)
        })
        .await
    }
}

impl Tx<'_> {
    fn holder(&mut self, channel: &str) -> Result<Option<String>> {
        let sql = "SELECT process FROM channel_holders JOIN processes ON id = process
            WHERE channel = ?1 AND lease_until > ?2";
        Ok(self.query_texts(sql, params![channel, self.now])?.pop())
    }
}
