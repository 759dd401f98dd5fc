//! What the ledger knows that bears on a call, and the safeguards that rest on it.

use jiff::Timestamp;

use super::{Finding, Source, Usage, Verdict};
use crate::{
    call::Request,
    intent::{IntentId, Status},
};

#[derive(Clone, Debug, Default)]
pub struct History {
    /// One for each budget that applies, in the policy's order.
    pub usage: Vec<Usage>,
    pub twins: Vec<Earlier>,
    pub unknown_on_target: Vec<Earlier>,
}

/// Another intent, in outline.
#[derive(Clone, Debug)]
pub struct Earlier {
    pub id: IntentId,
    pub status: Status,
    pub agent: String,
    pub created_at: Timestamp,
}

impl History {
    pub fn findings(&self, request: &Request) -> Vec<Finding> {
        let twins = self.twins.iter().map(|twin| {
            let (source, state) = match twin.status {
                status if status.is_waiting() => (
                    Source::HeldTwin,
                    "which is also held; if both are approved, both are carried out",
                ),
                Status::Confirmed => (Source::PaidTwin, "which has already been carried out"),
                Status::Failed => (Source::PaidTwin, "which a person declared failed"),
                _ => (Source::PaidTwin, "which was sent and may have been carried out"),
            };
            // If it turns out to have paid after all, that is news to whoever was told it failed.
            let concern = if twin.status == Status::Failed { "failed-twin" } else { "twin" };
            twin.finding(request, source, concern, |name| format!("it looks like {name}, {state}"))
        });
        let unknowns = self.unknown_on_target.iter().map(|unknown| {
            unknown.finding(request, Source::UnknownOnTarget, "unknown", |name| {
                format!("the outcome of {name}, on the same target, is unknown")
            })
        });
        twins.chain(unknowns).collect()
    }
}

impl Earlier {
    fn finding(
        &self,
        request: &Request,
        source: Source,
        concern: &str,
        sentence: impl Fn(&str) -> String,
    ) -> Finding {
        let name = format!("{} from {} at {:.0}", self.id, self.agent, self.created_at);
        let key = format!("{concern}:{}", self.id);
        let mut finding = Finding::new(Verdict::Ask, source, key, sentence(&name));
        finding.for_agent = (self.agent != request.agent).then(|| sentence("another agent's call"));
        finding
    }
}
