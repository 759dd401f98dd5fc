//! A gateway joins the ledger, shows that it is still alive, and leaves.

use super::{agents::forget_expired_keys, grants::end_orphaned_grants};
use crate::domain::{
    Draft, Event, Lease, Need,
    approval::halt::LogLateHalts,
    payment::{room::LogSummaries, sweep::Sweep},
};
use crate::ledger::{
    handles::Ledger,
    run::decide,
    store::{Mode, Result},
    tables::{accounts, call_counts, challenges, halts, processes, windows},
};

impl Ledger {
    /// `agent` is the one whom this gateway serves without a key, if there is one.
    pub async fn join(&self, lease: &Lease, agent: Option<String>, details: Draft) -> Result<()> {
        let lease = lease.clone();
        self.write(move |tx| {
            processes::delete_dead(tx)?;
            processes::renew(tx, &lease)?;
            if let Some(name) = &agent {
                halts::insert_agent_name(tx, name)?;
            }
            for (_, account) in lease.upstreams.iter() {
                accounts::insert(tx, account, "")?;
            }
            windows::move_all(tx)?;
            tx.record(Event::GatewayStarted, details.with("process", &lease.process))
        })
        .await
    }

    /// Renews the lease, and does the upkeep that is due by the clock.
    pub async fn renew(&self, lease: &Lease) -> Result<()> {
        let lease = lease.clone();
        self.submit(Mode::Write, vec![Need::Summaries, Need::Halts], move |tx| {
            decide(tx, &LogSummaries { is_stopping: false })?;
            decide(tx, &LogLateHalts)?;
            end_orphaned_grants(tx)?;
            processes::renew(tx, &lease)?;
            forget_expired_keys(tx)?;
            call_counts::delete_old(tx)?;
            challenges::delete_expired(tx)?;
            windows::move_all(tx)
        })
        .await
    }

    pub async fn leave(&self, lease: &Lease) -> Result<()> {
        let process = lease.process.clone();
        self.write_durably(move |tx| {
            processes::end(tx, &process)?;
            decide(tx, &LogSummaries { is_stopping: true })?;
            tx.record(Event::GatewayStopped, Draft::of("process", &process))?;
            decide(tx, &Sweep)
        })
        .await
    }
}
