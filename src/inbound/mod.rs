//! Takes requests from agents, from people at a terminal or in a browser, and from providers.

mod age;
pub mod chat;
pub mod cli;
pub mod console;
mod csv;
mod form;
pub mod http;
pub mod logging;
pub mod mcp;
mod oauth;
pub mod reload;
pub mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Ignores poisoning, so that a panic in one request does not fail every later one.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
