//! Drives the built binary, with PayPal's real server as its child, and asserts on what the
//! simulator received.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    clippy::print_stdout,
    reason = "tests fail by panicking, and report on stdout"
)]

mod support;

mod access;
mod approvals;
mod architecture;
mod audit;
mod bad_input;
mod books;
mod broker;
mod budgets;
mod cards;
mod chat;
mod chat_delivery;
mod children;
mod configuration;
mod console;
mod console_in_chromium;
mod crash;
mod credentials;
mod customers;
mod defaults;
mod desk;
mod distant;
mod erasure;
mod evidence;
mod facts;
mod first_run;
mod forgetting;
mod formats;
mod go_live;
mod health;
mod http;
mod interop;
mod limits;
mod live;
mod manual;
mod never_twice;
mod oauth;
mod operations;
mod outcomes;
mod overload;
mod passkeys;
mod passkeys_in_chromium;
mod payouts;
mod paypal_service;
mod paypal_tools;
mod policy_tools;
mod postgres;
mod profiles;
mod protocol;
mod providers;
mod providers_books;
mod queue;
mod real_clients;
mod recipes;
mod recovery;
mod release;
mod repeats;
mod retention;
mod scenarios;
mod scenarios_buying;
mod secrets;
mod sessions;
mod set_up;
mod shown;
mod sso;
mod storage;
mod stripe;
mod tampering;
mod tasks;
mod terminal;
mod tickets;
mod unanswered;
mod upstreams;
mod whole_books;
