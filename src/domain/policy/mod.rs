//! Decides on a call: every rule, budget and safeguard speaks, and the strictest wins.

mod approval;
mod approver;
mod budget;
mod condition;
mod describe;
mod exposure;
mod history;
mod holding;
mod lint;
mod passkeys;
mod payee;
mod rule;
mod safeguards;
mod scope;
mod selftest;
pub mod suggest;
mod tasks;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::{
    approval::{ApprovalSettings, demand_passkey, people_needed},
    approver::{Approver, ChatId, NotAllowed},
    budget::{Budget, BudgetScope, Counts, Per, Usage},
    condition::Condition,
    exposure::{Exposure, Offered},
    history::{Halt, History},
    lint::{Inventory, Lint},
    payee::Payee,
    rule::Rule,
    safeguards::{Limits, Trip},
    selftest::SELFTEST_AGENT,
    tasks::TaskSettings,
};
use crate::domain::{
    approval::person::Service,
    call::{
        Access, Request,
        finding::{Decision, Finding, Kind, Verdict},
        profile::{Profile, ToolTraits},
    },
    payment::intent::{Intent, Repeat, classify, complete_facts, paid_on_target},
    values::{
        calendar::Zone,
        digest::sha256,
        json::without_blanks,
        money::Limit,
        text::{pretty_json, quoted},
    },
};

/// What becomes of a call on its arrival.
pub enum Preview {
    Replay(Box<Intent>),
    Decision(Decision),
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Policy {
    /// The other fields as JSON, which the ledger keeps under `digest`. It is never the text of
    /// `gateway.toml`, where a secret could have been pasted.
    #[serde(skip)]
    pub text: String,
    #[serde(skip)]
    pub digest: String,
    pub rules: Vec<Rule>,
    pub budgets: Vec<Budget>,
    pub limits: Limits,
    #[serde(skip_serializing_if = "Zone::is_utc")]
    pub time_zone: Zone,
    /// The shop's own systems are told how each write ends.
    #[serde(skip)]
    pub has_events: bool,
    pub approval: ApprovalSettings,
    pub tasks: TaskSettings,
    /// The names of the channels that are set up.
    pub channels: Vec<String>,
    /// The channels on which approvers can act.
    pub bots: Vec<Service>,
    pub approvers: Vec<Approver>,
    /// The address at which people reach the console, if `gateway.toml` names one.
    pub origin: Option<String>,
    /// The identity provider whose users can sign in.
    pub issuer: Option<String>,
    pub payees: Vec<Payee>,
    /// The upstreams that refuse a write which no rule matches.
    pub strict_upstreams: Vec<String>,
    /// The settings of each upstream that bear on a decision, for the record.
    pub upstreams: BTreeMap<String, Value>,
    /// Each upstream's profile, whose digest is in `upstreams`.
    #[serde(skip)]
    pub profiles: BTreeMap<String, Arc<Profile>>,
    /// The amounts above which a chat has another channel.
    #[serde(skip)]
    pub routes: Vec<Limit>,
}

impl Policy {
    pub fn new(mut rules: Vec<Rule>, mut budgets: Vec<Budget>) -> Self {
        for (index, rule) in rules.iter_mut().enumerate() {
            rule.label = scope::Label::new(Kind::Rule, index, rule);
        }
        for (index, budget) in budgets.iter_mut().enumerate() {
            budget.label = scope::Label::new(Kind::Budget, index, budget);
        }
        let is_needed = |implied: &Budget| {
            !budgets.iter().any(|it| it.covers_a_band() && it.scope().includes(implied.scope()))
        };
        let implied = Vec::from_iter(rules.iter().filter_map(Budget::implied_by).filter(is_needed));
        budgets.extend(implied);
        Self { rules, budgets, ..Self::default() }
    }

    /// Fills in `text` and `digest`, once every other field is set.
    pub fn recorded(self) -> Self {
        let text = pretty_json(&without_blanks(json!(self)));
        Self { digest: sha256(text.as_bytes()), text, ..self }
    }

    /// Recognises a repeat of an earlier call, or else decides on a new one. `inspected` holds what
    /// examining the call itself has found. The request comes out priced.
    pub fn admit(
        &self,
        request: &mut Request,
        mut inspected: Vec<Finding>,
        history: &History,
        now: Timestamp,
    ) -> Preview {
        // Any other finding would tell of another customer's record. A replay is of this customer's own
        // call, which must not seem refused because the provider cannot be asked just now.
        if let Some(foreign) = inspected.iter().find(|it| it.kind() == Kind::Foreign) {
            return match self.repeat(request, &history.earlier, now) {
                Repeat::Replay(own) => Preview::Replay(Box::new(own.clone())),
                _ => Preview::Decision(Decision::from_findings(vec![foreign.clone()])),
            };
        }
        complete_facts(request, &history.earlier);
        // A read is deduplicated only when it is held, or the agent could never collect it.
        if request.access == Access::Read {
            let decision = self.decide(request, inspected.clone(), history, now);
            if decision.verdict != Verdict::Ask {
                return Preview::Decision(decision);
            }
        }
        match self.repeat(request, &history.earlier, now) {
            Repeat::Replay(earlier) => return Preview::Replay(Box::new(earlier.clone())),
            Repeat::KeyConflict(earlier) => {
                let field = earlier.request.call.differing_field(&request.call);
                inspected.push(Finding::flaw(format!(
                    "this idempotency_key belongs to {}, which differs in {}; \
                     repeat that call exactly, or use a new key for a different one",
                    earlier.id,
                    quoted(field.as_deref().unwrap_or("arguments")),
                )));
            }
            Repeat::New => {}
        }
        Preview::Decision(self.decide(request, inspected, history, now))
    }

    pub fn repeat<'a>(
        &self,
        request: &Request,
        earlier: &'a [Intent],
        now: Timestamp,
    ) -> Repeat<'a> {
        classify(request, earlier, self.approval.retry_window.before(now), now)
    }

    pub(super) fn decide(
        &self,
        request: &Request,
        inspected: Vec<Finding>,
        history: &History,
        now: Timestamp,
    ) -> Decision {
        let mut findings = inspected;
        if findings.iter().all(|finding| finding.kind() != Kind::OverTheRate) {
            findings.extend(self.limits.rate_finding(history.calls_this_minute));
        }
        // Rules about a call that is malformed, or one too many, would only bury the reason.
        if findings.iter().any(Finding::ends_the_inquiry) {
            return Decision::from_findings(findings);
        }
        findings.extend(self.rule_findings(request, &history.known, now));
        findings.extend(safeguards::fact_findings(request));
        let allows_disputed =
            |rule: &Rule| rule.disputed == Some(Verdict::Allow) && rule.applies_to(request);
        if !self.rules.iter().any(allows_disputed) {
            findings.extend(safeguards::dispute_finding(request));
        }
        findings.extend(self.consent_finding(request));
        findings.extend(safeguards::input_finding(request));
        findings.extend(self.budget_findings(request, history, Counts::All));
        findings.extend(self.history_findings(request, history, now));
        // A call that goes to a person anyway will not be unattended.
        if !history.is_attended && findings.iter().all(|finding| finding.verdict == Verdict::Allow)
        {
            findings.extend(self.budget_findings(request, history, Counts::Unattended));
        }
        let is_held = findings.iter().map(|finding| finding.verdict).max() == Some(Verdict::Ask);
        if is_held || history.is_attended {
            let mut paid = paid_on_target(request, &history.earlier);
            paid.retain(|it| {
                findings.iter().all(|named| named.concern.subject != it.concern.subject)
            });
            findings.extend(paid);
        }
        if is_held {
            findings.extend(self.limits.flood_finding(history));
        }
        Decision::from_findings(findings)
    }

    fn budget_findings(
        &self,
        request: &Request,
        history: &History,
        counts: Counts,
    ) -> Vec<Finding> {
        let own = BudgetScope::new(request, false);
        let finding = |(index, budget): (usize, &Budget)| match history.spending.get(index) {
            Some(spent) => budget.discreet(
                request,
                budget.finding(request, budget.usage(spent, &own, &history.merchants)),
            ),
            None => budget.label.finding(Verdict::Refuse, "what has been spent is not known"),
        };
        self.budgets_for(request)
            .enumerate()
            .filter(|(_, budget)| budget.counts == counts)
            .map(finding)
            .collect()
    }

    /// The first budget that has no room for `request`, which stands for a card's later charge. Nobody
    /// can be asked in the seconds that a charge allows, so `over = "ask"` stops it too.
    pub fn budget_against(&self, request: &Request, history: &History) -> Option<Finding> {
        let findings = self.budget_findings(request, history, Counts::All);
        findings
            .into_iter()
            .find(|it| it.verdict != Verdict::Allow && it.compared.contains_key("amount"))
    }

    pub fn budgets_for<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = &'a Budget> {
        self.budgets_where(move |budget| budget.applies_to(request))
    }

    /// The budgets that bear on an agent's calls of a tool.
    pub fn budgets_about(
        &self,
        agent: &str,
        upstream: &str,
        tool: &ToolTraits,
    ) -> impl Iterator<Item = &Budget> {
        self.budgets_where(move |budget| {
            budget.scope().covers(upstream, tool.names(), agent)
                && budget.can_count(tool.access, tool.has_amount)
        })
    }

    /// An implied budget gives way to one that was written.
    fn budgets_where(&self, applies: impl Fn(&Budget) -> bool) -> impl Iterator<Item = &Budget> {
        let is_covered = self.budgets.iter().any(|it| it.covers_a_band() && applies(it));
        self.budgets.iter().filter(move |it| applies(it) && !(it.is_implied && is_covered))
    }

    /// Whether this agent's every call of a tool would be refused, whatever the arguments.
    pub fn always_refuses(&self, agent: &str, upstream: &str, tool: &ToolTraits) -> bool {
        let mut rules =
            self.rules_about(agent, upstream, tool).filter(|rule| rule.when.is_none()).peekable();
        match rules.peek() {
            None => self.unmatched(upstream, tool.access) == Verdict::Refuse,
            Some(_) => rules.any(|rule| rule.action == Some(Verdict::Refuse)),
        }
    }

    /// The rules that can bear on an agent's calls of a tool.
    pub fn rules_about(
        &self,
        agent: &str,
        upstream: &str,
        tool: &ToolTraits,
    ) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| {
            rule.scope().covers(upstream, tool.names(), agent)
                && (tool.has_amount || !rule.has_amounts())
        })
    }

    /// The verdict when no rule matches.
    pub fn unmatched(&self, upstream: &str, access: Access) -> Verdict {
        match access {
            Access::Read => Verdict::Allow,
            Access::Write if self.strict_upstreams.iter().any(|it| it == upstream) => {
                Verdict::Refuse
            }
            Access::Write => Verdict::Ask,
        }
    }

    /// What the ledger must look up for the rules that test `first_time`.
    pub fn first_time_terms(&self, request: &Request) -> Vec<String> {
        let rules =
            self.rules.iter().filter(|rule| rule.when.is_some() && rule.applies_to(request));
        rules.filter_map(|rule| rule.when.as_ref()?.term(request)).collect()
    }

    fn rule_findings(&self, request: &Request, known: &[String], now: Timestamp) -> Vec<Finding> {
        if let Some(finding) = selftest::finding(request) {
            return vec![finding];
        }
        let at = condition::Circumstances { now, zone: &self.time_zone, known };
        let rules: Vec<&Rule> = self.rules.iter().filter(|rule| rule.applies_to(request)).collect();
        let mut findings: Vec<_> =
            rules.iter().flat_map(|rule| rule.findings(request, at)).collect();
        if !rules.iter().any(|rule| rule.gives_a_verdict()) {
            let unmatched = self.unmatched(&request.call.upstream, request.access);
            let verdict = if rules.iter().all(|rule| rule.when.is_some()) {
                unmatched
            } else {
                unmatched.min(Verdict::Ask)
            };
            let message = match verdict {
                Verdict::Allow => "reads are allowed",
                Verdict::Ask => "no rule lets this write pass without a person",
                Verdict::Refuse => "no rule permits this write",
            };
            findings.push(Finding::new(verdict, Kind::Unmatched, message));
        }
        findings
    }
}
