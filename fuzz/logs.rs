//! No file makes a verifier panic, and only what was signed passes for signed.
#![no_main]

// The crate exports no library, so each target compiles the pure core in.
#[allow(dead_code, unused_imports)]
#[path = "../src/domain/mod.rs"]
mod domain;

use domain::{audit, values::json};
use serde_json::Value;

const KEY: &str = include_str!("../fixtures/format-1/public-key.txt");
const EXPORT: &str = include_str!("../fixtures/format-1/export.jsonl");

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = text.parse::<audit::Checkpoint>();
    let lines: Vec<Value> =
        text.lines().map_while(|line| serde_json::from_str(line).ok()).collect();
    lines.iter().for_each(|line| {
        drop((audit::describe::particulars(line), audit::describe::findings_of(line)))
    });
    let _ = verify_log(&lines, audit::Trust::default());
    let trust = || audit::Trust { public_keys: vec![KEY.parse().unwrap()], ..Default::default() };
    let signed =
        verify_log(&lines, trust()).map_or(0, |verified| verified.signed.unwrap().head.seq);
    let proven = if verify_bundle(&lines, &trust()).is_some() {
        &lines[1..]
    } else {
        &lines[..signed as usize]
    };
    for line in proven.iter().filter(|line| line.get("omitted").is_none()) {
        let original = EXPORT.lines().nth(line["seq"].as_u64().unwrap() as usize - 1).unwrap();
        let mut original: Value = serde_json::from_str(original).unwrap();
        if line["attached"].as_object().is_none_or(serde_json::Map::is_empty) {
            original["attached"] = line["attached"].clone();
        }
        assert!(original.as_object().unwrap().iter().all(|(name, value)| line[name] == *value));
        assert!(line.as_object().unwrap().iter().all(|(name, value)| original[name] == *value));
    }
});

fn verify_log(lines: &[Value], trust: audit::Trust) -> Option<audit::Verified> {
    let mut verifier = audit::Verifier::new(trust);
    lines.iter().try_for_each(|line| verifier.push(line.clone())).ok()?;
    verifier.finish().ok()
}

fn verify_bundle(lines: &[Value], trust: &audit::Trust) -> Option<audit::Proven> {
    let (header, lines) = lines.split_first()?;
    let mut verifier = audit::BundleVerifier::new(json::typed(header).ok()?, trust).ok()?;
    lines.iter().try_for_each(|line| verifier.push(line.clone())).ok()?;
    verifier.finish().ok()
}
