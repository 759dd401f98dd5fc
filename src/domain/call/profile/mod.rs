//! A profile says, as data, what an upstream's tools do and how to read their results.

mod amount;
mod follow;
mod outcome;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

pub use self::outcome::Reading;
use self::{amount::AmountSpec, follow::FollowSpec, outcome::OutcomeRule};
use super::{
    Access, Call, Names, Request,
    account::Environment,
    facts::Lookup,
    finding::{Finding, Kind, Verdict},
};
use crate::domain::index::FIND_TOOL;
use crate::domain::values::{
    json::{Path, scalar_text},
    money::{Currency, Money},
    parse::{Glob, List, Pattern, keywords},
    problem::Problem,
    text::{clipped, quoted, visible},
};

const MAX_TARGET_CHARS: usize = 255;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Profile {
    /// The built-in provider that fetches tokens and starts the server, if there is one.
    pub provider: Option<String>,
    /// The currencies that the provider takes. If they are left out, it takes any.
    pub currencies: List<Currency>,
    /// Currencies in which the provider refuses decimals.
    whole_currencies: List<Currency>,
    /// The decimals that the provider's minor units stand for, where they are not ISO's.
    decimals: BTreeMap<String, u8>,
    /// Currencies whose amounts in minor units must end in 0.
    rounded_currencies: List<Currency>,
    /// The argument by which a call asks for real money, where one server has both kinds.
    live: Option<Path>,
    /// The variables by which the server's program is told its environment.
    pub variables: BTreeMap<Environment, BTreeMap<String, String>>,
    /// These are tried on every result, before the tool's own.
    outcomes: Vec<OutcomeRule>,
    /// These are tried on every pending call, after the tool's own.
    follow: Vec<FollowSpec>,
    tools: Vec<ToolSpec>,
    /// For each tool, the requests that the broker lets through.
    requests: BTreeMap<String, Vec<RequestSpec>>,
    /// For each tool or operation that can be kept to one customer, the records that it names, and where.
    owners: BTreeMap<String, BTreeMap<Record, List<Path>>>,
    /// Sets of tools that `tools` in `gateway.toml` can name.
    pub sets: BTreeMap<String, List<Glob>>,
    /// The tools that agents are offered. If this is empty, they are offered all.
    #[serde(skip)]
    pub offered: List<Glob>,
    /// Reads named in `gateway.toml`, for tools that the profile does not know.
    #[serde(skip)]
    pub extra_reads: List<Glob>,
    /// From `gateway.toml`, for amounts that come without a currency.
    #[serde(skip)]
    pub currency: Option<Currency>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolSpec {
    name: List<Glob>,
    /// Narrows this entry to calls whose arguments match.
    #[serde(default)]
    when: BTreeMap<Path, Pattern>,
    /// What rules and budgets call these calls, besides the tool's name.
    operation: Option<String>,
    /// Why these calls are never sent.
    refuse: Option<String>,
    /// Why these calls always go to a person.
    ask: Option<String>,
    #[serde(default)]
    ask_if: Vec<AskIf>,
    #[serde(default)]
    require: List<Required>,
    /// Arguments that must be absent.
    #[serde(default)]
    forbid: List<Path>,
    access: Access,
    /// The first of these paths that is present.
    #[serde(default)]
    target: List<Path>,
    amount: Option<AmountSpec>,
    /// Where a result says how much has moved. Its paths start as those of `outcomes` do.
    paid: Option<AmountSpec>,
    /// It moves money although no amount can be read, so no limit on amounts lets it by.
    #[serde(default)]
    moves_money: bool,
    /// What the target is, for a built-in provider that can look it up.
    lookup: Option<Lookup>,
    /// The provider's own page about the call, in each environment. `{target}` stands for its target.
    #[serde(default)]
    link: BTreeMap<Environment, String>,
    /// The provider acts once on calls that share an idempotency key, so a lost one may be resent.
    #[serde(default)]
    resend: bool,
    /// What an argument must look like, if it is present.
    #[serde(default)]
    checks: BTreeMap<Path, Pattern>,
    #[serde(default)]
    outcomes: Vec<OutcomeRule>,
    #[serde(default)]
    follow: Vec<FollowSpec>,
}

/// Arguments that send a call to a person, and why.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct AskIf {
    when: BTreeMap<Path, Pattern>,
    why: String,
}

keywords! {
    /// An argument of the gateway's that the agent must give.
    pub enum Required {
        IdempotencyKey = "idempotency_key",
        Reason = "reason",
    }
}

keywords! {
    /// A kind of record that belongs to one customer.
    pub enum Record {
        Order = "order",
        Capture = "capture",
        Refund = "refund",
        Dispute = "dispute",
    }
}

/// What can be said of a tool, or of one of its operations, without seeing a call.
#[derive(Clone, Debug)]
pub struct ToolTraits {
    pub name: String,
    pub operation: Option<String>,
    pub access: Access,
    pub has_amount: bool,
    pub has_target: bool,
    /// The profile wants a person for every such call.
    pub always_asks: bool,
    /// The profile refuses every such call.
    pub is_refused: bool,
    pub lookup: Option<Lookup>,
    /// The schema of its arguments, once the upstream has listed it.
    pub schema: Option<std::sync::Arc<Value>>,
}

impl ToolTraits {
    pub fn names(&self) -> Names<'_> {
        Names { tool: &self.name, operation: self.operation.as_deref() }
    }
}

/// An HTTP request that a tool makes. The provider's broker gives its templates their meaning.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestSpec {
    pub get: Option<String>,
    pub post: Option<String>,
    pub put: Option<String>,
    pub patch: Option<String>,
    pub body: Option<Value>,
    pub times: Option<u32>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// The key under which the server's result has the provider's answer.
    pub answer_in: Option<String>,
}

impl Profile {
    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn requests_of(&self, tool: &str) -> &[RequestSpec] {
        self.requests.get(tool).map_or(&[], Vec::as_slice)
    }

    /// Fills in what the profile can tell about a request, and returns what it has to say about it.
    pub fn classify(&self, request: &mut Request) -> Vec<Finding> {
        request.access = self.access(&request.call);
        let mut flaws = Vec::from_iter(self.wrong_environment(request));
        let Some(spec) = self.spec(&request.call) else {
            return flaws.into_iter().map(Finding::flaw).collect();
        };
        request.operation = spec.operation.clone();
        let arguments = &request.call.arguments;
        flaws.extend(spec.failed_checks(arguments));
        flaws.extend(spec.refuse.as_ref().map(|why| format!("this call is never sent: {why}")));
        let present = spec.forbid.iter().filter(|path| path.find(arguments).is_some());
        flaws.extend(
            present.map(|path| format!("{path} could send the money elsewhere; leave it out")),
        );
        flaws.extend(spec.unclear_target(arguments));
        let target = spec.target.iter().find_map(|path| path.text(arguments));
        request.target = target.map(|target| visible(&clipped(&target, MAX_TARGET_CHARS)));
        request.can_state_amount = spec.amount.is_some();
        request.moves_money = spec.moves_money();
        let read = match &spec.amount {
            Some(amount) if spec.lookup.is_some() && !amount.names_its_currency() => {
                amount.is_stated(arguments).map(|is_stated| request.lacks_currency = is_stated)
            }
            Some(amount) => amount.read(arguments, self).map(|amount| request.amount = amount),
            None => Ok(()),
        };
        flaws.extend(read.err().map(|problem| problem.one_line()));
        let concern = spec.concern(arguments);
        flaws
            .into_iter()
            .map(Finding::flaw)
            .chain(concern)
            .chain(self.apply_facts(request))
            .collect()
    }

    /// Fills in what only the request's facts can tell: the id under which its payment is filed, and
    /// an amount that is in that payment's currency. Returns what is wrong with such an amount.
    pub fn apply_facts(&self, request: &mut Request) -> Option<Finding> {
        let facts = request.facts.as_ref()?;
        request.target = facts.ids.first().cloned().or(request.target.take());
        let currency = facts.currency.filter(|_| request.lacks_currency)?;
        let spec = self.spec(&request.call)?.amount.as_ref()?;
        match spec.read_in(&request.call.arguments, currency, self) {
            Ok(amount) => {
                request.amount = amount;
                request.lacks_currency = false;
                None
            }
            Err(problem) => Some(Finding::flaw(problem.one_line())),
        }
    }

    /// Real money must not be booked, or shown to an approver, as a sandbox's.
    fn wrong_environment(&self, request: &Request) -> Option<String> {
        let (path, environment) = (self.live.as_ref()?, request.account.environment);
        let is_live = path.find(&request.call.arguments).is_some_and(|it| *it != false);
        (is_live && environment != Environment::Live).then(|| {
            format!("{path} must be false, since this upstream is set up as the {environment}")
        })
    }

    /// A tool that the profile does not know is a write.
    pub fn access(&self, call: &Call) -> Access {
        self.traits(&call.tool, self.spec(call)).access
    }

    /// Each kind of call that a tool can take. The last is for calls that no condition picks out.
    pub fn variants(&self, tool: &str) -> Vec<ToolTraits> {
        let specs: Vec<&ToolSpec> =
            self.tools.iter().filter(|spec| spec.name.matches(tool)).collect();
        let picked = specs
            .iter()
            .take_while(|spec| !spec.when.is_empty())
            .filter(|spec| spec.refuse.is_none());
        let rest = specs.iter().find(|spec| spec.when.is_empty()).copied();
        picked.map(|spec| Some(*spec)).chain([rest]).map(|spec| self.traits(tool, spec)).collect()
    }

    fn traits(&self, tool: &str, spec: Option<&ToolSpec>) -> ToolTraits {
        let is_read = tool == FIND_TOOL || (self.extra_reads.matches(tool) && !self.knows(tool));
        let otherwise = if is_read { Access::Read } else { Access::Write };
        ToolTraits {
            name: tool.to_owned(),
            operation: spec.and_then(|spec| spec.operation.clone()),
            access: spec.map_or(otherwise, |spec| spec.access),
            has_amount: spec.is_some_and(ToolSpec::moves_money),
            lookup: spec.and_then(|spec| spec.lookup),
            schema: None,
            always_asks: spec.is_some_and(|spec| spec.ask.is_some()),
            is_refused: spec.is_some_and(|spec| spec.refuse.is_some()),
            has_target: spec.is_some_and(|spec| !spec.target.is_empty()),
        }
    }

    /// Every tool, if the profile names them all one by one.
    pub fn named_tools(&self) -> Option<Vec<ToolTraits>> {
        let names: Vec<&Glob> = self.tools.iter().flat_map(|spec| spec.name.iter()).collect();
        let complete = !names.is_empty() && names.iter().all(|name| name.is_literal());
        complete.then(|| names.iter().flat_map(|name| self.variants(&name.to_string())).collect())
    }

    /// The same call for another amount. It is `None` for a tool that has no argument for one.
    pub fn with_amount(&self, call: &Call, amount: Money) -> Option<Result<Call, Problem>> {
        let arguments = self.spec(call)?.amount.as_ref()?.write(&call.arguments, amount, self);
        Some(arguments.map(|arguments| Call { arguments, ..call.clone() }))
    }

    /// A simulator has no pages, so it borrows the sandbox's.
    pub fn link(&self, request: &Request) -> Option<String> {
        let page = self
            .spec(&request.call)?
            .link
            .get(&request.account.environment.max(Environment::Sandbox))?;
        let mut target = request.target.clone().unwrap_or_default();
        target.retain(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        Some(page.replace("{target}", &target))
    }

    pub fn can_scope(&self, tool: &str) -> bool {
        tool == FIND_TOOL
            || self.variants(tool).iter().any(|it| self.owners_for(it.names()).is_some())
    }

    fn owners_for(&self, names: Names) -> Option<&BTreeMap<Record, List<Path>>> {
        names.each().find_map(|name| self.owners.get(name)).filter(|records| !records.is_empty())
    }

    /// The records that must all be a bound agent's customer's. It is `None` if the call leaves one out.
    pub fn records_in(&self, call: &Call) -> Option<Vec<(Record, String)>> {
        // A search names no record. Each that it finds is checked instead.
        if call.tool == FIND_TOOL {
            return Some(Vec::new());
        }
        let named = self.owners_for(self.traits(&call.tool, self.spec(call)).names())?;
        let id_of = |paths: &List<Path>| paths.iter().find_map(|path| path.text(&call.arguments));
        named.iter().map(|(record, paths)| Some((*record, id_of(paths)?.into()))).collect()
    }

    /// Whether the provider's list of refunds or payouts should have this call. Where refunds are
    /// looked up, it has only those.
    pub fn is_on_statement(&self, call: &Call) -> bool {
        match self.lookup(call) {
            Some(lookup) => lookup == Lookup::Capture,
            None => self.knows(&call.tool) && self.tools.iter().all(|spec| spec.lookup.is_none()),
        }
    }

    pub fn lookup(&self, call: &Call) -> Option<Lookup> {
        self.spec(call)?.lookup
    }

    pub fn is_safe_to_resend(&self, call: &Call) -> bool {
        self.spec(call).is_some_and(|spec| spec.resend)
    }

    pub fn requires(&self, tool: &str, argument: &str) -> bool {
        self.tools.iter().any(|spec| {
            spec.name.matches(tool) && spec.require.iter().any(|it| it.as_str() == argument)
        })
    }

    pub fn knows(&self, tool: &str) -> bool {
        self.tools.iter().any(|spec| spec.name.matches(tool))
    }

    fn spec(&self, call: &Call) -> Option<&ToolSpec> {
        self.tools
            .iter()
            .find(|spec| spec.name.matches(&call.tool) && all_match(&spec.when, &call.arguments))
    }
}

fn all_match(conditions: &BTreeMap<Path, Pattern>, json: &Value) -> bool {
    conditions
        .iter()
        .all(|(path, pattern)| path.text(json).is_some_and(|text| pattern.matches(&text)))
}

impl ToolSpec {
    fn moves_money(&self) -> bool {
        self.moves_money || self.amount.is_some() || self.lookup.is_some()
    }

    fn concern(&self, arguments: &Value) -> Option<Finding> {
        let fitting = self.ask_if.iter().filter(|it| all_match(&it.when, arguments));
        let reasons = Vec::from_iter(self.ask.iter().chain(fitting.map(|it| &it.why)).cloned());
        (!reasons.is_empty()).then(|| Finding::new(Verdict::Ask, Kind::Profile, reasons.join("; ")))
    }

    /// The facts must be those of the very payment that the provider will act on.
    fn unclear_target(&self, arguments: &Value) -> Option<String> {
        let named = self.target.iter().filter(|path| path.find(arguments).is_some()).count();
        let paths = Vec::from_iter(self.target.iter().map(Path::to_string));
        (self.lookup.is_some() && paths.len() > 1 && named != 1)
            .then(|| format!("name the payment by exactly one of {}", paths.join(" and ")))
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::call::{
        account::{Account, Environment},
        facts::Facts,
    };

    const PROFILE: &str = r#"
        whole_currencies = ["HUF"]
        [[tools]]
        name = "api"
        when = { method = "pay" }
        access = "write"
        require = "reason"
        amount = { value = "minor", currency = "currency", minor = true }
    "#;

    fn classified(arguments: Value) -> Request {
        let extra_reads = List(vec!["*".parse().unwrap()]);
        let profile = Profile { extra_reads, ..toml::from_str(PROFILE).unwrap() };
        let account = Account { environment: Environment::Simulator, id: String::new() };
        let mut request = Request::new("agent", Call::new("bank", "api", arguments), account);
        profile.classify(&mut request);
        request
    }

    #[test]
    fn a_known_tools_other_calls_are_writes_whatever_reads_says() {
        assert_eq!(classified(json!({"method": "transfer"})).access, Access::Write);
    }

    #[test]
    fn minor_units_of_a_whole_currency_must_make_a_whole_amount() {
        let amount =
            |minor| classified(json!({"method": "pay", "minor": minor, "currency": "HUF"})).amount;
        assert_eq!((amount(2500), amount(2550)), ("25 HUF".parse().ok(), None));
    }

    #[test]
    fn an_amount_waits_for_its_payments_currency_and_is_then_exact() {
        let profile: Profile =
            toml::from_str(include_str!("../../../../upstreams/stripe/profile.toml")).unwrap();
        let cases = [
            ("GBP", 2400, Some("24.00")),
            ("JPY", 2400, Some("2400")),
            ("ISK", 2400, Some("24")),
            ("UGX", 2450, None),
            ("HUF", 2450, Some("24.50")),
            ("MGA", 2400, Some("2400.00")),
            ("KWD", 2450, Some("2.450")),
            ("KWD", 2451, None),
            ("MGA", i64::MAX, None),
        ];
        for (code, units, expected) in cases {
            let call = Call::new(
                "stripe",
                "create_refund",
                json!({"payment_intent": "pi_1", "amount": units}),
            );
            let account = Account { environment: Environment::Live, id: String::new() };
            let mut request = Request::new("agent", call, account);
            assert!(profile.classify(&mut request).is_empty() && request.amount.is_none());
            let ids = vec!["ch_1".to_owned(), "pi_1".to_owned()];
            request.facts = Some(Facts { ids, currency: code.parse().ok(), ..Facts::default() });
            assert_eq!(profile.apply_facts(&mut request).is_none(), expected.is_some());
            assert_eq!(request.amount.map(Money::decimal).as_deref(), expected, "{units} {code}");
            assert_eq!(request.target.as_deref(), Some("ch_1"));
            assert!(request.amount.is_none_or(|amount| profile.units_of(amount) == Some(units)));
        }
    }

    #[test]
    fn a_misspelt_requirement_does_not_load() {
        assert!(toml::from_str::<Profile>(&PROFILE.replace("reason", "reasn")).is_err());
    }
}
