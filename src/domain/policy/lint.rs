//! Finds rules and budgets that contradict themselves or can never match.

use super::{Approver, Budget, Condition, Per, Policy, Rule, scope::Scope};
use crate::domain::{
    approval::person::Service,
    call::{Access, facts::Lookup, finding::Verdict, profile::ToolTraits},
    values::{parse::Glob, problem::Problem},
};

/// An upstream's tools, or `None` while they are not known.
pub struct Inventory<'a> {
    pub upstream: &'a str,
    pub tools: Option<Vec<ToolTraits>>,
}

/// An inventory's tools in the order of their names, so that a glob need not meet them all.
struct Index<'a> {
    upstream: &'a str,
    tools: Option<Vec<(&'a str, &'a ToolTraits)>>,
}

impl<'a> Index<'a> {
    fn of(Inventory { upstream, tools }: &'a Inventory) -> Self {
        let named = |tool: &'a ToolTraits| tool.names().each().map(move |name| (name, tool));
        let mut tools = tools.as_ref().map(|tools| Vec::from_iter(tools.iter().flat_map(named)));
        tools.iter_mut().for_each(|tools| tools.sort_by_key(|(name, _)| *name));
        Self { upstream, tools }
    }

    fn matching(&self, glob: &Glob) -> impl Iterator<Item = &ToolTraits> {
        let tools = self.tools.as_deref().unwrap_or_default();
        let later = tools[tools.partition_point(|(name, _)| *name < glob.prefix())..].iter();
        let candidates = later.take_while(|(name, _)| name.starts_with(glob.prefix()));
        candidates.filter(|(name, _)| glob.matches(name)).map(|(_, tool)| *tool)
    }
}

/// A problem at one key of one `[[table]]`.
#[derive(Debug)]
pub struct Lint {
    pub table: &'static str,
    pub index: usize,
    pub key: &'static str,
    pub problem: Problem,
}

type Checked = Result<(), (&'static str, Problem)>;

/// Something that a rule or budget needs of its tools, and how to say that one lacks it.
struct Need<'a> {
    key: &'static str,
    is_met: Box<dyn Fn(&ToolTraits) -> bool + 'a>,
    lack: &'static str,
    fix: &'static str,
}

impl Policy {
    pub fn lint(&self, inventories: &[Inventory]) -> Result<(), Lint> {
        let inventories = &Vec::from_iter(inventories.iter().map(Index::of));
        let at = |table, index| move |(key, problem)| Lint { table, index, key, problem };
        for (index, rule) in self.rules.iter().enumerate() {
            lint_rule(rule, inventories).and(self.lint_pair(rule)).map_err(at("rules", index))?;
        }
        for (index, budget) in self.budgets.iter().filter(|it| !it.is_implied).enumerate() {
            lint_budget(budget, inventories).map_err(at("budgets", index))?;
        }
        for (index, payee) in self.payees.iter().enumerate() {
            payee
                .fault(&self.payees[..index])
                .map_or(Ok(()), |problem| Err(at("payees", index)(("name", problem))))?;
        }
        for (index, approver) in self.approvers.iter().enumerate() {
            let earlier = &self.approvers[..index];
            lint_approver(approver, earlier)
                .and(self.lint_sign_on(approver, earlier))
                .map_err(at("approvers", index))?;
        }
        Ok(())
    }

    fn lint_sign_on(&self, approver: &Approver, earlier: &[Approver]) -> Checked {
        let (key, value) = match (&approver.oidc, &approver.oidc_group) {
            (_, Some(_)) if approver.is_named() => {
                let fix = "give each person who has an id or a passkey an entry of their own";
                return wrong("oidc_group", "this entry is both a group and one person", fix);
            }
            (Some(subject), _) => ("oidc", subject),
            (_, Some(group)) => ("oidc_group", group),
            (None, None) => return Ok(()),
        };
        let is_same =
            |it: &Approver| (&it.oidc, &it.oidc_group) == (&approver.oidc, &approver.oidc_group);
        if value.trim().is_empty() || earlier.iter().any(is_same) {
            return wrong(key, "this is blank, or another approver has it", "list each once");
        }
        if self.issuer.is_none() {
            let fix = "add [oidc] with issuer, client_id and client_secret";
            return wrong(key, "single sign-on is not set up", fix);
        }
        Ok(())
    }

    fn lint_pair(&self, rule: &Rule) -> Checked {
        let able = self.approvers.iter().filter(|approver| self.can_act(approver));
        if rule.two_people_above.is_some() && able.map(Approver::headcount).sum::<usize>() < 2 {
            let fix =
                "list two [[approvers]] who can act: through a bot, single sign-on or a passkey";
            return wrong("two_people_above", "there are not two people who could approve", fix);
        }
        Ok(())
    }
}

fn wrong(key: &'static str, cause: impl Into<String>, fix: &str) -> Checked {
    Err((key, Problem::new(cause, fix)))
}

fn lint_rule(rule: &Rule, inventories: &[Index]) -> Checked {
    if rule.action.is_none() && !rule.has_amounts() {
        return wrong(
            "tool",
            "this rule decides nothing",
            "add action, allow_up_to or refuse_above",
        );
    }
    if rule.action.is_some() && rule.allow_up_to.is_some() {
        return wrong("action", "action and allow_up_to both say what passes", "keep one of them");
    }
    if rule.action == Some(Verdict::Refuse) && rule.has_amounts() {
        return wrong("action", "this rule refuses every amount", "remove action, or the amounts");
    }
    if let (Some(band), Some(cap)) = (&rule.allow_up_to, &rule.refuse_above) {
        let fits = |amount: &&crate::domain::values::money::Money| {
            cap.in_currency(amount.currency()).is_some_and(|cap| amount.is_within(cap))
        };
        if !band.amounts().iter().all(|it| fits(&it)) || band.amounts().len() != cap.amounts().len()
        {
            let cause = format!("allow_up_to ({band}) does not fit under refuse_above ({cap})");
            return wrong(
                "allow_up_to",
                cause,
                "name the same currencies in both, lower here than there",
            );
        }
    }
    let needs_amount = |(key, _)| an_amount(key, "use action for this tool instead");
    let mut needs = Vec::from_iter(rule.limits().next().map(needs_amount));
    for (key, exception) in [("lookalikes", rule.lookalikes), ("disputed", rule.disputed)] {
        if exception.is_some_and(|verdict| verdict == Verdict::Refuse || rule.when.is_some()) {
            let cause = format!("{key} is \"allow\" or \"ask\", with no condition");
            return wrong(key, cause, "put it in a plain rule");
        }
    }
    needs.extend((rule.lookalikes == Some(Verdict::Allow)).then(|| Need {
        key: "lookalikes",
        is_met: Box::new(|tool| !tool.has_amount),
        lack: "moves money, so a look-alike of it always needs a person",
        fix: "remove lookalikes",
    }));
    if let Some(condition) = &rule.when {
        if rule.action == Some(Verdict::Allow) || rule.allow_up_to.is_some() {
            return wrong(
                "when",
                "a condition can hold or refuse a call, but not let it pass",
                "allow in a rule of its own",
            );
        }
        condition.fault().map_or(Ok(()), |problem| Err(("when", problem)))?;
        needs.extend(needs_of(condition));
    }
    lint_scope(rule.scope(), &needs, inventories)
}

fn needs_of(condition: &Condition) -> impl Iterator<Item = Need<'_>> {
    let capture = condition.needs_capture().then(|| Need {
        key: "when",
        is_met: Box::new(|tool| tool.lookup == Some(Lookup::Capture)),
        lack: "is not about a capture, so it has no age, share or disputes",
        fix: "name a refund tool",
    });
    let argument = condition.argument.as_ref().map(|path| Need {
        key: "when",
        is_met: Box::new(|tool| tool.schema.as_ref().is_none_or(|schema| path.may_be_in(schema))),
        lack: "has no such argument",
        fix: "check the path against the tool's schema",
    });
    let amount = condition.amount_above.is_some().then(|| an_amount("when", "remove amount_above"));
    capture.into_iter().chain(argument).chain(amount)
}

fn lint_approver(approver: &Approver, earlier: &[Approver]) -> Checked {
    let one_entry = "give each person one entry, with both their slack and discord ids";
    let name = &approver.name;
    if name.trim().is_empty()
        || name.len() > 64
        || earlier.iter().any(|it| it.name.eq_ignore_ascii_case(name))
    {
        return wrong(
            "name",
            "each approver needs a name of their own, of up to 64 characters",
            one_entry,
        );
    }
    for service in Service::ALL {
        let id = approver.id_on(*service);
        if id.is_some() && earlier.iter().any(|it| it.id_on(*service) == id) {
            return wrong(service.as_str(), "another approver has this id", one_entry);
        }
        if let Some(id) = id.filter(|id| !id.is_of_a_user(*service)) {
            let fix = match service {
                Service::Slack => {
                    "use \"Copy member ID\" in their profile; it starts with U or W, and a \
                     conversation's id with C, D or G"
                }
                Service::Discord => "use \"Copy User ID\" in developer mode; it has only digits",
            };
            return wrong(service.as_str(), format!("{id} is not the id of a user"), fix);
        }
    }
    if earlier.iter().any(|it| it.passkeys.iter().any(|key| approver.passkeys.contains(key))) {
        return wrong(
            "passkeys",
            "another approver has this passkey",
            "list it under its owner alone",
        );
    }
    if !approver.is_named() && approver.oidc_group.is_none() {
        let fix =
            "add slack = \"U0123456789\", discord = \"123456789\" or oidc = \"their subject\"";
        return wrong("name", "this approver has no id", fix);
    }
    Ok(())
}

fn lint_budget(budget: &Budget, inventories: &[Index]) -> Checked {
    if budget.amount.is_some() == budget.calls.is_some() {
        let fix =
            "give it either amount = \"200.00 USD\" or calls = 20; for both, write two budgets";
        return wrong("window", "a budget needs exactly one limit", fix);
    }
    if budget.over == Verdict::Allow {
        return wrong(
            "over",
            "a budget that allows going over limits nothing",
            "use \"ask\" or \"refuse\"",
        );
    }
    let mut needs = vec![Need {
        key: "tool",
        is_met: Box::new(|tool| tool.access == Access::Write),
        lack: "is a read, and budgets count writes",
        fix: "name a write",
    }];
    needs.extend(budget.amount.is_some().then(|| an_amount("amount", "count its calls instead")));
    needs.extend((budget.per == Per::Target).then_some(Need {
        key: "per",
        is_met: Box::new(|tool| tool.has_target),
        lack: "has no target",
        fix: "count per \"agent\" or \"gateway\"",
    }));
    needs.extend((budget.per == Per::Customer).then_some(Need {
        key: "per",
        is_met: Box::new(|tool| matches!(tool.lookup, Some(Lookup::Capture | Lookup::Order))),
        lack: "has no customer that the gateway can look up",
        fix: "count per \"target\", \"agent\" or \"gateway\"",
    }));
    lint_scope(budget.scope(), &needs, inventories)
}

fn an_amount(key: &'static str, fix: &'static str) -> Need<'static> {
    Need {
        key,
        is_met: Box::new(|tool| tool.has_amount),
        lack: "has no amount that the gateway can read",
        fix,
    }
}

fn lint_scope(scope: Scope, needs: &[Need], inventories: &[Index]) -> Checked {
    let upstreams = || inventories.iter().map(|inventory| inventory.upstream);
    if let Some(glob) = scope.upstream.iter().find(|glob| !upstreams().any(|it| glob.matches(it))) {
        let cause = format!("no upstream is named \"{glob}\"");
        return Err(("upstream", Problem::unknown_word(cause, &glob.to_string(), upstreams())));
    }
    let in_scope = inventories.iter().filter(|it| scope.upstream.admits(it.upstream));
    if in_scope.clone().any(|it| it.tools.is_none()) {
        return Ok(());
    }
    let everything: Vec<Glob> = "*".parse().into_iter().collect();
    for glob in if scope.tool.is_empty() { &everything[..] } else { &scope.tool[..] } {
        let matched = || in_scope.clone().flat_map(|it| it.matching(glob));
        if matched().next().is_none() {
            let (cause, names) = (
                format!("no tool is named \"{glob}\""),
                in_scope.flat_map(|it| it.tools.iter().flatten()).map(|(name, _)| *name),
            );
            return Err(("tool", Problem::unknown_word(cause, &glob.to_string(), names)));
        }
        if let Some(need) = needs.iter().find(|need| !matched().any(|tool| (need.is_met)(tool))) {
            return wrong(need.key, format!("\"{glob}\" {}", need.lack), need.fix);
        }
    }
    Ok(())
}
