//! Countersign: an MCP gateway in front of payment tools. `docs/internals/architecture.md` is the map.

mod app;
mod config;
mod domain;
mod gate;
mod inbound;
mod ledger;
mod outbound;
mod simulator;
mod system;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    app::main()
}

#[cfg(test)]
#[path = "../tests/simulation/mod.rs"]
mod simulation;
