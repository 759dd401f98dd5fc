//! Who may say yes, how, and what a yes is worth when the call is about to be sent.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Decision, Finding, History, Policy, Source, Verdict};
use crate::{call::Request, intent::Intent, written::Period};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalSettings {
    pub expires: Period,
    pub recheck: bool,
    pub retry_window: Period,
    pub lookalike_window: Period,
}

impl Default for ApprovalSettings {
    fn default() -> Self {
        Self {
            expires: Period::hours(24),
            recheck: true,
            retry_window: Period::seconds(30 * 60),
            lookalike_window: Period::hours(24),
        }
    }
}

/// Someone who acts on an intent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Person {
    pub name: String,
    /// Where they acted: `terminal`, or a channel's name.
    pub via: String,
    /// Whether a chat service vouched for who they are.
    pub verified: bool,
}

impl Person {
    pub fn at_terminal(user: &str) -> Self {
        Self { name: user.to_owned(), via: "terminal".to_owned(), verified: false }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub by: Person,
    pub at: Timestamp,
    /// The hash of the call that they were shown.
    pub call: String,
    /// The channel that carried the code they gave, if they gave one.
    pub code_from: Option<String>,
}

impl Policy {
    pub fn needs_code(&self) -> bool {
        !self.channels.is_empty()
    }

    /// Decides whether an approved intent may be sent now. `request` and `inspected` are its stored
    /// call, examined afresh.
    pub fn recheck(
        &self,
        intent: &Intent,
        request: &Request,
        inspected: Vec<Finding>,
        history: &History,
    ) -> Decision {
        let mut findings = self.decide(request, inspected, history).findings;
        if !self.approval.recheck {
            findings.retain(|finding| match finding.source {
                Source::Rule => false,
                Source::Budget => finding.verdict == Verdict::Refuse,
                _ => true,
            });
        }
        let was_shown = |finding: &Finding| {
            intent
                .findings
                .iter()
                .any(|shown| shown.verdict == Verdict::Ask && shown.key == finding.key)
        };
        let fault = self.fault_in_grant(intent, request);
        // A twin that is only held has cost nothing. Whichever is sent second meets the first here.
        let standing = findings.iter().filter(|it| {
            it.verdict == Verdict::Refuse || (it.source != Source::HeldTwin && !was_shown(it))
        });
        let verdict = standing.chain(&fault).map(|it| it.verdict).max().unwrap_or(Verdict::Allow);
        findings.extend(fault);
        Decision { verdict, findings }
    }

    /// The approving process may have run under a laxer configuration than this one.
    fn fault_in_grant(&self, intent: &Intent, request: &Request) -> Option<Finding> {
        let fault = |verdict, why: &str| {
            Some(Finding::new(verdict, Source::Grant, "grant", why.to_owned()))
        };
        let hash = request.call.hash();
        if hash != intent.request.hash || intent.approvals.iter().any(|it| it.call != hash) {
            return fault(Verdict::Refuse, "the stored call is not the one that was approved");
        }
        let has_our_code =
            |it: &Approval| it.code_from.as_ref().is_some_and(|from| self.channels.contains(from));
        if !intent.approvals.iter().any(|it| has_our_code(it) || !self.needs_code()) {
            return fault(
                Verdict::Ask,
                "the earlier approval lacked the code that this gateway requires",
            );
        }
        None
    }
}
