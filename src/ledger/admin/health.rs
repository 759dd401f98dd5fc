//! Keeps what the gateways report of their parts, and announces each fault and each return once.

use jiff::Timestamp;

use crate::domain::{
    Draft, Event, Lease, Notice, Part, Period, Policy,
    health::overall::{Reports, Unannounced},
    notices::announce,
};
use crate::ledger::{
    handles::{Ledger, Queries},
    run::tell,
    store::{Query, Result, params},
    tables::{halts, intents, outbox, processes},
};

/// A gateway that was last seen further ahead than this was seen before the clock was put back.
const LONGEST_SKEW: Period = Period::seconds(60);
/// This is more than one call usually writes.
const PADDING_BYTES: usize = 256 << 10;

impl Queries {
    pub async fn health(&self) -> Result<Vec<Part>> {
        let policy = self.policy();
        Ok(self.fetch(move |now| reports(&policy, now)).await?.parts(&self.policy()))
    }
}

impl Ledger {
    /// Fails in whatever way a call's write would, also on a disk that has room only for a small one.
    pub async fn probe(&self) -> Result<()> {
        self.write_durably(|tx| {
            let padding = "0".repeat(PADDING_BYTES);
            tx.execute("INSERT INTO probe (padding) VALUES (?1)", params![&padding])?;
            tx.execute("DELETE FROM probe", &[])
        })
        .await
    }

    pub async fn report_parts(&self, lease: &Lease, parts: &[Part]) -> Result<()> {
        let lease = lease.clone();
        let parts = serde_json::to_string(parts)?;
        self.write(move |tx| {
            processes::renew(tx, &lease)?;
            let sql = "UPDATE processes SET parts = ?2 WHERE id = ?1";
            tx.execute(sql, params![&lease.process, &parts])
        })
        .await
    }

    /// Any gateway may do this. The first to take the lock tells the channels.
    pub async fn announce_health(&self) -> Result<()> {
        let policy = self.policy();
        let (found, told) = self.fetch(move |now| reports(&policy, now).and(outages())).await?;
        if found.unannounced(&self.policy(), &told).is_empty() {
            return Ok(());
        }
        self.write(|tx| {
            let (found, told) = tx.get(reports(tx.policy, tx.now).and(outages()))?;
            let Unannounced { faults, returns } = found.unannounced(tx.policy, &told);
            for part in faults {
                tx.execute("INSERT INTO outages (part) VALUES (?1)", params![&part.title()])?;
                let details = Draft::of("part", part.title()).with("note", part.to_string());
                tx.record(Event::PartDown, details)?;
                tell(tx, |decider| announce::to_all(decider, None, &Notice::fault_in(&part)))?;
            }
            for title in returns {
                tx.execute("DELETE FROM outages WHERE part = ?1", params![&title])?;
                tx.record(Event::PartUp, Draft::of("part", &title))?;
                tell(tx, |decider| announce::to_all(decider, None, &Notice::return_of(&title)))?;
            }
            Ok(())
        })
        .await
    }
}

/// The titles of the parts whose fault has been announced, and whose return has not.
fn outages() -> Query<Vec<String>> {
    Query::texts("SELECT part FROM outages", &[])
}

fn reports(policy: &Policy, now: Timestamp) -> Query<Reports> {
    let sql = "SELECT parts FROM processes WHERE lease_until > ?1 AND seen_at < ?2";
    let gateways = Query::each(sql, params![now, LONGEST_SKEW.after(now)], |row| row.json(0));
    let sql = "SELECT seen_at FROM processes WHERE seen_at > 0 ORDER BY seen_at DESC LIMIT 1";
    let last_seen = Query::first(sql, &[], |row| row.time(0));
    let controls = halts::all().and(intents::breakers(policy, now));
    gateways.and(last_seen).and(outbox::failures()).and(controls).map(
        move |(((gateways, last_seen), failures), (halts, breakers))| Reports {
            now,
            gateways,
            last_seen,
            failures,
            halts,
            breakers,
        },
    )
}
