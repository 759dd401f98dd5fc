//! The ledger: the only place where state changes. It loads what a command needs, lets the core
//! decide, and stores the effects, all in one transaction. Start at `run.rs`.

mod admin;
mod audit;
mod commands;
mod deliveries;
mod handles;
mod index;
mod load;
mod permit;
mod queries;
mod run;
mod save;
mod scratch;
pub mod store;
mod tables;

use std::sync::Arc;

use self::store::Db;
pub use self::{
    admin::{
        agents::{AgentRecord, KeyHolder, KeyTerms},
        channel_leases::Holder,
        console_sessions::{ConsoleUser, LINK_LIFE, SESSION_LIFE},
        copy::{MoveOptions, back_up, move_ledger},
        grants::{ACCESS_LIFE, Binding, Consent, TOKEN_PREFIX, Tokens},
        pins::Drift,
    },
    audit::prune::Pruned,
    deliveries::Undelivered,
    handles::{Alerts, Cards, Decisions, Ledger, Queries},
    permit::{Permit, ReadPass, Spent, Ticket},
    queries::{
        customer::Holdings,
        overview,
        search::{Filter, Page},
    },
    run::Admission,
    scratch::{ScratchDecision, ScratchLedger},
    store::{KeptHead, LedgerError, Location, Opening, Result, Server, WriterThread, open_shared},
    tables::codes::OpenCodes,
};
use crate::domain::Policy;

impl Ledger {
    pub fn open(
        location: Location,
        mut opening: Opening,
        policy: Arc<Policy>,
    ) -> Result<(Self, WriterThread)> {
        let (db, writer) = Db::new(opening.key.take(), policy);
        writer.spawn(location, opening).map(|thread| (Self::new(db), thread))
    }
}
