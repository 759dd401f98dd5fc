//! What rules and budgets share: which calls they cover, and how they meet an amount.

use std::fmt;

use serde::Serialize;

use crate::domain::{
    call::{
        Names, Request,
        finding::{Finding, Kind, Verdict},
    },
    values::{
        json::canonical,
        money::{Limit, Money},
        parse::{Glob, List},
    },
};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub tool: &'a List<Glob>,
    pub upstream: &'a List<Glob>,
    pub agent: &'a List<Glob>,
}

impl Scope<'_> {
    pub fn covers(&self, upstream: &str, names: Names, agent: &str) -> bool {
        self.upstream.admits(upstream)
            && names.each().any(|name| self.tool.admits(name))
            && self.agent.admits(agent)
    }

    /// Whether it surely covers every call that `other` does.
    pub fn includes(&self, other: Scope) -> bool {
        let includes = |own: &List<Glob>, others: &List<Glob>| {
            let is_admitted = |glob: &Glob| {
                let text = glob.to_string();
                (glob.is_literal() && own.admits(&text))
                    || own.iter().any(|it| it.to_string() == text)
            };
            own.is_empty() || (!others.is_empty() && others.iter().all(is_admitted))
        };
        includes(self.tool, other.tool)
            && includes(self.upstream, other.upstream)
            && includes(self.agent, other.agent)
    }

    pub fn covers_request(&self, request: &Request) -> bool {
        self.covers(&request.call.upstream, request.names(), &request.agent)
    }
}

impl fmt::Display for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names =
            |globs: &[Glob]| globs.iter().map(Glob::to_string).collect::<Vec<_>>().join(", ");
        f.write_str(&if self.tool.is_empty() { "any write".to_owned() } else { names(self.tool) })?;
        let narrowed = [("on", self.upstream), ("by", self.agent)]
            .into_iter()
            .filter(|(_, globs)| !globs.is_empty());
        narrowed.into_iter().try_for_each(|(word, globs)| write!(f, " {word} {}", names(globs)))
    }
}

/// How findings refer to one rule or budget.
#[derive(Clone, Debug)]
pub struct Label {
    kind: Kind,
    pub name: String,
    /// This is a digest of the contents and not the position, so that an edit elsewhere voids no approval.
    pub key: String,
}

impl Default for Label {
    fn default() -> Self {
        Self { kind: Kind::Rule, name: String::new(), key: String::new() }
    }
}

impl Label {
    pub fn new(kind: Kind, index: usize, contents: &impl Serialize) -> Self {
        let digest = blake3::hash(canonical(&serde_json::json!(contents)).as_bytes()).to_hex();
        let word = if kind == Kind::Budget { "budget" } else { "rule" };
        Self {
            kind,
            name: format!("{word} {}", index + 1),
            key: format!("{word}:{}", &digest[..12]),
        }
    }

    pub fn finding(&self, verdict: Verdict, message: &str) -> Finding {
        Finding::new(verdict, self.kind, format!("{message} ({})", self.name)).about(&self.key)
    }

    /// A rule that cannot be evaluated holds the call. A yes to that does not cover what the rule
    /// finds once it can be evaluated.
    pub fn unsure(&self, why: &str) -> Finding {
        let mut finding = self.finding(Verdict::Ask, why);
        finding.concern.is_unsure = true;
        finding
    }

    /// The call's amount and the limit in its currency, or the finding for lacking either.
    pub fn measure(&self, request: &Request, limit: &Limit) -> Result<(Money, Money), Finding> {
        let Some(amount) = request.amount else {
            if let Some(facts) = &request.facts {
                let why = format!(
                    "the amount could not be had, so the limit of {limit} is unchecked: {}",
                    facts.why_missing()
                );
                return Err(self.unsure(&why));
            }
            let why = "the call has no amount, so it could take everything; state the amount";
            return Err(self.finding(Verdict::Refuse, why).comparing("limit", limit));
        };
        limit.in_currency(amount.currency()).map(|limit| (amount, limit)).ok_or_else(|| {
            let why = format!("the limit of {limit} says nothing about {}", amount.currency());
            self.finding(Verdict::Refuse, &why)
                .comparing("amount", amount)
                .comparing("limit", limit)
        })
    }
}
