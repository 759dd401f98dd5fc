//! What a careless client costs, at ten times a usual load and at or past the limit. It fails if a
//! figure is above its cap.

use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    client::{Client, Until},
    rig::{Rig, peak_megabytes},
};

pub async fn run() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    println!("| Load | Result | Cap |\n|---|---|---|");
    messages().await;
    for calls in [60, 600] {
        refusals(calls).await;
    }
    for intents in [12, 50] {
        list(intents).await;
    }
    for calls in [320, 500_000] {
        let rig = Rig::new();
        let (mut client, before) = warm(rig.over_stdio().await).await;
        client.send_unread("echo", calls).await;
        report(
            &format!("Up to {calls} calls whose answers are never read"),
            growth(&client, before),
            "MB",
            150.0,
        );
    }
    crowds().await;
    for rules in [100, 1000] {
        reload(rules).await;
    }
}

fn report(load: &str, figure: f64, unit: &str, cap: f64) {
    println!("| {load} | {figure:.0} {unit} | {cap:.0} |");
    assert!(figure <= cap, "{load} is above its cap");
}

/// Returns the client once its upstream is up, with its peak of memory so far.
async fn warm(mut client: Client) -> (Client, f64) {
    client.run("echo", 1, Until::Calls(1)).await;
    let peak = peak_megabytes(&client.process).unwrap();
    (client, peak)
}

fn growth(client: &Client, before: f64) -> f64 {
    peak_megabytes(&client.process).unwrap() - before
}

fn millis(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

fn long_arguments(n: usize) -> String {
    format!(r#"{{"payment":"P{n}","amount":"1.00","note":"{}"}}"#, "x".repeat(1_000_000))
}

async fn messages() {
    let loads = [
        ("3,000 numbers", "0,".repeat(3000), "echoed"),
        ("16,000 objects, just within the limit", r#"{"a":0},"#.repeat(16_000), "echoed"),
        ("two million zeros", "0,".repeat(2_000_000), "50,000"),
    ];
    for (name, items, expected) in loads {
        for wire in ["stdio", "HTTP"] {
            let rig = Rig::new();
            let client =
                if wire == "HTTP" { rig.over_http(true).await } else { rig.over_stdio().await };
            let ((mut client, before), began) = (warm(client).await, Instant::now());
            assert!(
                client.ask("echo", &format!(r#"{{"items":[{items}0]}}"#)).await.contains(expected)
            );
            let load = format!("A message of {name}, over {wire}");
            report(&load, millis(began), "ms", 1000.0);
            report(&load, growth(&client, before), "MB", 100.0);
        }
    }
}

async fn refusals(calls: usize) {
    let rig = Rig::new();
    rig.edit(|text| text.replace("calls_per_minute = \"off\"", "calls_per_minute = 0"));
    let mut client = rig.over_stdio().await;
    for n in 0..calls {
        assert!(client.ask("pay", &long_arguments(n)).await.contains("for the minute"));
    }
    let sizes = ["countersign.db", "countersign.db-wal"]
        .map(|name| rig.path(name).metadata().unwrap().len());
    report(
        &format!("{calls} refused calls of 1 MB"),
        sizes.iter().sum::<u64>() as f64 / 1e6,
        "MB on disk",
        15.0,
    );
}

async fn list(intents: usize) {
    let rig = Rig::new();
    let mut filler = rig.over_stdio().await;
    let ledger = rusqlite::Connection::open(rig.path("countersign.db")).unwrap();
    for n in 0..intents {
        // An agent's room in the log holds two of these, so this stands for the hours between them.
        ledger.execute("DELETE FROM floods", []).unwrap();
        assert!(filler.ask("hold", &long_arguments(n)).await.contains("awaiting_approval"));
    }
    let (mut client, before) = warm(rig.over_stdio().await).await;
    assert_eq!(client.ask("countersign_list", "{}").await.matches("cs_").count(), intents);
    report(&format!("A list of {intents} intents of 1 MB"), growth(&client, before), "MB", 100.0);
}

async fn crowds() {
    for count in [320, 4100] {
        let rig = Rig::new();
        let (mut client, _) = warm(rig.over_http(true).await).await;
        let (_idle, began) = (client.idle_connections(count).await, Instant::now());
        client.run("pay", 1, Until::Calls(1)).await;
        report(&format!("A write behind {count} idle connections"), millis(began), "ms", 300.0);
    }
    for count in [320, 1024] {
        let rig = Rig::new();
        let (mut client, _) = warm(rig.over_stdio().await).await;
        client.send_unread("hang", count).await;
        let median = client.run("pay", 1, Until::Calls(5)).await.median_micros / 1e3;
        report(&format!("A write beside {count} reads that hang"), median, "ms", 300.0);
    }
}

/// The time includes the half second for which an edit must stand before it is read.
async fn reload(rules: usize) {
    let (rig, tools) = (Rig::new(), rules * 5);
    rig.edit(|text| {
        text.replace("currency =", &format!("env = {{ MORE_TOOLS = \"{tools}\" }}\ncurrency ="))
    });
    let (mut client, _) = warm(rig.over_stdio().await).await;
    let rule = |name: String| format!("[[rules]]\ntool = \"{name}\"\naction = \"refuse\"\n");
    let added: String = (1..rules).map(|n| rule(format!("more_{n}"))).collect();
    rig.edit(|text| text + &added + &rule("echo".to_owned()));
    let (began, mut last, mut longest) = (Instant::now(), Instant::now(), 0.0_f64);
    while client.ask("echo", "{}").await.contains("echoed") {
        longest = longest.max(millis(std::mem::replace(&mut last, Instant::now())));
    }
    let load = format!("{rules} rules reloaded against {tools} tools");
    report(&load, millis(began), "ms", 1000.0);
    report(&format!("The slowest call while {load}"), longest.max(millis(last)), "ms", 300.0);
}
