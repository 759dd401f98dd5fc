//! What the ledger knows that bears on a call, and the safeguards that rest on it.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::Usage;
use crate::domain::{
    call::Request,
    finding::{Finding, Kind, Verdict},
    intent::Status,
    intent_id::IntentId,
};

#[derive(Clone, Debug, Default)]
pub struct History {
    /// One for each budget that applies, in the policy's order.
    pub usage: Vec<Usage>,
    pub twins: Vec<Earlier>,
    pub unknown_on_target: Vec<Earlier>,
    pub halt: Option<Halt>,
    /// Set if the tool is not as it was pinned.
    pub pin: Option<Finding>,
    /// The call has been approved. The fields below are then empty: they only concern arrivals.
    pub is_attended: bool,
    pub denied_on_target: Vec<Earlier>,
    /// The agent's latest intent that tripped the breaker.
    pub tripped_by: Option<Earlier>,
    pub held: i64,
    /// Those that it has cancelled in the last hour.
    pub cancelled: i64,
    pub calls_this_minute: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Halt {
    /// `None` for every agent.
    pub agent: Option<String>,
    pub by: String,
    pub at: Timestamp,
}

impl Halt {
    pub fn covers(&self, agent: &str) -> bool {
        self.agent.as_ref().is_none_or(|halted| halted == agent)
    }

    pub fn subject(&self) -> String {
        self.agent.as_ref().map_or("All writes".to_owned(), |agent| format!("Writes by {agent}"))
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} were halted by {} at {:.0}", self.subject(), self.by, self.at)
    }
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
                    Kind::HeldLookAlike,
                    "which is also held; if both are approved, both are carried out",
                ),
                Status::Confirmed => (Kind::PaidLookAlike, "which has already been carried out"),
                Status::Failed => (Kind::FailedLookAlike, "which a person declared failed"),
                _ => (Kind::PaidLookAlike, "which was sent and may have been carried out"),
            };
            twin.finding(request, source, |name| format!("it looks like {name}, {state}"))
        });
        let unknowns = self.unknown_on_target.iter().map(|unknown| {
            unknown.finding(request, Kind::UnknownOnTarget, |name| {
                format!("the outcome of {name}, on the same target, is unknown")
            })
        });
        let denials = self.denied_on_target.iter().take(1).map(|denied| {
            denied.finding(request, Kind::DeniedOnTarget, |name| {
                format!("{name}, on the same target, was denied")
            })
        });
        let breaker = self.tripped_by.iter().map(|earlier| {
            let what =
                if earlier.status == Status::Denied { "denied" } else { "refused for its amount" };
            earlier.finding(request, Kind::Breaker, |name| {
                format!("{name} was {what}, so this agent's writes go to a person for a while")
            })
        });
        let halt = self
            .halt
            .iter()
            .map(|halt| Finding::new(Verdict::Refuse, Kind::Halt, halt.to_string()));
        twins
            .chain(unknowns)
            .chain(denials)
            .chain(breaker)
            .chain(halt)
            .chain(self.pin.clone())
            .collect()
    }
}

impl Earlier {
    fn finding(
        &self,
        request: &Request,
        source: Kind,
        sentence: impl Fn(&str) -> String,
    ) -> Finding {
        let name = format!("{} from {} at {:.0}", self.id, self.agent, self.created_at);
        let mut finding = Finding::new(Verdict::Ask, source, sentence(&name)).about(&self.id);
        finding.for_agent = (self.agent != request.agent).then(|| sentence("another agent's call"));
        finding
    }
}
