//! Which process holds each chat connection. A hold lasts as long as its process's lease.

use jiff::Timestamp;

use crate::ledger::{
    Lease, Ledger, Result,
    store::{Tx, params},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    Us,
    Another { lease_until: Timestamp },
}

impl Ledger {
    /// Takes the channel if its holder is gone. A lease from before the clock was put back seems to
    /// last, so the caller names as `silent` a holder that it has seen not to renew.
    pub async fn hold_channel(
        &self,
        channel: &'static str,
        lease: &Lease,
        silent: Option<Holder>,
    ) -> Result<Holder> {
        let (process, lease) = (lease.process.clone(), lease.clone());
        let living =
            move |tx: &mut Tx| Ok(tx.holder(channel, &process)?.filter(|it| Some(*it) != silent));
        if let Some(holder) = self.fetch(living.clone()).await? {
            return Ok(holder);
        }
        self.write(move |tx| {
            if let Some(holder) = living(tx)? {
                return Ok(holder);
            }
            tx.renew(&lease)?;
            let sql = "INSERT INTO channel_holders VALUES (?1, ?2) ON CONFLICT (channel) DO UPDATE SET process = ?2";
            tx.execute(sql, params![channel, &lease.process]).map(|()| Holder::Us)
        })
        .await
    }
}

impl Tx<'_> {
    fn holder(&mut self, channel: &str, ours: &str) -> Result<Option<Holder>> {
        let sql = "SELECT process, lease_until FROM channel_holders JOIN processes ON id = process WHERE channel = ?1 AND lease_until > ?2";
        let Some(row) = self.query_one(sql, params![channel, self.now])? else { return Ok(None) };
        let is_ours = row.text(0)? == ours;
        Ok(Some(if is_ours { Holder::Us } else { Holder::Another { lease_until: row.time(1)? } }))
    }
}
