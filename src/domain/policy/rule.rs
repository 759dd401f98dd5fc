//! Rules: allow, ask or refuse, outright or by amount.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Condition,
    condition::Circumstances,
    scope::{Label, Scope},
};
use crate::domain::{
    call::{
        Request,
        finding::{Finding, Kind, Verdict},
    },
    values::{
        money::Limit,
        parse::{Glob, List},
    },
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// The tools, or a profile's operations, that it is for.
    pub tool: List<Glob>,
    /// The upstreams that it is for. All, if left out.
    #[serde(default)]
    pub upstream: List<Glob>,
    /// The agents that it is for. All, if left out.
    #[serde(default)]
    pub agent: List<Glob>,
    /// It applies only if all of these hold.
    pub when: Option<Condition>,
    /// What happens to a call, whatever its amount.
    pub action: Option<Verdict>,
    /// Above this, a person decides.
    pub allow_up_to: Option<Limit>,
    /// Above this, nobody can approve.
    pub refuse_above: Option<Limit>,
    /// Above this, two approvers must say yes.
    pub two_people_above: Option<Limit>,
    /// Above this, each yes is signed with a passkey.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passkey_above: Option<Limit>,
    /// `allow` lets a call that moves no money be made again without a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookalikes: Option<Verdict>,
    /// `allow` lets a disputed payment be refunded without a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disputed: Option<Verdict>,
    #[serde(skip)]
    pub label: Label,
}

impl Rule {
    pub fn scope(&self) -> Scope<'_> {
        Scope { tool: &self.tool, upstream: &self.upstream, agent: &self.agent }
    }

    pub fn has_amounts(&self) -> bool {
        self.limits().next().is_some()
    }

    /// Each of its limits, with its key.
    pub fn limits(&self) -> impl Iterator<Item = (&'static str, &Limit)> {
        let limits = [
            ("allow_up_to", &self.allow_up_to),
            ("refuse_above", &self.refuse_above),
            ("two_people_above", &self.two_people_above),
            ("passkey_above", &self.passkey_above),
        ];
        limits.into_iter().filter_map(|(key, limit)| Some((key, limit.as_ref()?)))
    }

    /// An amount rule whose glob also takes in tools without amounts says nothing about those.
    pub fn applies_to(&self, request: &Request) -> bool {
        self.scope().covers_request(request) && (request.moves_money || !self.has_amounts())
    }

    /// Whether it can let a call through. A cap or a condition only ever stops one.
    pub fn gives_a_verdict(&self) -> bool {
        self.when.is_none() && (self.action.is_some() || self.allow_up_to.is_some())
    }

    pub fn findings(&self, request: &Request, at: Circumstances) -> Vec<Finding> {
        let Some(condition) = &self.when else { return self.verdicts(request) };
        match condition.holds(request, at) {
            Ok(Some(why)) => {
                let because =
                    |it: Finding| Finding { message: format!("{why}, so {}", it.message), ..it };
                self.verdicts(request).into_iter().map(because).collect()
            }
            Ok(None) => Vec::new(),
            // The condition may hold, so approving takes all that it would if it did.
            Err(why) => {
                let unsure = self.label.unsure(&why);
                let demands = self.demands(request).filter(|it| it.verdict == Verdict::Ask);
                let findings = Vec::from_iter(demands.map(|it| as_kind(it.kind(), unsure.clone())));
                if findings.is_empty() { vec![unsure] } else { findings }
            }
        }
    }

    fn verdicts(&self, request: &Request) -> Vec<Finding> {
        let action = self.action.map(|verdict| {
            let tool = &request.call.tool;
            let message = match verdict {
                Verdict::Allow => format!("{tool} is allowed"),
                Verdict::Ask => format!("{tool} needs a person's approval"),
                Verdict::Refuse => format!("{tool} is not permitted"),
            };
            self.label.finding(verdict, &message)
        });
        let bands = [
            (&self.allow_up_to, Verdict::Ask, "that may pass without a person"),
            (&self.refuse_above, Verdict::Refuse, "that may be paid at all"),
        ];
        let bands = bands.into_iter().filter_map(|(limit, over, meaning)| {
            Some(self.band(request, limit.as_ref()?, over, meaning))
        });
        let mut findings =
            Vec::from_iter(action.into_iter().chain(bands).chain(self.demands(request)));
        findings.dedup_by(|a, b| (a.kind(), &a.message) == (b.kind(), &b.message));
        findings
    }

    /// What it asks of those who approve.
    fn demands(&self, request: &Request) -> impl Iterator<Item = Finding> {
        let demands = [
            (&self.two_people_above, Kind::TwoPeople, "that one approver may grant alone"),
            (&self.passkey_above, Kind::Passkey, "that may be approved without a passkey"),
        ];
        demands.into_iter().filter_map(move |(limit, kind, meaning)| {
            Some(as_kind(kind, self.band(request, limit.as_ref()?, Verdict::Ask, meaning)))
        })
    }

    fn band(&self, request: &Request, limit: &Limit, over: Verdict, meaning: &str) -> Finding {
        let (amount, limit) = match self.label.measure(request, limit) {
            Ok(measured) => measured,
            Err(finding) => return finding,
        };
        let (verdict, relation) =
            if amount.is_within(limit) { (Verdict::Allow, "within") } else { (over, "above") };
        self.label
            .finding(verdict, &format!("{amount} is {relation} the {limit} {meaning}"))
            .comparing("amount", amount)
            .comparing("limit", limit)
    }
}

fn as_kind(kind: Kind, mut finding: Finding) -> Finding {
    finding.concern.kind = kind;
    finding
}
