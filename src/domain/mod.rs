//! The pure core. It does no I/O, has no async code, and takes the time as an argument.

pub mod account;
pub mod audit;
pub mod call;
pub mod code;
pub mod digest;
pub mod facts;
pub mod finding;
pub mod intent;
pub mod intent_id;
pub mod json;
pub mod money;
pub mod notice;
pub mod outcome;
pub mod parse;
pub mod person;
pub mod pin;
pub mod policy;
pub mod problem;
pub mod profile;
pub mod reconcile;
pub mod summary;
pub mod text;
pub mod vendor;
pub mod virtual_card;
pub mod webhook_signature;

#[cfg(test)]
pub mod testing {
    use proptest::test_runner::{Config, RngSeed};

    /// The same cases on every run, so that a failure can be repeated.
    pub fn seeded() -> Config {
        Config {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        }
    }
}
