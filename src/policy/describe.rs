//! Says in words what a policy does to a tool.

use super::{Budget, Policy, Rule, Verdict};
use crate::{call::Access, profile::ToolTraits};

impl Policy {
    pub fn treatment(&self, agent: &str, upstream: &str, tool: &ToolTraits) -> String {
        if self.always_refuses(agent, upstream, tool) {
            return "refused, and hidden from the agent".to_owned();
        }
        let rules: Vec<&Rule> = self.rules_about(agent, upstream, tool).collect();
        let mut parts: Vec<String> = rules.iter().flat_map(|rule| rule.describe()).collect();
        if !rules.iter().any(|rule| rule.gives_a_verdict()) {
            parts.insert(
                0,
                fate(self.unmatched(upstream, tool.access).min(Verdict::Ask)).to_owned(),
            );
        }
        let applies = |budget: &&Budget| {
            tool.access == Access::Write
                && budget.scope().covers(upstream, &tool.name, agent)
                && (tool.has_amount || budget.amount.is_none())
        };
        parts.extend(self.budgets.iter().filter(applies).map(Budget::describe));
        parts.join("; ")
    }
}

impl Rule {
    fn describe(&self) -> impl Iterator<Item = String> {
        let parts = [
            self.action.map(|action| fate(action).to_owned()),
            self.allow_up_to
                .as_ref()
                .map(|limit| format!("passes up to {limit}, then needs a person")),
            self.two_people_above.as_ref().map(|limit| format!("needs two people above {limit}")),
            self.refuse_above.as_ref().map(|limit| format!("refused above {limit}")),
        ];
        parts.into_iter().flatten()
    }
}

impl Budget {
    fn describe(&self) -> String {
        let calls = || format!("{} calls", self.calls.unwrap_or(0));
        let limit = self.amount.as_ref().map_or_else(calls, ToString::to_string);
        format!("{} past {limit} per {} in {}", fate(self.over), self.per, self.window)
    }
}

fn fate(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allow => "passes",
        Verdict::Ask => "needs a person",
        Verdict::Refuse => "refused",
    }
}
