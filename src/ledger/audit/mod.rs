//! The audit chain in the ledger.

pub mod chain;
pub mod checkpoints;
mod erase;
pub mod policies;
pub mod prune;
mod state;
