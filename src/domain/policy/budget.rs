//! Budgets: how much money, or how many writes, a rolling window may hold.

use serde::{Deserialize, Serialize};

use super::scope::{Label, Scope};
use crate::domain::{
    call::{Access, Request},
    facts::{Facts, NOT_SAID},
    finding::{Finding, Verdict},
    money::{Limit, Money},
    parse::{Glob, List, Period, keywords},
};

keywords! {
    pub enum Per {
        Gateway = "gateway",
        Agent = "agent",
        Target = "target",
        Customer = "customer",
    }
}

keywords! {
    pub enum Counts {
        All = "all",
        /// Only calls that no person approved.
        Unattended = "unattended",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    #[serde(default)]
    pub tool: List<Glob>,
    #[serde(default)]
    pub upstream: List<Glob>,
    #[serde(default)]
    pub agent: List<Glob>,
    #[serde(default = "whole_gateway")]
    pub per: Per,
    #[serde(default = "all")]
    pub counts: Counts,
    pub window: Period,
    pub amount: Option<Limit>,
    pub calls: Option<u32>,
    #[serde(default = "ask")]
    pub over: Verdict,
    #[serde(skip)]
    pub label: Label,
}

fn whole_gateway() -> Per {
    Per::Gateway
}

fn all() -> Counts {
    Counts::All
}

fn ask() -> Verdict {
    Verdict::Ask
}

/// What a budget's window already holds. `minor` is in the currency of the call being decided.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub minor: i64,
    pub calls: i64,
}

impl Budget {
    pub fn scope(&self) -> Scope<'_> {
        Scope { tool: &self.tool, upstream: &self.upstream, agent: &self.agent }
    }

    pub fn applies_to(&self, request: &Request) -> bool {
        self.scope().covers_request(request) && self.can_count(request.access, request.moves_money)
    }

    pub fn can_count(&self, access: Access, has_amount: bool) -> bool {
        access == Access::Write && (has_amount || self.amount.is_none())
    }

    pub fn finding(&self, request: &Request, usage: Usage) -> Finding {
        if self.per == Per::Target && request.target.is_none() {
            return self.label.finding(self.over, "the call names no target to count it against");
        }
        if self.per == Per::Customer && request.customer().is_none() {
            let why = request.facts.as_ref().map_or(NOT_SAID, Facts::why_missing);
            return self.label.unsure(&format!(
                "the customer could not be had, so their budget is unchecked: {why}"
            ));
        }
        let Some(limit) = &self.amount else {
            let limit = i64::from(self.calls.unwrap_or(0));
            let (used, limit_text) = (calls(usage.calls), calls(limit));
            return self.compare(usage.calls < limit, &used, "1 call", &limit_text);
        };
        let (amount, limit) = match self.label.measure(request, limit) {
            Ok(measured) => measured,
            Err(finding) => return finding,
        };
        let used = Money::from_minor(usage.minor, amount.currency());
        let Some((used, total)) = used.and_then(|used| Some((used, used.checked_add(amount)?)))
        else {
            return self.label.finding(Verdict::Refuse, "what has been spent cannot be added up");
        };
        self.compare(
            total.is_within(limit),
            &used.to_string(),
            &amount.to_string(),
            &limit.to_string(),
        )
    }

    /// The part of a usage that this budget limits.
    pub fn measure(&self, usage: Usage) -> i64 {
        if self.amount.is_some() { usage.minor } else { usage.calls }
    }

    /// As in `per agent in 24h`.
    pub fn span(&self) -> String {
        let counted = if self.counts == Counts::Unattended { " without a person" } else { "" };
        format!("per {} in {}{counted}", self.per, self.window)
    }

    fn compare(&self, fits: bool, used: &str, asked: &str, limit: &str) -> Finding {
        let (verdict, relation) =
            if fits { (Verdict::Allow, "within") } else { (self.over, "over") };
        let span = self.span();
        let message =
            format!("{asked} on top of {used} is {relation} the budget of {limit} {span}");
        let finding = self.label.finding(verdict, &message);
        finding
            .comparing(if self.amount.is_some() { "amount" } else { "calls" }, asked)
            .comparing("used", used)
            .comparing("limit", limit)
    }
}

fn calls(count: i64) -> String {
    if count == 1 { "1 call".to_owned() } else { format!("{count} calls") }
}
