//! Countersign: an MCP gateway in front of payment tools. `docs/architecture.md` is the map.

// The core: no I/O, no async, and time is an argument.
mod audit;
mod call;
mod code;
mod facts;
mod intent;
mod json;
mod money;
mod notice;
mod pin;
mod policy;
mod problem;
mod profile;
mod reconcile;
mod signing;
mod spending;
mod text;
mod vendor;
mod written;

// The only place where state changes, and the one path of a call.
mod gate;
mod ledger;

// The edges, which translate and never decide.
mod channels;
mod cli;
mod config;
mod console;
mod http;
mod mcp;
mod pipe;
mod providers;
mod random;
mod simulator;
mod upstream;
mod web;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}

#[cfg(test)]
mod testing {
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
