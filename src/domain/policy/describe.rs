//! Says in words what a policy does to a tool.

use serde_json::json;

use super::{Budget, Policy, Rule};
use crate::domain::{
    approval::person::Service,
    call::{facts::Lookup, finding::Verdict, profile::ToolTraits},
};

impl Policy {
    pub fn treatment(&self, agent: &str, upstream: &str, tool: &ToolTraits) -> String {
        if tool.is_refused || self.always_refuses(agent, upstream, tool) {
            return "refused".to_owned();
        }
        let rules: Vec<&Rule> = self.rules_about(agent, upstream, tool).collect();
        let mut parts: Vec<String> = rules.iter().map(|rule| rule.describe()).collect();
        if tool.always_asks {
            parts.insert(0, "always needs a person, whatever the rules let pass".to_owned());
        } else if !rules.iter().any(|rule| rule.gives_a_verdict()) {
            parts.insert(
                0,
                fate(self.unmatched(upstream, tool.access).min(Verdict::Ask)).to_owned(),
            );
        }
        parts.extend(self.budgets_about(agent, upstream, tool).map(Budget::describe));
        let allows_disputed = rules.iter().any(|rule| rule.disputed == Some(Verdict::Allow));
        if tool.lookup == Some(Lookup::Capture) && !allows_disputed {
            parts.push("needs a person if the payment is disputed".to_owned());
        }
        parts.join("; ")
    }

    /// One sentence for the description of a write, so that an agent knows what to promise.
    pub fn limits_of(&self, agent: &str, upstream: &str, tool: &ToolTraits) -> String {
        let rules = Vec::from_iter(self.rules_about(agent, upstream, tool));
        let mut parts = Vec::from_iter(rules.iter().map(|rule| rule.describe()));
        if tool.always_asks || !rules.iter().any(|rule| rule.gives_a_verdict()) {
            parts.insert(0, fate(Verdict::Ask).to_owned());
        }
        if self.budgets_about(agent, upstream, tool).next().is_some() {
            parts.push("budgets apply too".to_owned());
        }
        format!("The shop's limits: {}.", parts.join("; "))
    }

    /// What was removed and added since `old`, a line each.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let (before, after) = (old.outline(), self.outline());
        let only_in = |lines: &[String], others: &[String], label: &str| {
            let others = std::collections::BTreeSet::from_iter(others);
            let own = lines.iter().filter(|line| !others.contains(line));
            Vec::from_iter(own.map(|line| format!("{label}: {line}")))
        };
        [only_in(&before, &after, "Was"), only_in(&after, &before, "Now")].concat()
    }

    fn outline(&self) -> Vec<String> {
        let rules = self.rules.iter().map(|rule| format!("{} {}", rule.scope(), rule.describe()));
        let budgets =
            self.budgets.iter().map(|budget| format!("{} {}", budget.scope(), budget.describe()));
        let approvers = self.approvers.iter().map(|approver| {
            let in_chat = Service::ALL.iter().filter_map(|it| Some(approver.id_on(*it)?.0.clone()));
            let ids = Vec::from_iter(
                in_chat
                    .chain(approver.oidc.clone())
                    .chain(approver.oidc_group.iter().map(|group| format!("everyone in {group}"))),
            );
            let limit =
                approver.up_to.as_ref().map_or("any amount".to_owned(), ToString::to_string);
            let ids = if ids.is_empty() { String::new() } else { format!(" ({})", ids.join(", ")) };
            format!("{}{ids} approves up to {limit}", approver.name)
        });
        let passkeys = self.approvers.iter().flat_map(|approver| {
            approver.passkeys.iter().map(|key| format!("{} signs with {key}", approver.name))
        });
        let approvers = approvers.chain(passkeys);
        let tables = [
            ("limits", json!(self.limits)),
            ("approval", json!(self.approval)),
            ("tasks", json!(self.tasks)),
        ];
        let settings = tables.iter().flat_map(|(table, keys)| {
            let set = keys.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
            set.map(move |(key, value)| format!("{table}.{key} = {value}"))
        });
        let strict = self
            .strict_upstreams
            .iter()
            .map(|name| format!("{name} refuses writes that no rule matches"));
        let payees =
            self.payees.iter().map(|payee| format!("payee {} is {}", payee.name, payee.address()));
        let settings = settings.chain([format!("time_zone = {}", self.time_zone)]);
        rules.chain(budgets).chain(approvers).chain(payees).chain(settings).chain(strict).collect()
    }
}

impl Rule {
    fn describe(&self) -> String {
        let parts = [
            self.action.map(|action| fate(action).to_owned()),
            self.allow_up_to
                .as_ref()
                .map(|limit| format!("passes up to {limit}, then needs a person")),
            (self.lookalikes == Some(Verdict::Allow)).then(|| "may be repeated".to_owned()),
            (self.disputed == Some(Verdict::Allow)).then(|| "even if disputed".to_owned()),
            self.two_people_above.as_ref().map(|limit| format!("needs two people above {limit}")),
            self.passkey_above.as_ref().map(|limit| format!("needs a passkey above {limit}")),
            self.refuse_above.as_ref().map(|limit| format!("refused above {limit}")),
        ];
        let fates = parts.into_iter().flatten().collect::<Vec<_>>().join("; ");
        self.when
            .as_ref()
            .map_or(fates.clone(), |condition| format!("if {}: {fates}", condition.describe()))
    }
}

impl Budget {
    fn describe(&self) -> String {
        let calls = || format!("{} calls", self.calls.unwrap_or(0));
        let limit = self.amount.as_ref().map_or_else(calls, ToString::to_string);
        let origin =
            if self.is_implied { format!(" ({})", self.label.name) } else { String::new() };
        format!("{} past {limit} {}{origin}", fate(self.over), self.span())
    }
}

fn fate(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Allow => "passes",
        Verdict::Ask => "needs a person",
        Verdict::Refuse => "refused",
    }
}
