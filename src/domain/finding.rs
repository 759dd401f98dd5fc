//! Findings: what each rule, budget and safeguard had to say about a call.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::domain::parse::keywords;

/// A key, and the ending of one, by which findings are recognised.
pub const RATE: &str = "rate";
pub const UNSURE: &str = ":unsure";

keywords! {
    /// In order of strictness.
    pub enum Verdict {
        Allow = "allow",
        Ask = "ask",
        Refuse = "refuse",
    }
}

keywords! {
    pub enum Source {
        Arguments = "arguments",
        Rule = "rule",
        /// A rule that asks for two different approvers.
        TwoPeople = "two_people",
        Budget = "budget",
        Facts = "facts",
        Halt = "halt",
        Pin = "pin",
        /// The profile wants a person for every such call.
        Profile = "profile",
        /// The call brings answers to an upstream's questions.
        Input = "input",
        /// The agent has made, or has waiting, too many calls.
        Rate = "rate",
        /// The agent, or the target, was recently told no.
        Breaker = "breaker",
        /// A look-alike that has not been sent.
        HeldTwin = "held_twin",
        /// A look-alike that has paid, or may have.
        PaidTwin = "paid_twin",
        UnknownOnTarget = "unknown_on_target",
        /// A yes that does not satisfy the configuration of the process that would send the call.
        Grant = "grant",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub verdict: Verdict,
    pub source: Source,
    pub message: String,
    /// The same concern has the same key at the re-check, even if its numbers have moved.
    pub key: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub compared: BTreeMap<String, String>,
    /// What the agent is told instead, where `message` is about another agent's intent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub for_agent: Option<String>,
}

impl Finding {
    pub fn new(verdict: Verdict, source: Source, key: impl Into<String>, message: String) -> Self {
        let (compared, for_agent) = (BTreeMap::new(), None);
        Self { verdict, source, message, key: key.into(), compared, for_agent }
    }

    /// Something wrong with the call itself.
    pub fn flaw(message: String) -> Self {
        Self::new(Verdict::Refuse, Source::Arguments, "arguments", message)
    }

    pub fn comparing(mut self, name: &str, value: impl ToString) -> Self {
        self.compared.insert(name.to_owned(), value.to_string());
        self
    }

    /// Its rule or budget could not be checked.
    pub fn is_unsure(&self) -> bool {
        self.key.ends_with(UNSURE)
    }

    /// Whether it refuses a call as one too many for the minute.
    pub fn is_over_the_rate(&self) -> bool {
        self.source == Source::Rate && self.key == RATE
    }

    pub fn refuses_the_amount(&self) -> bool {
        self.verdict == Verdict::Refuse && self.compared.contains_key("amount")
    }

    pub fn agent_message(&self) -> &str {
        self.for_agent.as_deref().unwrap_or(&self.message)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Decision {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
}

impl Decision {
    /// The strictest finding wins. With none at all, nothing has said yes.
    pub fn from_findings(findings: Vec<Finding>) -> Self {
        let verdict = findings.iter().map(|finding| finding.verdict).max();
        Self { verdict: verdict.unwrap_or(Verdict::Refuse), findings }
    }
}

/// The findings that settled a verdict.
pub fn decisive(findings: &[Finding]) -> impl Iterator<Item = &Finding> {
    let strictest = findings.iter().map(|finding| finding.verdict).max();
    findings.iter().filter(move |finding| Some(finding.verdict) == strictest)
}
