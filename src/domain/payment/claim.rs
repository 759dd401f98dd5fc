//! Claims a call, which is the only step after which it may be sent. A `Clearance` is made here
//! and nowhere else.

use jiff::Timestamp;

use super::{
    change, history,
    intent::{Claim, Intent, ProviderKey, Status, Step},
    intent_id::IntentId,
    lease::Claimant,
};
use crate::domain::{
    approval::{
        grant::{Grant, resend_key},
        holds,
    },
    audit::{Draft, Event},
    call::{
        Access, Inspection, Request,
        account::Account,
        finding::{Decision, Verdict},
    },
    decide::{
        Command,
        decider::Decider,
        effect::Effect,
        need::{Decided, Need},
        selection::Selection,
    },
    notices::announce,
    policy::Policy,
};

const NO_GRANT: &str = "is marked as approved, and the audit log does not prove that, so it was not \
    sent. Unless the audit key has just been changed, someone has written to the ledger; find \
    out who can. People are asked about it again.";

/// The decision that a call may be sent. It becomes a permit once the ledger has committed it.
pub struct Clearance {
    pub intent: Intent,
    pub provider_key: Option<String>,
    /// The call must have left by then, since the claimant's lease may lapse.
    pub valid_until: Timestamp,
    /// By then the claimant will have reported on it, unless it has died.
    pub deadline: Timestamp,
    _made_here: (),
}

/// Checks an approved intent again. With no clearance, it was refused, held again or already taken.
pub struct ClaimApproved {
    pub id: IntentId,
    /// The stored call, examined afresh.
    pub fresh: Inspection,
    pub claimant: Claimant,
}

impl Command for ClaimApproved {
    type Answer = Option<Clearance>;

    fn needs(&self, policy: &Policy) -> Vec<Need> {
        let request = &self.fresh.request;
        let of_history = history::needs_of_stored(request, policy);
        [Need::to_change(&self.id), of_history, needs(request, &self.claimant)].concat()
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Option<Clearance>> {
        let Some(mut intent) = change::current(decider, &self.id)? else { return Ok(None) };
        let Inspection { mut request, mut findings } = self.fresh.clone();
        if let (Some(facts), Some(earlier)) = (&mut request.facts, &intent.request.facts) {
            facts.recall(earlier);
        }
        findings
            .extend(decider.policy.apply_facts(&mut request).filter(|it| !findings.contains(it)));
        let history = history::of_stored(decider, &request, &self.id)?;
        // A halt leaves it approved, to be checked again afterwards.
        if intent.status() != Status::Approved
            || history.halt.is_some()
            || !history.merchants.may_be_same(&intent.request.account, &request.account)
        {
            return Ok(None);
        }
        let grant = Grant::in_log(decider.snapshot.trail(&self.id)?, &request);
        if grant.is_empty() {
            let text = format!("{} {NO_GRANT}", intent.request.headline());
            announce::log_alert(decider, &intent, text);
        }
        intent.approvals = grant.approvals();
        let decision =
            decider.policy.recheck(&grant, &mut request, findings, &history, decider.now);
        let details = Draft::default().attach("facts", &request.facts);
        if decision.verdict != Verdict::Refuse {
            intent.request = request;
        }
        carry_out(decider, &mut intent, decision, Some(&self.claimant), details)
    }
}

/// Clears an `unknown` call to be sent again, under the key that its first attempt carried.
pub struct Resend {
    pub id: IntentId,
    pub account: Account,
    pub claimant: Claimant,
}

impl Command for Resend {
    type Answer = Option<Clearance>;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        [Need::to_change(&self.id), vec![Need::Halts]].concat()
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Option<Clearance>> {
        let mut intent = decider.existing(&self.id)?;
        let is_halted = decider.snapshot.halt_on(&intent.request.agent)?.is_some();
        if is_halted || !self.claimant.keyed {
            return Ok(None);
        }
        let Some(last_chance) = intent.resend_deadline(&self.account, decider.now) else {
            return Ok(None);
        };
        let (policy, trail) = (decider.policy, decider.snapshot.trail(&self.id)?);
        let Some(key) = resend_key(trail, &intent) else {
            return Ok(None);
        };
        // Whoever has the audit key could make up a first attempt, but not a signature.
        if policy.may_need_passkey(&intent.request)
            && !Grant::latest(trail, &intent.request).is_signed(
                policy,
                &intent.request,
                decider.now,
            )
        {
            return Ok(None);
        }
        let valid_until = renew_lease(decider, &self.claimant).min(last_chance);
        let deadline = self.claimant.timeout.after(valid_until);
        intent.recovery.resends += 1;
        intent.recovery.resending.push(deadline);
        decider.record(Some(&intent), Event::Resent, Draft::of("provider_key", &key));
        decider.save(&intent);
        Ok(Some(Clearance {
            intent,
            provider_key: Some(key),
            valid_until,
            deadline,
            _made_here: (),
        }))
    }
}

/// What `carry_out` reads for a call that passes.
pub(super) fn needs(request: &Request, claimant: &Claimant) -> Vec<Need> {
    let takes_a_key = claimant.keyed && request.access == Access::Write;
    let family = takes_a_key.then(|| ProviderKey::family_of(request));
    Vec::from_iter(family.map(|family| Need::Intents(Selection::LastToTakeKey(family))))
}

/// Claims, holds or refuses a call, whether it has just arrived or has been approved. With no
/// claimant, a call that would pass is held.
pub(super) fn carry_out(
    decider: &mut Decider,
    intent: &mut Intent,
    decision: Decision,
    claimant: Option<&Claimant>,
    details: Draft,
) -> Decided<Option<Clearance>> {
    let details = details.attach("findings", &decision.findings);
    intent.findings = decision.findings;
    let step = match (decision.verdict, claimant) {
        (Verdict::Allow, Some(claimant)) => {
            return claim(decider, intent, claimant, details).map(Some);
        }
        (Verdict::Refuse, _) => Step::Refuse,
        (Verdict::Ask | Verdict::Allow, _) => {
            holds::add_facts_for_people(decider, intent)?;
            Step::Hold { remind_at: decider.policy.next_reminder(0, decider.now) }
        }
    };
    change::take(decider, intent, step, details)?;
    Ok(None)
}

fn claim(
    decider: &mut Decider,
    intent: &mut Intent,
    claimant: &Claimant,
    details: Draft,
) -> Decided<Clearance> {
    let valid_until = renew_lease(decider, claimant);
    let deadline = claimant.timeout.after(valid_until);
    let provider_key = claimant.keyed.then(|| take_provider_key(decider, intent)).transpose()?;
    let owner = claimant.lease.process.clone();
    let details = details.with("process", &owner).with("provider_key", &provider_key);
    let claim = Claim { owner, at: decider.now, deadline, keyed: claimant.keyed };
    change::take(decider, intent, Step::Claim(claim), details)?;
    Ok(Clearance { intent: intent.clone(), provider_key, valid_until, deadline, _made_here: () })
}

/// Returns the time until which the lease then holds.
fn renew_lease(decider: &mut Decider, claimant: &Claimant) -> Timestamp {
    decider.push(Effect::RenewLease(claimant.lease.clone()));
    claimant.lease.length.after(decider.now)
}

/// Gives an intent that is about to be claimed its key, and returns the key's text.
fn take_provider_key(decider: &mut Decider, intent: &mut Intent) -> Decided<String> {
    let family = ProviderKey::family_of(&intent.request);
    let latest = decider.select(&Selection::LastToTakeKey(family.clone()))?.pop();
    let key = ProviderKey::for_claim(intent, latest.as_deref());
    // A postponed call goes on with its own key, although the family may have moved past it.
    let latest_key = latest.as_ref().and_then(|latest| latest.provider_key.as_ref());
    if latest_key.is_none_or(|latest| latest.generation <= key.generation) {
        decider.push(Effect::TakeProviderKey { family, intent: intent.id.clone() });
    }
    Ok(intent.provider_key.insert(key).text.clone())
}
