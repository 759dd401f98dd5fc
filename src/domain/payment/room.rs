//! Bounds what one agent can add to the log. Past its rate a call is refused, and past its allowance
//! a call of which nothing comes is only counted.

use serde_json::json;

use super::{flood, history, intent::Status};
use crate::domain::{
    audit::{Draft, Event},
    call::{
        Request,
        finding::{Decision, Finding, Kind},
    },
    decide::{
        Command,
        decider::Decider,
        effect::Effect,
        need::{Decided, Need},
    },
    policy::{Policy, Preview, Trip},
    values::{digest::sha256, parse::Period},
};

/// A summary goes into the chain once it is this old.
const SUMMARY_AGE: Period = Period::seconds(10);

/// A call that is refused for the rate does not count, or a loop could never recover.
pub(super) fn count_call(decider: &mut Decider, agent: &str, preview: &Preview) {
    let is_over_the_rate = matches!(preview, Preview::Decision(decision)
        if decision.findings.iter().any(|finding| finding.kind() == Kind::OverTheRate));
    if !is_over_the_rate {
        count(decider, agent);
    }
}

fn count(decider: &mut Decider, agent: &str) {
    if decider.policy.limits.calls_per_minute.is_some() {
        decider.push(Effect::CountCall(agent.to_owned()));
    }
}

/// Whether such a call gets an entry of its own. If not, it has now been counted.
pub(super) fn take(
    decider: &mut Decider,
    agent: &str,
    event: Event,
    hash: &str,
    bytes: usize,
) -> Decided<bool> {
    let mut flood = decider.snapshot.flood(agent)?.clone();
    let has_room = flood.admit(event, hash, bytes, decider.now);
    decider.push(Effect::SaveFlood { agent: agent.to_owned(), flood });
    Ok(has_room)
}

/// The rate bounds what ordinary calls add to the log. A large one draws on the allowance.
pub(super) fn for_call(decider: &mut Decider, request: &Request) -> Decided<bool> {
    let Some(bytes) = flood::size_if_large(request) else { return Ok(true) };
    take(decider, &request.agent, Event::Became(Status::Refused), &request.hash, bytes)
}

/// The breaker rests on the intent that tripped it, so that one is always kept.
pub(super) fn for_refusal(
    decider: &mut Decider,
    request: &Request,
    decision: &Decision,
) -> Decided<bool> {
    let limits = &decider.policy.limits;
    let trips_the_breaker = limits.breaker.is_some()
        && limits.trips_on(Trip::Amount)
        && decision.findings.iter().any(Finding::refuses_the_amount)
        && history::tripped_by(decider, request)?.is_none();
    if trips_the_breaker {
        return Ok(true);
    }
    let bytes =
        request.call.size() + json!([request.reason, request.facts, decision]).to_string().len();
    take(decider, &request.agent, Event::Became(Status::Refused), &request.hash, bytes)
}

/// A resource or a prompt meets no rule, but does count as a call. The answer is its refusal, if any.
pub struct AdmitRelayed {
    pub agent: String,
    pub details: Draft,
    pub params: String,
}

impl Command for AdmitRelayed {
    type Answer = Option<Finding>;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        vec![Need::Calls(self.agent.clone())]
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Option<Finding>> {
        let Self { agent, details, params } = self;
        let calls = history::calls_this_minute(decider, agent)?;
        let refusal = decider.policy.limits.rate_finding(calls);
        if refusal.is_none() {
            count(decider, agent);
        } else if !take(decider, agent, Event::Relayed, &sha256(params.as_bytes()), params.len())? {
            return Ok(refusal);
        }
        let note = refusal.as_ref().map(|finding| &finding.message);
        let details = details.clone().with("agent", agent).with("note", note);
        decider.record(None, Event::Relayed, details.attach("params", params));
        Ok(refusal)
    }
}

/// Logs a call of a tool that no upstream has.
pub struct LogUnrouted {
    pub agent: String,
    pub tool: String,
    pub note: String,
}

impl Command for LogUnrouted {
    type Answer = ();

    fn needs(&self, _: &Policy) -> Vec<Need> {
        vec![Need::Flood(self.agent.clone())]
    }

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let Self { agent, tool, note } = self;
        if take(decider, agent, Event::Unrouted, &sha256(tool.as_bytes()), note.len())? {
            let details = Draft::of("agent", agent).with("tool", tool).with("note", note);
            decider.record(None, Event::Unrouted, details);
        }
        Ok(())
    }
}

/// Logs the summaries of the calls that were only counted.
pub struct LogSummaries {
    /// A gateway that stops logs those too that are still young.
    pub is_stopping: bool,
}

impl Command for LogSummaries {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let young = SUMMARY_AGE.before(decider.now)..=decider.now;
        for (agent, mut flood) in decider.snapshot.summaries()?.iter().cloned() {
            let is_due =
                |summary: &mut flood::Summary| self.is_stopping || !young.contains(&summary.since);
            let Some(summary) = flood.unlogged.take_if(is_due) else { continue };
            let details = Draft::of("agent", &agent)
                .with("since", summary.since)
                .with("counts", summary.counts)
                .with("digest", summary.digest);
            decider.record(None, Event::Summary, details);
            decider.push(Effect::SaveFlood { agent, flood });
        }
        Ok(())
    }
}
