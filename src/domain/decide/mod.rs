//! What a decision asks the ledger to store.

pub mod effect;
