//! Drives the built binary, with PayPal's real server as its child, and asserts on what the
//! simulator received.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod support;

mod approvals;
mod audit;
mod bad_input;
mod budgets;
mod chat;
mod chat_delivery;
mod children;
mod configuration;
mod first_run;
mod outcomes;
mod paypal_tools;
mod repeats;
mod storage;
