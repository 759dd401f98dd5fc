//! What the ledger knows that bears on a call, and the safeguards that rest on it.

use std::fmt;

use jiff::Timestamp;
use serde::Serialize;

use super::{BudgetScope, Policy, Usage};
use crate::domain::{
    call::{
        Access, Request,
        account::Merchants,
        finding::{Finding, Kind, Verdict},
    },
    payment::intent::{Intent, Status, look_alikes, words_of_people},
};

#[derive(Clone, Debug, Default)]
pub struct History {
    /// The merchant's other intents that share the call's key, hash or target.
    pub earlier: Vec<Intent>,
    pub merchants: Merchants,
    /// What the window of each budget that applies holds, in the policy's order.
    pub spending: Vec<Vec<(BudgetScope, Usage)>>,
    /// Those of the call's `first_time` terms that a confirmed call has had.
    pub known: Vec<String>,
    pub halt: Option<Halt>,
    /// This is set if the tool is not as it was pinned.
    pub pin: Option<Finding>,
    /// The call has been approved. The fields below are then empty: they only concern arrivals.
    pub is_attended: bool,
    /// The agent's latest intent that tripped the breaker.
    pub tripped_by: Option<Intent>,
    /// When the ledger was last found to be an old copy.
    pub restored_at: Option<Timestamp>,
    pub held: i64,
    /// How many held calls the agent has cancelled in the last hour.
    pub cancelled: i64,
    pub calls_this_minute: i64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Halt {
    /// This is `None` if every agent is halted.
    pub agent: Option<String>,
    pub by: String,
    pub at: Timestamp,
    /// No agent has had this name, so the halt stops nothing as yet.
    pub is_idle: bool,
    /// Why the gateway itself imposed it, and the way on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// One that was imposed without the audit key has no entry until a gateway writes one.
    #[serde(skip)]
    pub is_logged: bool,
}

impl Halt {
    pub fn covers(&self, agent: &str) -> bool {
        self.agent.as_ref().is_none_or(|halted| halted == agent)
    }

    pub fn effect(&self) -> &'static str {
        if self.is_idle {
            "No agent has this name, so it stops NOTHING"
        } else {
            "New writes are refused, and approved ones wait"
        }
    }

    pub fn subject(&self) -> String {
        self.agent.as_ref().map_or("All writes".to_owned(), |agent| format!("Writes by {agent}"))
    }
}

impl fmt::Display for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} were halted by {} at {:.0}", self.subject(), self.by, self.at)?;
        self.cause.iter().try_for_each(|cause| write!(f, ", because {cause}"))
    }
}

impl Policy {
    pub(super) fn history_findings(
        &self,
        request: &Request,
        history: &History,
        now: Timestamp,
    ) -> Vec<Finding> {
        if request.access == Access::Read {
            return Vec::from_iter(history.pin.clone());
        }
        let since = self.approval.lookalike_window.before(now);
        let mut findings = look_alikes(request, &history.earlier, since, now);
        let allows_repeats =
            |it: &super::Rule| it.lookalikes == Some(Verdict::Allow) && it.applies_to(request);
        if !request.moves_money && self.rules.iter().any(allows_repeats) {
            findings.retain(|it| !matches!(it.kind(), Kind::HeldLookAlike | Kind::PaidLookAlike));
        }
        if !history.is_attended {
            let mut words = words_of_people(request, &history.earlier, since, now);
            // A held look-alike has been named already.
            words.retain(|word| {
                word.kind() != Kind::HeldOnTarget
                    || findings.iter().all(|named| named.concern.subject != word.concern.subject)
            });
            findings.extend(words);
        }
        let has_list = request.facts.as_ref().is_some_and(|facts| facts.refunds.is_some());
        if request.moves_money && !has_list && history.restored_at.is_some_and(|at| at >= since) {
            let message = "the ledger was restored from an old copy, and may have forgotten this \
                very payment; check it at the provider";
            findings.push(Finding::new(Verdict::Ask, Kind::Unverified, message).about("restored"));
        }
        findings.extend(history.tripped_by.iter().map(|it| {
            let what =
                if it.status() == Status::Denied { "denied" } else { "refused for its amount" };
            it.finding(request, Kind::Breaker, |name| {
                format!("{name} was {what}, so this agent's writes go to a person for a while")
            })
        }));
        let halt =
            history.halt.iter().map(|it| Finding::new(Verdict::Refuse, Kind::Halt, it.to_string()));
        findings.into_iter().chain(halt).chain(history.pin.clone()).collect()
    }
}
