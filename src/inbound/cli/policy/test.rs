//! `policy test` runs a file of calls against a scratch ledger, and checks their verdicts.

use std::path::PathBuf;

use anyhow::ensure;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use crate::config::{Config, ConfigError, Source, UpstreamConfig};
use crate::domain::{
    Access, Account, Call, Facts, Finding, Inspection, Lookup, Money, Object, Outcome, Period,
    Problem, Remark, Request, Step, values::parse::keywords, visible,
};
use crate::gate::{KEY_ARGUMENT, REASON_ARGUMENT, inspect};
use crate::inbound::cli::{
    Context,
    arguments::DEFAULT_AGENT,
    show,
    terminal::{indented, json_line, say},
};
use crate::ledger::{ScratchDecision, ScratchLedger};

#[derive(clap::Args)]
pub struct Test {
    /// A TOML file of [[calls]]
    file: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    calls: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: Option<String>,
    tool: String,
    upstream: Option<String>,
    agent: Option<String>,
    #[serde(default)]
    arguments: Object,
    #[serde(default)]
    facts: StatedFacts,
    /// The call comes this long after the previous one. Without this, it starts with no history.
    after: Option<Period>,
    /// The time on the shop's clock. A later call can go on from it with `after`.
    at: Option<String>,
    expect: Expected,
    /// A person makes this decision if the call is held.
    then: Option<Decided>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct StatedFacts {
    captured: Option<Money>,
    refunded: Option<Money>,
    at_stake: Option<Money>,
    customer: Option<String>,
    age: Option<Period>,
    disputed: bool,
    unavailable: bool,
}

keywords! {
    pub enum Expected {
        Allow = "allow",
        Ask = "ask",
        Refuse = "refuse",
        Replay = "replay",
    }
}

keywords! {
    pub enum Decided {
        Approve = "approve",
        Deny = "deny",
    }
}

impl Test {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let config = context.load()?;
        let source = Source::read(&self.file).map_err(ConfigError::from)?;
        let Cases { calls } = source.parse()?;
        let empty = Problem::new("there is nothing to test", "add [[calls]]");
        ensure!(!calls.is_empty(), source.error_at(&["calls"], &empty));
        let (mut scratch, mut now) = (ScratchLedger::new(&config.policy)?, Timestamp::now());
        let mut results = Vec::new();
        for (index, case) in calls.iter().enumerate() {
            match case.after {
                Some(gap) => now = gap.after(now),
                None => scratch = ScratchLedger::new(&config.policy)?,
            }
            let located =
                |(key, problem)| source.error_at(&["calls", &index.to_string(), key], &problem);
            if let Some(at) = &case.at {
                now = config.policy.time_zone.moment(at).map_err(|it| located(("at", it)))?;
            }
            let inspection = case.inspection(&config, now).map_err(located)?;
            let name = visible(&case.name.clone().unwrap_or_else(|| inspection.request.headline()));
            let (verdict, findings) = case.decide(&mut scratch, inspection, now)?;
            let passed = verdict == case.expect.as_str();
            if !self.json && passed {
                say!("ok    {name}: {verdict}");
            } else if !self.json {
                let findings = indented(&show::findings(&findings), 4);
                say!("FAIL  {name}: expected {}, got {verdict}\n{findings}", case.expect);
            }
            results.push(json!({
                "name": name, "passed": passed, "expected": case.expect, "verdict": verdict,
                "findings": findings,
            }));
        }
        let failed = results.iter().filter(|result| result["passed"] == false).count();
        if self.json {
            say!("{}", json_line(&results));
        } else {
            say!("{} passed, {failed} failed", calls.len() - failed);
        }
        ensure!(failed == 0, "the policy does not do what {} expects", self.file.display());
        Ok(())
    }
}

/// This pairs a problem with the key of the case that it is about.
type CaseError = (&'static str, Problem);

impl Case {
    fn decide(
        &self,
        scratch: &mut ScratchLedger,
        inspection: Inspection,
        now: Timestamp,
    ) -> anyhow::Result<(&'static str, Vec<Finding>)> {
        let arrived = scratch.arrive(inspection, None, Outcome::Confirmed, now)?;
        let ScratchDecision::Decided(decision, id) = arrived else {
            return Ok((Expected::Replay.as_str(), Vec::new()));
        };
        if let (Some(id), Some(decided)) = (id, self.then) {
            let step = match decided {
                Decided::Approve => Step::Approve,
                Decided::Deny => Step::Deny(Remark::default()),
            };
            scratch.decide(&id, step, Outcome::Confirmed, now)?;
        }
        Ok((decision.verdict.as_str(), decision.findings))
    }

    fn inspection(&self, config: &Config, now: Timestamp) -> Result<Inspection, CaseError> {
        let upstream = self.upstream(config)?;
        let mut arguments = self.arguments.clone();
        let needs_key = upstream.table.require_idempotency_key;
        let lacks = inspect::lacks(&upstream.profile, needs_key, self.tool.trim(), &arguments);
        let key = arguments.remove(KEY_ARGUMENT).and_then(|key| Some(key.as_str()?.to_owned()));
        // Another server's tool may have a `reason` of its own.
        if upstream.profile.provider.is_some() {
            arguments.remove(REASON_ARGUMENT);
        }
        let call = Call::new(&upstream.name, self.tool.trim(), arguments.into());
        let account = Account { environment: upstream.environment(), id: upstream.name.clone() };
        let mut request =
            Request::new(self.agent.as_deref().unwrap_or(DEFAULT_AGENT).trim(), call, account);
        let mut findings = upstream.profile.classify(&mut request);
        findings.extend(lacks.into_iter().filter(|_| request.access == Access::Write));
        request.idempotency_key = key;
        let lookup = upstream.profile.lookup(&request.call);
        if request.lacks_currency && !self.facts.unavailable {
            let stated = self.facts.captured.or(self.facts.refunded).map(Money::currency);
            let cause = "this call is in its payment's currency, which the case does not state";
            let problem = Problem::new(cause, "add facts = { captured = \"100.00 USD\" }");
            let currency = stated.or(upstream.table.currency).ok_or(("facts", problem))?;
            request.facts = Some(Facts { currency: Some(currency), ..Facts::default() });
            findings.extend(upstream.profile.apply_facts(&mut request));
        }
        request.facts = lookup.map(|lookup| self.facts.complete(lookup, &request, now));
        Ok(Inspection { request, findings })
    }

    fn upstream<'a>(&self, config: &'a Config) -> Result<&'a UpstreamConfig, CaseError> {
        let (tool, names) = (self.tool.trim(), config.upstreams.iter().map(|it| &*it.name));
        let mut fitting = Vec::from_iter(&config.upstreams);
        fitting.retain(|it| self.upstream.as_ref().is_none_or(|name| it.name == name.trim()));
        if fitting.len() > 1 {
            fitting.retain(|it| it.profile.knows(tool));
        }
        let [upstream] = fitting[..] else {
            let typed = self.upstream.as_deref().unwrap_or_default();
            let cause = "this call needs the name of its upstream";
            return Err(("upstream", Problem::unknown_word(cause, typed, names)));
        };
        match upstream.known_tools().filter(|_| !upstream.profile.knows(tool)) {
            Some(tools) => {
                let cause = format!("no tool is named \"{}\"", visible(tool));
                Err(("tool", Problem::unknown_word(cause, tool, tools.iter().map(|it| &*it.name))))
            }
            None => Ok(upstream),
        }
    }
}

impl StatedFacts {
    /// Unstated facts default to harmless ones: a fresh, undisputed capture that covers the call.
    fn complete(&self, lookup: Lookup, request: &Request, now: Timestamp) -> Facts {
        if self.unavailable {
            return Facts::missing("the test says so");
        }
        let customer = Some(self.customer.clone().unwrap_or_else(|| "customer".to_owned()));
        if lookup != Lookup::Capture {
            return Facts { at_stake: self.at_stake, customer, ..Facts::default() };
        }
        let captured = self
            .captured
            .or_else(|| self.refunded.map_or(request.amount, |it| it.checked_add(request.amount?)));
        Facts {
            captured,
            captured_at: Some(self.age.map_or(now, |age| age.before(now))),
            // With an empty list from the provider, the earlier cases' refunds count as ours that it does not list yet.
            refunds: (self.captured.is_some() && self.refunded.is_none()).then(Vec::new),
            refunded: self.refunded.or(captured.map(|it| Money::zero(it.currency()))),
            customer,
            disputed: Some(self.disputed),
            ..Facts::default()
        }
    }
}
