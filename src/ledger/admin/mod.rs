//! What operators manage: keys, pins, sessions and copies of the ledger.

pub mod acts;
pub mod agents;
pub mod channel_leases;
pub mod console_sessions;
pub mod copy;
pub mod grants;
pub mod health;
pub mod pins;
mod processes;
pub mod restores;
