//! The ledger: the only place where state changes. Each command is one transaction, with its
//! audit entries and its notices.

mod admit;
mod agents;
mod approve;
mod budgets;
mod cards;
mod chain;
mod checkpoints;
mod claim;
mod codes;
mod copy;
mod error;
mod halts;
mod history;
mod holders;
mod intents;
mod outbox;
pub mod overview;
mod pins;
mod policies;
mod processes;
mod prune;
mod recovery;
mod rehearsal;
mod search;
mod settle;
mod store;
mod tx;
mod visits;
mod writer;

use std::sync::Arc;

use tokio::sync::watch;

pub use self::{
    admit::{Admission, Inspection, Preview, ReadPass},
    approve::{Approve, Objection, Ruling},
    claim::{Claimant, Permit},
    copy::{Mover, back_up, move_ledger},
    error::{LedgerError, Result},
    outbox::Undelivered,
    pins::Drift,
    processes::Lease,
    rehearsal::{Rehearsal, Rehearsed},
    search::{Filter, Page},
    settle::Report,
    store::{Location, Server, open_shared},
    visits::{LINK_LIFE, SESSION_LIFE, Visitor},
};
use self::{store::Mode, writer::Writer};
use crate::domain::{audit::AuditKey, policy::Policy};

#[derive(Clone)]
pub struct Ledger {
    writer: Writer,
    policy: watch::Sender<Arc<Policy>>,
}

impl Ledger {
    pub fn open(location: Location, key: Option<AuditKey>, policy: Arc<Policy>) -> Result<Self> {
        let (policy, in_force) = watch::channel(policy);
        Ok(Self { writer: Writer::spawn(location, key, in_force)?, policy })
    }

    /// Fails in whatever way a write would.
    pub async fn probe(&self) -> Result<()> {
        self.writer.run(Mode::Write, |_| Ok(())).await
    }
}
