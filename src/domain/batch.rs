//! A set of held calls that one code approves.

use serde::{Deserialize, Serialize};

use crate::domain::{
    digest::sha256,
    intent::{Intent, Status},
    intent_id::IntentId,
    money::{Money, sums},
};

/// As many as one chat message can list in full.
pub const MAX_MEMBERS: usize = 100;

/// Each member, with the round of asking in which it was shown, if it was waiting then.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Batch(pub Vec<(IntentId, Option<u32>)>);

impl Batch {
    /// Names exactly these intents, in whatever order they come.
    pub fn key(ids: &[IntentId]) -> String {
        let ids = std::collections::BTreeSet::from_iter(ids.iter().map(IntentId::as_str));
        sha256(Vec::from_iter(ids).join(" ").as_bytes())[7..39].to_owned()
    }

    /// Whether the intent still is what people were shown.
    pub fn shows(&self, intent: &Intent) -> bool {
        intent.status() == Status::AwaitingApproval
            && self.0.contains(&(intent.id.clone(), Some(intent.round)))
    }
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
    let line = |it: &Intent| format!("{} {}: {}", it.id, it.request.headline(), it.standing());
    std::iter::once(format!("Carried out: {}.", outline(&ran)))
        .chain(others.iter().map(line))
        .collect()
}
