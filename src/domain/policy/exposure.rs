//! The most that a steered agent can take in a day, and the currencies in which a policy cannot work.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Approver, Budget, Counts, Lint, Policy, Rule};
use crate::domain::{
    call::{Access, PaymentKind, finding::Verdict, profile::ToolTraits},
    values::{
        money::{Currency, Limit, Money},
        parse::Period,
        problem::Problem,
    },
};

const DAY: Period = Period::hours(24);

/// A tool, and the upstream that offers it.
#[derive(Clone, Copy)]
pub struct Offered<'a> {
    pub upstream: &'a str,
    pub tool: &'a ToolTraits,
}

#[derive(Debug, Serialize)]
pub struct Exposure {
    /// This is `None` for every currency that the policy does not name.
    pub currency: Option<Currency>,
    pub unattended: Most,
    pub with_approval: Most,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Most {
    /// The sum in any 24 hours, as a decimal. It is `None` if there is no limit.
    pub amount: Option<String>,
    /// The tools that nothing limits.
    pub unlimited_tools: Vec<String>,
}

/// What the policy does to one agent's calls of one tool that pays out.
struct Way<'a> {
    name: &'a str,
    /// A steered agent picks a call to which no condition applies, so these have none.
    rules: Vec<(usize, &'a Rule)>,
    budgets: Vec<&'a Budget>,
    can_pass: bool,
}

impl Policy {
    /// Each figure is an upper bound: conditions and the provider's own balances can only lower it.
    pub fn exposure(&self, agent: &str, tools: &[Offered]) -> Vec<Exposure> {
        let ways = self.ways(agent, tools);
        let currencies = named_currencies(&ways).into_iter().map(Some).chain([None]);
        let exposure = |currency| Exposure {
            currency,
            unattended: most(&ways, currency, false),
            with_approval: most(&ways, currency, true),
        };
        currencies.map(exposure).collect()
    }

    /// Finds the currencies that one part of the policy provides for and another makes useless.
    pub fn currency_faults(&self, agent: &str, tools: &[Offered]) -> Vec<Lint> {
        let bands = self.rules.iter().filter(|rule| rule.allow_up_to.is_some());
        let named = bands.flat_map(|rule| rule.agent.iter()).map(ToString::to_string);
        let mut faults = BTreeMap::new();
        for agent in named.chain([agent.to_owned()]) {
            for way in self.ways(&agent, tools) {
                for currency in named_currencies(std::slice::from_ref(&way)) {
                    if let Some(fault) = self.currency_fault(&way, currency) {
                        faults.entry((fault.table, fault.index, currency.code())).or_insert(fault);
                    }
                }
            }
        }
        faults.into_values().collect()
    }

    fn currency_fault(&self, way: &Way, currency: Currency) -> Option<Lint> {
        let names_it = |limit: &Limit| limit.in_currency(currency).is_some();
        let Some((table, index, key)) = self.place_that_lacks(way, currency) else {
            return self.approvers_fault(way, currency);
        };
        let (_, band) = way.rules.iter().find(|(_, it)| it.allow_up_to.iter().any(names_it))?;
        let cause = format!(
            "{} lets {} pass in {currency}, but this limit does not name {currency}, so it refuses them all",
            band.label.name, way.name
        );
        let fix =
            format!("list an amount for each currency, as in [\"100 USD\", \"100 {currency}\"]");
        Some(Lint { table, index, key, problem: Problem::new(cause, fix) })
    }

    fn place_that_lacks(
        &self,
        way: &Way,
        currency: Currency,
    ) -> Option<(&'static str, usize, &'static str)> {
        let lacks = |limit: &Limit| limit.in_currency(currency).is_none();
        let in_rule = way.rules.iter().find_map(|(index, rule)| {
            let (key, _) = rule.limits().find(|(_, limit)| lacks(limit))?;
            Some(("rules", *index, key))
        });
        in_rule.or_else(|| {
            let budget = way.budgets.iter().find(|budget| budget.amount.iter().any(lacks))?;
            let index = self.budgets.iter().position(|it| std::ptr::eq(it, *budget))?;
            Some(("budgets", index, "amount"))
        })
    }

    fn approvers_fault(&self, way: &Way, currency: Currency) -> Option<Lint> {
        let needs_two = way.rules.iter().any(|(_, rule)| rule.two_people_above.is_some());
        if !needs_two && (self.bots.is_empty() || self.approval.terminal) {
            return None;
        }
        let able = self.approvers.iter().filter(|approver| {
            self.can_act(approver)
                && approver.up_to.iter().all(|limit| limit.in_currency(currency).is_some())
        });
        let who = match able.map(Approver::headcount).sum::<usize>() {
            0 => "nobody can",
            1 if needs_two => "no two people can",
            _ => return None,
        };
        let cause = format!("{} can be held in {currency}, and {who} approve that", way.name);
        let fix = format!("add {currency} to up_to, as in [\"500 USD\", \"500 {currency}\"]");
        let lacks = |limit: &Limit| limit.in_currency(currency).is_none();
        let index = self.approvers.iter().position(|it| it.up_to.iter().any(lacks)).unwrap_or(0);
        Some(Lint { table: "approvers", index, key: "up_to", problem: Problem::new(cause, fix) })
    }

    fn ways<'a>(&'a self, agent: &str, tools: &[Offered<'a>]) -> Vec<Way<'a>> {
        let pays_out = |Offered { upstream, tool }: &&Offered| {
            tool.access == Access::Write
                && tool.has_amount
                && tool.names().payment_kind() != PaymentKind::Received
                && !tool.is_refused
                && !self.always_refuses(agent, upstream, tool)
        };
        let way = |&Offered { upstream, tool }: &Offered<'a>| {
            let applies = |(_, rule): &(usize, &Rule)| {
                rule.when.is_none() && rule.scope().covers(upstream, tool.names(), agent)
            };
            let rules = Vec::from_iter(self.rules.iter().enumerate().filter(applies));
            let can_pass = !tool.always_asks
                && rules.iter().any(|(_, rule)| rule.gives_a_verdict())
                && rules.iter().all(|(_, rule)| rule.action != Some(Verdict::Ask));
            let budgets = self.budgets_about(agent, upstream, tool).collect();
            Way { name: tool.operation.as_deref().unwrap_or(&tool.name), rules, budgets, can_pass }
        };
        tools.iter().filter(pays_out).map(way).collect()
    }
}

impl Way<'_> {
    /// The most that one call can take in minor units, or `None` if nothing limits that.
    fn most_per_call(&self, currency: Option<Currency>, is_approved: bool) -> Option<i64> {
        if !is_approved && !self.can_pass {
            return Some(0);
        }
        // A limit refuses every currency that it does not name.
        let of_rules = self.rules.iter().flat_map(|(_, rule)| rule.limits());
        let of_rules = of_rules.filter_map(|(key, limit)| match minor(limit, currency) {
            None => Some(0),
            Some(most) => (!is_approved || key == "refuse_above").then_some(most),
        });
        let counting = self.budgets.iter().filter(|it| !is_approved || it.counts == Counts::All);
        let of_budgets = counting.filter_map(|budget| budget.amount.as_ref());
        let refusals = of_budgets.filter(|limit| minor(limit, currency).is_none()).map(|_| 0);
        of_rules.chain(refusals).min()
    }

    /// The budget that holds this way to the smallest sum in a day, and that sum.
    fn tightest(&self, currency: Option<Currency>, is_approved: bool) -> Option<(&str, i64)> {
        let per_call = self.most_per_call(currency, is_approved);
        if per_call == Some(0) {
            return Some(("", 0));
        }
        let binds = |budget: &&&Budget| {
            budget.is_for_all_payees()
                && (!is_approved
                    || (budget.counts == Counts::All && budget.over == Verdict::Refuse))
        };
        let per_day = |budget: &Budget| {
            let per_window = match &budget.amount {
                Some(limit) => minor(limit, currency)?,
                None => per_call?.saturating_mul(budget.calls?.into()),
            };
            let windows = DAY.0.as_millis().div_ceil(budget.window.0.as_millis().max(1));
            Some(per_window.saturating_mul(i64::try_from(windows).ok()?))
        };
        let sums = self.budgets.iter().filter(binds);
        sums.filter_map(|it| Some((&*it.label.key, per_day(it)?))).min_by_key(|(_, sum)| *sum)
    }
}

/// Ways that are held by the same budget share it.
fn most(ways: &[Way], currency: Option<Currency>, is_approved: bool) -> Most {
    let mut by_budget = BTreeMap::<&str, i64>::new();
    let mut unlimited_tools = Vec::new();
    for way in ways {
        match way.tightest(currency, is_approved) {
            Some((budget, sum)) => {
                let shared = by_budget.entry(budget).or_default();
                *shared = sum.max(*shared);
            }
            None if unlimited_tools.iter().any(|name| name == way.name) => {}
            None => unlimited_tools.push(way.name.to_owned()),
        }
    }
    let sum = by_budget.values().fold(0, |sum: i64, part| sum.saturating_add(*part));
    let amount = currency.map_or("0".to_owned(), |it| Money::at_least_zero(sum, it).decimal());
    Most { amount: unlimited_tools.is_empty().then_some(amount), unlimited_tools }
}

fn minor(limit: &Limit, currency: Option<Currency>) -> Option<i64> {
    limit.in_currency(currency?).map(Money::minor)
}

fn named_currencies(ways: &[Way]) -> Vec<Currency> {
    let in_rules = ways.iter().flat_map(|way| &way.rules).flat_map(|(_, rule)| rule.limits());
    let in_budgets = ways.iter().flat_map(|way| &way.budgets).filter_map(|it| it.amount.as_ref());
    let amounts = in_rules.map(|(_, limit)| limit).chain(in_budgets).flat_map(Limit::amounts);
    let by_code = BTreeMap::from_iter(amounts.map(|it| (it.currency().code(), it.currency())));
    by_code.into_values().collect()
}
