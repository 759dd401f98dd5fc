//! A set of held calls that one code approves.

use std::collections::BTreeSet;

use crate::domain::{
    payment::{intent::Intent, intent_id::IntentId},
    values::{
        digest::sha256,
        money::{Money, sums},
    },
};

/// As many as one chat message can list in full.
pub const MAX_MEMBERS: usize = 100;

/// Names the set of exactly these intents, in whatever order they come.
pub fn set_key(ids: &[IntentId]) -> String {
    let ids = BTreeSet::from_iter(ids.iter().map(IntentId::as_str));
    sha256(Vec::from_iter(ids).join(" ").as_bytes())[7..39].to_owned()
}

/// The count, the total and the largest, as in `3 calls, 45.00 USD in all, the largest 20.00 USD`.
pub fn outline(intents: &[Intent]) -> String {
    let amounts = || intents.iter().filter_map(|it| it.request.amount);
    let totals = sums(amounts());
    let largest = |total: &Money| {
        amounts().filter(|it| it.currency() == total.currency()).max_by_key(|it| it.minor())
    };
    let list =
        |amounts: Vec<Money>| Vec::from_iter(amounts.iter().map(Money::to_string)).join(" and ");
    let count = format!("{} call{}", intents.len(), if intents.len() == 1 { "" } else { "s" });
    if totals.is_empty() {
        return count;
    }
    let largest = list(totals.iter().filter_map(largest).collect());
    format!("{count}, {} in all, the largest {largest}", list(totals))
}

/// Says how many of a set have run, and names each of the others.
pub fn results(intents: &[Intent]) -> Vec<String> {
    let (ran, others): (Vec<_>, Vec<_>) = intents.iter().cloned().partition(Intent::has_run);
    let line = |it: &Intent| format!("{} {}: {}", it.id, it.title(), it.standing());
    std::iter::once(format!("Carried out: {}.", outline(&ran)))
        .chain(others.iter().map(line))
        .collect()
}
