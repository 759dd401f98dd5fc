//! The handles on the ledger. Each edge gets only those that it needs.

use std::ops::Deref;

use super::store::Db;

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
