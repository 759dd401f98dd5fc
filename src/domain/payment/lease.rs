//! Leases say which gateways are alive, and so who may still be sending a call.

use std::sync::Arc;

use crate::domain::{call::account::Account, values::parse::Period};

/// A gateway process's promise to show, within this length of time, that it is still alive.
#[derive(Clone, Debug)]
pub struct Lease {
    pub process: String,
    pub length: Period,
    /// The name and the account of each upstream that it can send to.
    pub upstreams: Arc<[(String, Account)]>,
}

/// The process that would send a call, and how it would send it.
#[derive(Clone, Debug)]
pub struct Claimant {
    pub lease: Lease,
    /// How long it may take, once the call has left, to report on it.
    pub timeout: Period,
    /// Whether the provider would get an idempotency key.
    pub keyed: bool,
}
