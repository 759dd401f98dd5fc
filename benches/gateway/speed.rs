//! Latency, throughput, memory and the time to start.

use std::time::{Duration, Instant};

use crate::{
    client::{Client, Until},
    median,
    rig::{Rig, SCRATCH, direct, peak_megabytes},
    targets::{at_least, at_most},
};

const ROUNDS: usize = 5;
const IN_FLIGHT: usize = 32;
const TURN: Until = Until::Elapsed(Duration::from_secs(1));

pub async fn against_the_peer() {
    let rigs: [Rig; 7] = std::array::from_fn(|_| Rig::new());
    let mut subjects: Vec<(&str, &str, Client)> = vec![
        ("Direct, stdio", "echo", direct().await),
        ("mcp-proxy 0.6.0, HTTP session", "echo/echo", rigs[0].peer().await),
        ("Read, stdio", "echo", rigs[1].over_stdio().await),
        ("Read, HTTP session", "echo", rigs[2].over_http(true).await),
        ("Read, HTTP stateless", "echo", rigs[3].over_http(false).await),
        ("Write, stdio", "pay", rigs[4].over_stdio().await),
        ("Write, HTTP session", "pay", rigs[5].over_http(true).await),
        ("Write, HTTP stateless", "pay", rigs[6].over_http(false).await),
    ];
    let mut samples = vec![Vec::new(); subjects.len()];
    for round in 0..=ROUNDS {
        for ((_, tool, client), samples) in subjects.iter_mut().zip(&mut samples) {
            let sample = (
                client.run(tool, 1, TURN).await.median_micros,
                client.run(tool, IN_FLIGHT, TURN).await.per_second,
            );
            // The first round only warms up.
            samples.extend((round > 0).then_some(sample));
        }
    }
    let figures: Vec<(f64, f64)> = samples
        .iter()
        .map(|all| (median(all.iter().map(|it| it.0)), median(all.iter().map(|it| it.1))))
        .collect();
    let (base, (peer_latency, peer_rate)) = (figures[0].0, figures[1]);
    println!(
        "| | Added median, µs | Against the peer | Calls/s at 32 | Against the peer | Peak MB |\n|---|---|---|---|---|---|"
    );
    for ((name, _, client), (latency, rate)) in subjects.iter().zip(figures) {
        let (added, memory) = (latency - base, peak_megabytes(&client.process).unwrap());
        println!(
            "| {name} | {added:.0} | {:.2} | {rate:.0} | {:.2} | {memory:.0} |",
            added / (peer_latency - base),
            rate / peer_rate
        );
        if name.starts_with("Read") {
            at_least(&format!("{name}: calls/s at 32, against the peer"), 0.5, rate / peer_rate);
        } else if name.starts_with("Write") {
            at_least(&format!("{name}: calls/s at 32, against the peer"), 0.16, rate / peer_rate);
        }
    }
}

pub async fn with_a_slow_disk() {
    let (library, source) = (
        format!("{SCRATCH}/slow_sync.so"),
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/gateway/slow_sync.c"),
    );
    assert!(
        std::process::Command::new("cc")
            .args(["-shared", "-fPIC", "-o", &library, source])
            .status()
            .unwrap()
            .success()
    );
    let mut rig = Rig::new();
    rig.env.push(("LD_PRELOAD", library));
    let (mut client, mut rates) = (rig.over_http(true).await, Vec::new());
    for _ in 0..ROUNDS {
        rates.push((
            client.run("pay", 1, TURN).await.per_second,
            client.run("pay", IN_FLIGHT, TURN).await.per_second,
        ));
    }
    let (one, many) = (median(rates.iter().map(|it| it.0)), median(rates.iter().map(|it| it.1)));
    at_least("Writes/s at 32 in flight against 1, 5 ms in each sync", 10.0, many / one);
    assert!(one < 100.0, "a write did not wait for two syncs");
    println!(
        "Writes/s with 5 ms in each sync: {one:.0} at 1 in flight, {many:.0} at 32: {:.1} times",
        many / one
    );
}

pub async fn memory() {
    let rig = Rig::new();
    let mut client = rig.over_http(true).await;
    for tool in ["echo", "pay"] {
        client.run(tool, IN_FLIGHT, Until::Elapsed(Duration::from_secs(10))).await;
    }
    println!(
        "Peak after 10 s each of reads and writes at 32 in flight: {:.0} MB",
        peak_megabytes(&client.process).unwrap()
    );
    at_most(
        "Peak memory under load, without children, MB",
        55.0,
        peak_megabytes(&client.process).unwrap(),
    );
    client.run("hold", IN_FLIGHT, Until::Calls(10_000)).await;
    client.run("pay", IN_FLIGHT, TURN).await;
    println!("Peak with 10,000 calls held: {:.0} MB", peak_megabytes(&client.process).unwrap());
}

pub async fn start() {
    let (used, mut times) = (Rig::new(), Vec::new());
    let time = async |rig: &Rig| {
        let began = Instant::now();
        let _client = rig.over_stdio().await;
        began.elapsed().as_secs_f64() * 1e3
    };
    for _ in 0..21 {
        times.push((time(&Rig::new()).await, time(&used).await));
    }
    let (first, later) = (median(times.iter().map(|it| it.0)), median(times.iter().map(|it| it.1)));
    println!(
        "From start to the answer to initialize: {later:.1} ms, or {first:.1} ms when it must create the ledger"
    );
}
