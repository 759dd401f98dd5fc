//! The ledger: the only place where state changes. Each command is one transaction, with its
//! audit entries and its notices.

mod admit;
mod agents;
mod approve;
mod chain;
mod claim;
mod codes;
mod error;
mod halts;
mod history;
mod holders;
mod intents;
mod outbox;
mod pins;
mod policies;
mod processes;
mod recovery;
mod rehearsal;
mod settle;
mod spending;
mod sqlite;
mod store;
mod tx;
mod writer;

use std::{path::Path, sync::Arc};

use tokio::sync::watch;

pub use self::{
    admit::{Admission, Inspection, Preview, ReadPass},
    approve::{Approve, Objection, Ruling},
    claim::{Claimant, Permit},
    error::{LedgerError, Result},
    intents::Filter,
    outbox::Undelivered,
    pins::Drift,
    processes::Lease,
    rehearsal::{Rehearsal, Rehearsed},
    settle::Report,
    sqlite::open_shared,
};
use self::{
    sqlite::Sqlite,
    store::{Mode, Store},
    writer::Writer,
};
use crate::{audit::AuditKey, policy::Policy};

const FORMAT: i64 = 1;

#[derive(Clone)]
pub struct Ledger {
    writer: Writer,
    policy: watch::Sender<Arc<Policy>>,
}

impl Ledger {
    pub fn open(path: &Path, key: Option<AuditKey>, policy: Arc<Policy>) -> Result<Self> {
        let mut store = Sqlite::open(path)?;
        migrate(&mut store)?;
        let (policy, in_force) = watch::channel(policy);
        Ok(Self { writer: Writer::spawn(Box::new(store), key, in_force)?, policy })
    }

    /// Fails in whatever way a write would.
    pub async fn probe(&self) -> Result<()> {
        self.writer.run(Mode::Write, |_| Ok(())).await
    }
}

fn migrate(store: &mut dyn Store) -> Result<()> {
    if !store.has_table("schema_version")? {
        store.begin(Mode::Durable)?;
        // Another process may have won the race to create it.
        if !store.has_table("schema_version")? {
            store.execute_script(include_str!("schema.sql"))?;
        }
        store.execute("COMMIT", &[])?;
    }
    match store.query("SELECT version FROM schema_version", &[])?.first().map(|row| row.int(0)) {
        Some(Ok(FORMAT)) => Ok(()),
        Some(Ok(version)) if version > FORMAT => Err(LedgerError::Newer(version)),
        _ => Err(LedgerError::Damaged("its format number is missing".to_owned())),
    }
}
