//! What rules and budgets share: which calls they cover, and how they meet an amount.

use serde::Serialize;

use super::{Finding, Source, Verdict};
use crate::{
    call::Request,
    money::{Limit, Money},
    written::{Glob, List},
};

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub tool: &'a List<Glob>,
    pub upstream: &'a List<Glob>,
    pub agent: &'a List<Glob>,
}

impl Scope<'_> {
    pub fn covers(&self, upstream: &str, tool: &str, agent: &str) -> bool {
        self.upstream.admits(upstream) && self.tool.admits(tool) && self.agent.admits(agent)
    }

    pub fn covers_request(&self, request: &Request) -> bool {
        self.covers(&request.call.upstream, &request.call.tool, &request.agent)
    }
}

/// How findings refer to one rule or budget.
#[derive(Clone, Debug)]
pub struct Label {
    source: Source,
    pub name: String,
    /// Follows the contents and not the position, so that an edit elsewhere voids no approval.
    key: String,
}

impl Default for Label {
    fn default() -> Self {
        Self { source: Source::Rule, name: String::new(), key: String::new() }
    }
}

impl Label {
    pub fn new(source: Source, index: usize, contents: &impl Serialize) -> Self {
        let digest = blake3::hash(serde_json::json!(contents).to_string().as_bytes()).to_hex();
        let name = format!("{source} {}", index + 1);
        Self { source, name, key: format!("{source}:{}", &digest[..12]) }
    }

    pub fn finding(&self, verdict: Verdict, message: &str) -> Finding {
        Finding::new(verdict, self.source, &self.key, format!("{message} ({})", self.name))
    }

    /// The call's amount and the limit in its currency, or the refusal for lacking either.
    pub fn measure(&self, request: &Request, limit: &Limit) -> Result<(Money, Money), Finding> {
        let Some(amount) = request.amount else {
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
