//! A deterministic simulation. From one seed it runs the real gate and ledger in several gateways,
//! in an order of events that the seed picks, and judges every step by the provider's books.
//!
//! `SIMULATION_SEEDS` is a count, a range such as `700..800`, or both ends of one seed (`7..8`).
//! `SIMULATION_SECONDS` ends a long run early.

mod child;
mod ending;
mod judge;
mod people;
mod process;
mod provider;
mod shop;
mod world;

use std::{
    collections::BTreeMap,
    env,
    panic::{AssertUnwindSafe, catch_unwind},
    time::Instant,
};

use self::{process::Database, world::World};

const USUAL_SEEDS: u64 = 50;
/// So many seeds meet every case that the judge knows. `.ci/run` runs them.
const ENOUGH_SEEDS: u64 = 300;

#[test]
#[expect(clippy::print_stdout, reason = "a long run reports what it has covered")]
fn no_order_of_events_pays_twice() {
    let asked = env::var("SIMULATION_SEEDS").unwrap_or(USUAL_SEEDS.to_string());
    let (first, end) = asked.split_once("..").unwrap_or(("0", &asked));
    let seconds = env::var("SIMULATION_SECONDS").map_or(u64::MAX, |it| it.parse().unwrap());
    let (began, mut database, mut totals) = (Instant::now(), Database::new(), BTreeMap::new());
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut world = World::new(seed, &mut database);
        let verdict = catch_unwind(AssertUnwindSafe(|| world.run()));
        if let Err(fault) = verdict.unwrap_or(Err("it panicked".to_owned())) {
            panic!("{}\n\nseed {seed} failed: {fault}", world.story().join("\n"));
        }
        for name in world.coverage().into_iter().chain(["seeds"]) {
            *totals.entry(name).or_insert(0_u64) += 1;
        }
        if began.elapsed().as_secs() >= seconds {
            break;
        }
    }
    println!("{totals:#?}");
    // A simulation in which nothing much happens would prove nothing.
    if totals["seeds"] >= ENOUGH_SEEDS {
        let missed = Vec::from_iter(judge::CASES.iter().filter(|it| !totals.contains_key(*it)));
        assert!(missed.is_empty(), "no seed met {missed:?}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    let mut database = Database::new();
    let mut story = |seed| {
        let mut world = World::new(seed, &mut database);
        world.run().unwrap();
        world.story()
    };
    let first = story(7);
    assert_ne!(story(8), first);
    assert_eq!(story(7), first);
}
