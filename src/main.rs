//! Countersign: an MCP gateway in front of payment tools. `docs/architecture.md` is the map.

mod domain;

// The only place where state changes, and the one path of a call.
mod gate;
mod ledger;

// The edges, which translate and never decide.
mod channels;
mod cli;
mod config;
mod console;
mod mcp;
mod providers;
mod simulator;
mod system;
mod upstream;
mod web;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
