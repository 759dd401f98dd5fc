//! What a person had before them when they said yes, and what has got worse since.

use serde::{Deserialize, Serialize};

use super::Intent;
use crate::domain::{
    call::{
        facts::Facts,
        finding::{Finding, Kind, Verdict},
    },
    payment::intent_id::IntentId,
    values::{digest::sha256, money::Money},
};

/// What one message or prompt displayed about one call. A yes covers this and no more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shown {
    pub intent: IntentId,
    pub round: u32,
    /// The call's hash.
    pub call: String,
    pub findings: Vec<Finding>,
    pub facts: Option<Facts>,
}

impl Shown {
    /// For a message that displays all of the intent.
    pub fn of(intent: &Intent) -> Self {
        Self {
            intent: intent.id.clone(),
            round: intent.round,
            call: intent.request.hash.clone(),
            findings: intent.findings.clone(),
            facts: intent.request.facts.clone(),
        }
    }

    /// Whether people are still being asked the question that this displayed.
    pub fn is_current(&self, intent: &Intent) -> bool {
        self.intent == intent.id && self.round == intent.round && self.call == intent.request.hash
    }
}

/// Names the questions that are being asked about these calls. It changes when any of them does.
pub fn version_of(intents: &[Intent]) -> String {
    let question = |it: &Intent| format!("{} {} {}\n", it.id, it.round, it.request.hash);
    sha256(String::from_iter(intents.iter().map(question)).as_bytes())
}

impl Finding {
    /// Whether a person who read `shown` has been warned of this. Its figures may have moved, but a
    /// look-alike that was only held is no warning of one that has paid.
    pub fn is_among(&self, shown: &[Finding]) -> bool {
        shown.iter().any(|seen| {
            let has_paid_since =
                seen.kind() == Kind::HeldLookAlike && self.kind() == Kind::PaidLookAlike;
            seen.verdict == Verdict::Ask
                && seen.concern.key() == self.concern.key()
                && !has_paid_since
        })
    }
}

/// How the provider's facts have got worse since `shown`. `expected` is what other calls have given
/// back that the same yes approved.
pub fn changes_in_facts(shown: Option<&Facts>, now: &Facts, expected: &[Money]) -> Vec<Finding> {
    let nothing = Facts::default();
    let shown = shown.unwrap_or(&nothing);
    let change = |subject: &str, message: String| {
        Finding { is_new: true, ..Finding::new(Verdict::Ask, Kind::Changed, message) }
            .about(subject)
    };
    let unseen = now.outside.iter().filter(|refund| {
        shown.outside.iter().all(|seen| (&seen.id, seen.amount) != (&refund.id, refund.amount))
    });
    let mut changes = Vec::from_iter(unseen.take(1).map(|it| change(&it.id, it.to_string())));
    if let Some(total) = now.gone_back() {
        let before = shown.gone_back().unwrap_or(Money::zero(total.currency()));
        let foreseen = expected.iter().try_fold(before, |sum, amount| sum.checked_add(*amount));
        if !foreseen.is_some_and(|foreseen| total.is_within(foreseen)) {
            let message = format!("{total} of this payment has now gone back, and not {before}");
            changes.push(change("refunded", message));
        }
    }
    let is_unseen = |id: &String| shown.disputes.iter().all(|it| !it.is_open || it.id != *id);
    let has_another = !shown.disputes.is_empty()
        && now.disputes.iter().any(|dispute| dispute.is_open && is_unseen(&dispute.id));
    if now.disputed == Some(true) && (shown.disputed != Some(true) || has_another) {
        changes.push(change("dispute", "a dispute over this payment is now open".to_owned()));
    }
    changes
}
