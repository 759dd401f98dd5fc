//! The audit chain in the ledger.

pub mod chain;
pub mod checkpoints;
pub mod policies;
pub mod prune;
mod state;
