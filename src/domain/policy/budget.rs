//! Budgets: how much money, or how many writes, a rolling window may hold.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Rule, SELFTEST_AGENT,
    scope::{Label, Scope},
};
use crate::domain::{
    call::{
        Access, Names, Request,
        account::{Account, Merchants},
        facts::{Facts, NOT_SAID},
        finding::{Finding, Kind, Verdict},
    },
    payment::intent::Intent,
    values::{
        money::{Currency, Limit, Money},
        parse::{Glob, List, Period, keywords},
    },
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

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// The tools whose writes it counts. All, if left out.
    #[serde(default)]
    pub tool: List<Glob>,
    /// The upstreams that it is for. All, if left out.
    #[serde(default)]
    pub upstream: List<Glob>,
    /// The agents that it is for. All, if left out.
    #[serde(default)]
    pub agent: List<Glob>,
    /// Whether there is one sum, or one for each agent, target or customer.
    #[serde(default = "whole_gateway")]
    pub per: Per,
    /// Whether it counts all calls, or only those that no person approved.
    #[serde(default = "all")]
    pub counts: Counts,
    /// A rolling period, counted from when each call was sent.
    pub window: Period,
    /// The most money that fits in the window.
    pub amount: Option<Limit>,
    /// The most calls that fit in the window.
    pub calls: Option<u32>,
    /// What happens to a call that does not fit.
    #[serde(default = "ask")]
    pub over: Verdict,
    /// It was not written, but follows from a rule's `allow_up_to`.
    #[serde(skip_deserializing, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(skip)]
    pub is_implied: bool,
    #[serde(skip)]
    pub label: Label,
}

/// An implied budget lets this many calls of the band's full amount pass in a day.
const BANDS_PER_DAY: i64 = 4;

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

/// Writes that no budget can tell apart, except by their target or their customer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BudgetScope {
    #[serde(rename = "realm")]
    pub account: Account,
    pub upstream: String,
    tool: String,
    operation: Option<String>,
    pub agent: String,
    attended: bool,
    pub currency: Option<Currency>,
}

impl BudgetScope {
    pub fn new(request: &Request, attended: bool) -> Self {
        Self {
            account: request.account.clone(),
            upstream: request.call.upstream.clone(),
            tool: request.call.tool.clone(),
            operation: request.operation.clone(),
            agent: request.agent.clone(),
            attended,
            currency: request.amount.map(|amount| amount.currency()),
        }
    }

    pub fn of(intent: &Intent) -> Self {
        Self::new(&intent.request, !intent.approvals.is_empty())
    }
}

impl Budget {
    /// A band alone would let any sum through in small parts.
    pub fn implied_by(rule: &Rule) -> Option<Self> {
        let mut budget = Self {
            tool: rule.tool.clone(),
            upstream: rule.upstream.clone(),
            agent: rule.agent.clone(),
            per: Per::Gateway,
            counts: Counts::Unattended,
            window: Period::hours(24),
            amount: Some(rule.allow_up_to.as_ref()?.times(BANDS_PER_DAY)),
            calls: None,
            over: Verdict::Ask,
            is_implied: true,
            label: Label::default(),
        };
        budget.label = Label::new(Kind::Budget, 0, &budget);
        budget.label.name = format!("implied by {}", rule.label.name);
        Some(budget)
    }

    /// Whether it was written, and bounds the sum that an agent can take. One that is kept for
    /// each customer or payment does not, since an agent can go from one to the next.
    pub fn covers_a_band(&self) -> bool {
        !self.is_implied && self.amount.is_some() && self.is_for_all_payees()
    }

    pub fn is_for_all_payees(&self) -> bool {
        matches!(self.per, Per::Gateway | Per::Agent)
    }

    pub fn is_fed_by(&self, scope: &BudgetScope) -> bool {
        let names = Names { tool: &scope.tool, operation: scope.operation.as_deref() };
        self.scope().covers(&scope.upstream, names, &scope.agent)
            && (self.counts == Counts::All || !scope.attended)
            && scope.agent != SELFTEST_AGENT
    }

    /// The part of a window's spending that a call in the scope `own` meets. A budget may span
    /// upstreams, but not environments, nor two merchants on one upstream.
    pub fn usage(
        &self,
        spending: &[(BudgetScope, Usage)],
        own: &BudgetScope,
        merchants: &Merchants,
    ) -> Usage {
        let is_shared = |(it, _): &&(BudgetScope, Usage)| {
            self.is_fed_by(it)
                && it.account.environment == own.account.environment
                && (it.upstream != own.upstream || merchants.may_be_same(&it.account, &own.account))
                && (self.per != Per::Agent || it.agent == own.agent)
        };
        spending.iter().filter(is_shared).fold(Usage::default(), |sum, (it, spent)| Usage {
            minor: sum.minor.saturating_add(if it.currency == own.currency {
                spent.minor
            } else {
                0
            }),
            calls: sum.calls.saturating_add(spent.calls),
        })
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope { tool: &self.tool, upstream: &self.upstream, agent: &self.agent }
    }

    pub fn applies_to(&self, request: &Request) -> bool {
        request.agent != SELFTEST_AGENT
            && self.scope().covers_request(request)
            && self.can_count(request.access, request.moves_money)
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

    /// An agent for one customer is not told a total that other customers' refunds move.
    pub fn discreet(&self, request: &Request, mut finding: Finding) -> Finding {
        if request.bound_to.is_some()
            && self.is_for_all_payees()
            && finding.compared.contains_key("used")
        {
            let relation = if finding.verdict == Verdict::Allow { "within" } else { "over" };
            finding.for_agent = Some(format!("it is {relation} the budget {}", self.span()));
        }
        finding
    }

    /// The part of a usage that this budget limits.
    pub fn measure(&self, usage: Usage) -> i64 {
        if self.amount.is_some() { usage.minor } else { usage.calls }
    }

    /// Words what the budget covers, as in `per agent in 24h`.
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
