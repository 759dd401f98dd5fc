//! A call's arrival: it is replayed, refused, held, or claimed so that it can be sent.

use super::{
    claim::{self, Clearance},
    flood, history,
    intent::{Intent, Repeat},
    intent_id::IntentId,
    lease::Claimant,
    room,
};
use crate::domain::{
    audit::{Draft, Event},
    call::{
        Access, Inspection, PaymentKind, Request,
        finding::{Decision, Finding, Kind, Verdict},
    },
    decide::{
        Command,
        decider::Decider,
        effect::Effect,
        need::{Decided, Need},
    },
    policy::{Policy, Preview},
};

pub struct Admit {
    pub inspection: Inspection,
    pub claimant: Claimant,
    pub name: Name,
}

/// How a new intent gets its id.
pub enum Name {
    Random([u8; 10]),
    /// A recorded call that is replayed against another policy keeps its own.
    Given(IntentId),
}

pub enum Admitted {
    Read(Request, Decision),
    /// It has no intent, since it is a read or one of a flood.
    Refused(Decision),
    Claimed(Clearance),
    /// It is held or refused.
    Stopped(Intent),
    Replay(Intent),
}

impl Command for Admit {
    type Answer = Admitted;

    fn needs(&self, policy: &Policy) -> Vec<Need> {
        let request = &self.inspection.request;
        if request.access == Access::Read {
            return history::needs_of_read(request, policy);
        }
        let mut needs = history::needs_of_arrival(request, policy);
        needs.extend(claim::needs(request, &self.claimant));
        needs
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Admitted> {
        let (request, preview) = preview(decider, &self.inspection)?;
        room::count_call(decider, &request.agent, &preview);
        let decision = match preview {
            Preview::Decision(decision) => decision,
            Preview::Replay(intent) => return log_replay(decider, *intent),
        };
        if decision.verdict == Verdict::Refuse {
            if !room::for_refusal(decider, &request, &decision)? {
                return Ok(Admitted::Refused(decision));
            }
        } else if !room::for_call(decider, &request)? {
            return Ok(Admitted::Refused(Decision::from_findings(vec![flood::no_room()])));
        }
        if request.access == Access::Read && decision.verdict != Verdict::Ask {
            return Ok(log_read(decider, request, decision));
        }
        let (intent, clearance) =
            make_intent(decider, request, decision, &self.name, Some(&self.claimant))?;
        Ok(clearance.map_or(Admitted::Stopped(intent), Admitted::Claimed))
    }
}

pub(super) fn make_intent(
    decider: &mut Decider,
    request: Request,
    decision: Decision,
    name: &Name,
    claimant: Option<&Claimant>,
) -> Decided<(Intent, Option<Clearance>)> {
    let details = Draft::of_call(&request.call)
        .with("account", &request.account.id)
        .attach("idempotency_key", &request.idempotency_key)
        .attach("reason", &request.reason)
        .attach("reference", &request.reference)
        .attach("customer", &request.bound_to)
        .attach("facts", &request.facts);
    if let Some(amount) = request.amount
        && request.payment_kind() != PaymentKind::Received
    {
        let account = request.account.clone();
        decider.push(Effect::CountArrival { account, amount, verdict: decision.verdict });
    }
    let id = match name {
        Name::Random(random) => IntentId::new(decider.now, *random),
        Name::Given(id) => id.clone(),
    };
    decider.push(Effect::Begin(id.clone()));
    let expires_at = decider.policy.expiry(&request, decider.now);
    let mut intent = Intent::new(id, request, decider.now, expires_at);
    let clearance = claim::carry_out(decider, &mut intent, decision, claimant, details)?;
    if let Some(key) = intent.request.idempotency_key.clone().filter(|_| intent.takes_its_key()) {
        let agent = intent.request.agent.clone();
        decider.push(Effect::RememberKey { agent, key, intent: intent.id.clone() });
    }
    Ok((intent, clearance))
}

/// Decides on a call, and does nothing about it. The request comes back priced.
pub(super) fn preview(
    decider: &mut Decider,
    inspection: &Inspection,
) -> Decided<(Request, Preview)> {
    let Inspection { request, findings } = inspection;
    let (policy, now) = (decider.policy, decider.now);
    let is_foreign = findings.iter().any(|finding| finding.kind() == Kind::Foreign);
    // Most calls are reads that pass, and no earlier intent bears on those.
    if request.access == Access::Read && !is_foreign {
        let history = history::of_read(decider, request)?;
        let mut request = request.clone();
        let preview = policy.admit(&mut request, findings.clone(), &history, now);
        if matches!(&preview, Preview::Decision(decision) if decision.verdict != Verdict::Ask) {
            return Ok((request, preview));
        }
    }
    let history = history::of_arrival(decider, request)?;
    let mut request = request.clone();
    let preview = policy.admit(&mut request, findings.clone(), &history, now);
    Ok((request, preview))
}

fn log_read(decider: &mut Decider, request: Request, decision: Decision) -> Admitted {
    let details =
        Draft::of_call(&request.call).about(&request).attach("customer", &request.bound_to);
    if decision.verdict == Verdict::Allow {
        decider.record(None, Event::Read, details);
        return Admitted::Read(request, decision);
    }
    decider.record(None, Event::ReadRefused, details.attach("findings", &decision.findings));
    Admitted::Refused(decision)
}

fn log_replay(decider: &mut Decider, intent: Intent) -> Decided<Admitted> {
    let Request { agent, hash, .. } = &intent.request;
    if room::take(decider, agent, Event::Replayed, hash, 0)? {
        decider.record(Some(&intent), Event::Replayed, Draft::of("status", intent.status()));
    }
    Ok(Admitted::Replay(intent))
}

/// An operator asks what would become of a call. Nothing is counted or logged.
pub struct Explain(pub Inspection);

impl Command for Explain {
    type Answer = (Request, Preview);

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        preview(decider, &self.0)
    }
}

/// An agent asks what would become of a call. The question is logged, since it probes the rules.
pub struct DryRun(pub Inspection);

impl Command for DryRun {
    type Answer = Preview;

    fn decide(&self, decider: &mut Decider) -> Decided<Preview> {
        let (request, preview) = preview(decider, &self.0)?;
        room::count_call(decider, &request.agent, &preview);
        if room::take(decider, &request.agent, Event::DryRun, &request.hash, request.call.size())? {
            let details = Draft::default().attach("arguments", &request.call.arguments);
            decider.record(None, Event::DryRun, details.about(&request));
        }
        Ok(preview)
    }
}

/// Asks what can be said of a call before the provider is asked about it.
pub struct LookAhead(pub Request);

pub struct Outlook {
    pub is_replay: bool,
    /// How many more calls its agent may make this minute, or the refusal if that is none.
    pub room: Result<i64, Finding>,
}

impl Command for LookAhead {
    type Answer = Outlook;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        let mut needs = history::needs_of_earlier(&self.0);
        needs.push(Need::Calls(self.0.agent.clone()));
        needs
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Outlook> {
        let request = &self.0;
        let calls = history::calls_this_minute(decider, &request.agent)?;
        let (earlier, _) = history::earlier(decider, request, None)?;
        let repeat = decider.policy.repeat(request, &earlier, decider.now);
        let limits = &decider.policy.limits;
        let left = limits.calls_per_minute.map_or(i64::MAX, |most| i64::from(most.0) - calls);
        let room = limits.rate_finding(calls).map_or(Ok(left), Err);
        Ok(Outlook { is_replay: matches!(repeat, Repeat::Replay(_)), room })
    }
}
