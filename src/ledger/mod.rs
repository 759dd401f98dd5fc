//! The ledger: the only place where state changes. Each command is one transaction, with its
//! audit entries and its notices.

mod admin;
mod audit;
mod payments;
mod queries;
pub mod store;

use std::{ops::Deref, sync::Arc};

use self::store::Db;
pub use self::{
    admin::{
        agents::{KeyHolder, KeyTerms},
        channel_leases::Holder,
        console_sessions::{ConsoleUser, LINK_LIFE, SESSION_LIFE},
        copy::{MoveOptions, back_up, move_ledger},
        grants::{ACCESS_LIFE, Binding, Consent, TOKEN_PREFIX, Tokens},
        pins::Drift,
        restores::WAY_ON,
    },
    payments::{
        approve::Deny,
        halts::no_such_agent,
        leases::Lease,
        outbox::Undelivered,
        preview::{Inspection, Outlook},
        reads::ReadPass,
        scratch::{ScratchDecision, ScratchLedger},
        step::{Admission, Claimant, Permit},
    },
    queries::{
        overview,
        search::{Filter, Page},
    },
    store::{KeptHead, LedgerError, Location, Opening, Result, Server, WriterThread, open_shared},
};
use crate::domain::Policy;
pub use crate::domain::{Objection, Ruling};

/// The whole ledger, for the gate and the command line. The edges get only the handles in it.
#[derive(Clone)]
pub struct Ledger {
    db: Db,
    pub queries: Queries,
    pub decisions: Decisions,
    pub cards: Cards,
    pub alerts: Alerts,
}

/// Reads the ledger, and can change nothing.
#[derive(Clone)]
pub struct Queries {
    db: Db,
}

/// Submits what a person asks for: to decide on a call, to halt or resume, or to sign in.
#[derive(Clone)]
pub struct Decisions {
    db: Db,
}

/// Books what a card issuer reports.
#[derive(Clone)]
pub struct Cards {
    db: Db,
}

/// Raises an alert about an upstream's server.
#[derive(Clone)]
pub struct Alerts {
    db: Db,
}

impl Ledger {
    pub fn open(
        location: Location,
        mut opening: Opening,
        policy: Arc<Policy>,
    ) -> Result<(Self, WriterThread)> {
        let (db, writer) = Db::new(opening.key.take(), policy);
        writer.spawn(location, opening).map(|thread| (Self::new(db), thread))
    }

    pub fn new(db: Db) -> Self {
        let (queries, decisions) = (Queries { db: db.clone() }, Decisions { db: db.clone() });
        Self {
            queries,
            decisions,
            cards: Cards { db: db.clone() },
            alerts: Alerts { db: db.clone() },
            db,
        }
    }
}

/// Outside the ledger, all that a `Db` offers is the policy in force, and news.
macro_rules! deref_to_db {
    ($($handle:ty),+) => {$(
        impl Deref for $handle {
            type Target = Db;

            fn deref(&self) -> &Db {
                &self.db
            }
        }
    )+};
}
deref_to_db!(Ledger, Queries, Decisions, Cards, Alerts);
