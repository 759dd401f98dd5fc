//! A profile says, as data, what an upstream's tools do and how to read their results.

mod amount;
mod outcome;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub use self::outcome::Reading;
use self::{amount::AmountSpec, outcome::OutcomeRule};
use crate::{
    call::{Access, Call, Request},
    facts::Lookup,
    json::{Path, scalar_text},
    money::Currency,
    text::{clipped, quoted, visible},
    written::{Glob, List, Pattern},
};

const MAX_TARGET_CHARS: usize = 255;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The built-in provider that fetches tokens and starts the server, if there is one.
    pub provider: Option<String>,
    /// The currencies that the provider takes. Left out, it takes any.
    currencies: List<Currency>,
    /// Currencies in which the provider refuses decimals.
    whole_currencies: List<Currency>,
    /// Tried on every result, before the tool's own.
    outcomes: Vec<OutcomeRule>,
    tools: Vec<ToolSpec>,
    /// Reads named in `gateway.toml`, for tools that the profile does not know.
    #[serde(skip)]
    pub extra_reads: List<Glob>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolSpec {
    name: List<Glob>,
    access: Access,
    /// The first of these paths that is present.
    #[serde(default)]
    target: List<Path>,
    amount: Option<AmountSpec>,
    /// What the target is, for a built-in provider that can look it up.
    lookup: Option<Lookup>,
    /// The provider acts once on calls that share an idempotency key, so a lost one may be resent.
    #[serde(default)]
    resend: bool,
    /// What an argument must look like, if it is present.
    #[serde(default)]
    checks: BTreeMap<Path, Pattern>,
    #[serde(default)]
    outcomes: Vec<OutcomeRule>,
}

/// What can be said of a tool without seeing a call.
#[derive(Clone, Debug)]
pub struct ToolTraits {
    pub name: String,
    pub access: Access,
    pub has_amount: bool,
    pub has_target: bool,
    pub lookup: Option<Lookup>,
    /// The schema of its arguments, once the upstream has listed it.
    pub schema: Option<Value>,
}

impl Profile {
    /// Fills in what the profile can tell about a request, and returns what is wrong with it.
    pub fn classify(&self, request: &mut Request) -> Vec<String> {
        request.access = self.traits(&request.call.tool).access;
        let Some(spec) = self.spec(&request.call.tool) else { return Vec::new() };
        let arguments = &request.call.arguments;
        let mut flaws = spec.failed_checks(arguments);
        let target = spec.target.iter().find_map(|path| path.text(arguments));
        request.target = target.map(|target| visible(&clipped(&target, MAX_TARGET_CHARS)));
        request.can_state_amount = spec.amount.is_some();
        request.moves_money = spec.moves_money();
        match spec.amount.as_ref().map(|amount| amount.read(arguments, self)) {
            Some(Ok(amount)) => request.amount = amount,
            Some(Err(problem)) => flaws.push(problem.one_line()),
            None => {}
        }
        flaws
    }

    /// A tool that the profile does not know is a write.
    pub fn traits(&self, tool: &str) -> ToolTraits {
        let spec = self.spec(tool);
        let otherwise = if self.extra_reads.matches(tool) { Access::Read } else { Access::Write };
        ToolTraits {
            name: tool.to_owned(),
            access: spec.map_or(otherwise, |spec| spec.access),
            has_amount: spec.is_some_and(ToolSpec::moves_money),
            lookup: spec.and_then(|spec| spec.lookup),
            schema: None,
            has_target: spec.is_some_and(|spec| !spec.target.is_empty()),
        }
    }

    /// Every tool, if the profile names them all one by one.
    pub fn named_tools(&self) -> Option<Vec<ToolTraits>> {
        let names: Vec<&Glob> = self.tools.iter().flat_map(|spec| spec.name.iter()).collect();
        let complete = !names.is_empty() && names.iter().all(|name| name.is_literal());
        complete.then(|| names.iter().map(|name| self.traits(&name.to_string())).collect())
    }

    pub fn lookup(&self, call: &Call) -> Option<Lookup> {
        self.spec(&call.tool)?.lookup
    }

    pub fn is_safe_to_resend(&self, call: &Call) -> bool {
        self.spec(&call.tool).is_some_and(|spec| spec.resend)
    }

    pub fn knows(&self, tool: &str) -> bool {
        self.spec(tool).is_some()
    }

    fn spec(&self, tool: &str) -> Option<&ToolSpec> {
        self.tools.iter().find(|spec| spec.name.matches(tool))
    }
}

impl ToolSpec {
    fn moves_money(&self) -> bool {
        self.amount.is_some() || self.lookup.is_some()
    }

    fn failed_checks(&self, arguments: &Value) -> Vec<String> {
        let failure = |(path, pattern): (&Path, &Pattern)| {
            let value = path.find(arguments)?;
            let text = scalar_text(value);
            if text.as_ref().is_some_and(|text| pattern.matches(text)) {
                return None;
            }
            let shown = quoted(&text.unwrap_or_else(|| value.to_string().into()));
            Some(format!("{path} is {shown}, but must match {pattern}"))
        };
        self.checks.iter().filter_map(failure).collect()
    }
}
