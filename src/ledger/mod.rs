//! The ledger: the only place where state changes. Each command is one transaction, with its
//! audit entries and its notices.

mod admin;
mod audit;
mod db;
mod payments;
mod queries;

use std::sync::Arc;

use tokio::sync::watch;

use self::db::{Mode, Writer};
pub use self::{
    admin::{
        console_sessions::{ConsoleUser, LINK_LIFE, SESSION_LIFE},
        copy::{MoveOptions, back_up, move_ledger},
        pins::Drift,
    },
    db::{LedgerError, Location, Result, Server, open_shared},
    payments::{
        admit::{Admission, Inspection, Preview, ReadPass},
        approve::{Approve, Objection, Ruling},
        claim::{Claimant, Permit},
        leases::Lease,
        outbox::Undelivered,
        scratch::{ScratchDecision, ScratchLedger},
        settle::Report,
    },
    queries::{
        overview,
        search::{Filter, Page},
    },
};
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
