//! `cargo bench [-- PART…]`, on Linux. Whatever is compared takes turns, round after round, so that
//! only ratios within one run are reported as meaningful. `docs/internals/benchmark.md` has the results.
#![allow(
    clippy::unwrap_used,
    clippy::panic,
    clippy::print_stdout,
    clippy::float_arithmetic,
    reason = "it reports on stdout, and no figure is money"
)]

mod client;
mod distant;
mod echo;
mod index;
mod limits;
mod model;
mod rig;
mod scale;
mod speed;
#[expect(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod targets;

const PARTS: [&str; 11] = [
    "database", "provider", "proxies", "sync", "memory", "start", "tools", "hold", "limits",
    "index", "scale",
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let asked: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if asked == ["echo"] {
        return echo::serve();
    }
    assert!(asked.iter().all(|part| PARTS.contains(&&**part)), "the parts are {PARTS:?}");
    for part in
        PARTS.into_iter().filter(|part| asked.is_empty() || asked.iter().any(|it| it == part))
    {
        println!("\n## {part}\n");
        match part {
            "database" => distant::database().await,
            "provider" => distant::provider().await,
            "proxies" => speed::against_the_peer().await,
            "sync" => speed::with_a_slow_disk().await,
            "memory" => speed::memory().await,
            "start" => speed::start().await,
            "tools" => model::start_to_tools().await,
            "hold" => model::a_long_hold().await,
            "limits" => limits::run().await,
            "index" => index::run().await,
            _ => scale::run().await,
        }
    }
    targets::print();
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
