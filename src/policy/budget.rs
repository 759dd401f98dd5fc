//! Budgets: how much money, or how many writes, a rolling window may hold.

use serde::{Deserialize, Serialize};

use super::{
    Finding, Verdict,
    scope::{Label, Scope},
};
use crate::{
    call::{Access, Request},
    money::{Limit, Money},
    written::{Glob, List, Period, keywords},
};

keywords! {
    pub enum Per {
        Gateway = "gateway",
        Agent = "agent",
        Target = "target",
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
        request.access == Access::Write
            && self.scope().covers_request(request)
            && (request.moves_money || self.amount.is_none())
    }

    pub fn finding(&self, request: &Request, usage: Usage) -> Finding {
        if self.per == Per::Target && request.target.is_none() {
            return self.label.finding(self.over, "the call names no target to count it against");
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

    fn compare(&self, fits: bool, used: &str, asked: &str, limit: &str) -> Finding {
        let (verdict, relation) =
            if fits { (Verdict::Allow, "within") } else { (self.over, "over") };
        let (per, window) = (self.per, self.window);
        let message = format!(
            "{asked} on top of {used} is {relation} the budget of {limit} per {per} in {window}"
        );
        let finding = self.label.finding(verdict, &message);
        finding.comparing("amount", asked).comparing("used", used).comparing("limit", limit)
    }
}

fn calls(count: i64) -> String {
    if count == 1 { "1 call".to_owned() } else { format!("{count} calls") }
}
