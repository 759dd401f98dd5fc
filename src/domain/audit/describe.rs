//! An exported entry in plain words, for terminals and pages.

use serde::Deserialize;
use serde_json::Value;

use crate::domain::{
    call::{facts::Facts, finding::Finding},
    values::{json::scalar_text, text::visible},
};

pub fn text_of(value: &Value) -> Option<String> {
    scalar_text(value).map(|text| visible(&text))
}

/// What an entry says beyond its event and the call that it is about.
pub fn particulars(entry: &Value) -> String {
    let (by, mut parts) = (&entry["by"], Vec::new());
    if let (Some(name), Some(via)) = (text_of(&by["name"]), text_of(&by["via"])) {
        let notes = [
            Some(text_of(&by["id"]).map_or(via.clone(), |id| format!("{via} {id}"))),
            (by["in_console"] == true).then(|| "in the console".to_owned()),
            (by["verified"] != true).then(|| "unverified".to_owned()),
            text_of(&by["up_to"]).map(|limit| format!("limit {limit}")),
        ];
        parts.push(format!(
            "by {name} ({})",
            notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
        ));
    }
    let lowering = text_of(&entry["lowered_from"]).zip(text_of(&entry["amount"]));
    parts.splice(0..0, lowering.map(|(from, to)| format!("from {from} to {to}")));
    let labelled = [
        ("code_from", "with a code from"),
        ("channel", "to"),
        ("provider_id", "as"),
        ("fingerprint", "as"),
        ("batch", "in the set"),
        ("tries_left", "tries left:"),
        ("away_until", "until"),
        ("before", "calls that ended before"),
    ];
    parts.extend(
        labelled
            .iter()
            .filter_map(|(name, label)| Some(format!("{label} {}", text_of(&entry[name])?))),
    );
    let counts = entry["counts"].as_object().into_iter().flatten();
    parts.extend(counts.map(|(event, count)| visible(&format!("{event}: {count}"))));
    let asked = text_of(&entry["asked"]["amount"]).zip(text_of(&entry["asked"]["merchant"]));
    parts.extend(asked.map(|(amount, merchant)| format!("{amount} at {merchant}")));
    let note = text_of(&entry["note"]).or_else(|| text_of(&entry["attached"]["note"]["value"]));
    parts.extend(note.map(|note| format!("({note})")));
    parts.join(" ")
}

/// What a decision found, or what an approver was shown.
pub fn findings_of(entry: &Value) -> Vec<Finding> {
    let attached = |name: &str| Deserialize::deserialize(&entry["attached"][name]["value"]).ok();
    attached("findings").or_else(|| attached("shown")).unwrap_or_default()
}

pub fn facts_of(entry: &Value) -> Option<Facts> {
    Facts::deserialize(&entry["attached"]["facts"]["value"]).ok()
}

/// The start of the digest of the policy that was in force.
pub fn short_policy(entry: &Value) -> String {
    text_of(&entry["policy"]).unwrap_or_default().chars().take(19).collect()
}
