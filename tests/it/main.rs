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
mod crash;
mod facts;
mod first_run;
mod limits;
mod outcomes;
mod paypal_tools;
mod policy_tools;
mod recovery;
mod repeats;
mod scenarios;
mod storage;
