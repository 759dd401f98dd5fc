//! Which process holds each chat connection, or keeps each index. A hold lasts as long as its process's lease.

use jiff::Timestamp;

use crate::domain::Lease;
use crate::ledger::{
    Ledger, Result,
    store::{Query, params},
    tables::processes,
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
        channel: &str,
        lease: &Lease,
        silent: Option<Holder>,
    ) -> Result<Holder> {
        let process = lease.process.clone();
        let channel = channel.to_owned();
        let name = channel.clone();
        let living = move |now| {
            let holder = holder(&name, process.clone(), now);
            holder.map(move |holder| holder.filter(|holder| Some(*holder) != silent))
        };
        if let Some(holder) = self.fetch(living.clone()).await? {
            return Ok(holder);
        }
        let lease = lease.clone();
        self.write(move |tx| {
            if let Some(holder) = tx.get(living(tx.now))? {
                return Ok(holder);
            }
            processes::renew(tx, &lease)?;
            let sql = "INSERT INTO channel_holders (channel, process) VALUES (?1, ?2)
                ON CONFLICT (channel) DO UPDATE SET process = ?2";
            tx.execute(sql, params![&channel, &lease.process]).map(|()| Holder::Us)
        })
        .await
    }
}

fn holder(channel: &str, ours: String, now: Timestamp) -> Query<Option<Holder>> {
    let sql = "SELECT process, lease_until FROM channel_holders JOIN processes ON id = process
        WHERE channel = ?1 AND lease_until > ?2";
    let found = Query::first(sql, params![channel, now], |row| Ok((row.string(0)?, row.time(1)?)));
    found.map(move |found| {
        let (process, lease_until) = found?;
        Some(if process == ours { Holder::Us } else { Holder::Another { lease_until } })
    })
}
