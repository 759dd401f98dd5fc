//! Every change to an intent, and what those changes rest on.

pub mod accounts;
pub mod approve;
pub mod batches;
pub mod budgets;
pub mod cards;
pub mod codes;
mod effects;
pub mod floods;
pub mod halts;
pub mod history;
pub mod holds;
pub mod intents;
pub mod leases;
pub mod notices;
pub mod outbox;
pub mod preview;
mod provider_keys;
pub mod reads;
pub mod recovery;
pub mod scratch;
pub mod step;
mod terms;
