//! How a person, or the agent itself, ends a call without its being sent: deny, resolve and cancel.

use super::{
    approve::Assent,
    code::Question,
    grant::signed_for,
    objection::{Objection, Ruling},
    person::Actor,
    vouch::{demand_code, turn_away},
};
use crate::domain::{
    audit::Draft,
    call::outcome::Outcome,
    decide::{
        Command,
        decider::Decider,
        need::{Decided, Need},
    },
    passkey::Decision,
    payment::{
        change,
        intent::{Intent, Remark, Step},
        intent_id::IntentId,
    },
    policy::{NotAllowed, Policy, demand_passkey},
    values::text::clipped,
};

const MAX_NOTE_CHARS: usize = 1000;

#[derive(Clone)]
pub struct Deny {
    pub by: Actor,
    pub note: Option<String>,
    pub is_suspicious: bool,
}

pub struct DenyCall(pub IntentId, pub Deny);

impl Command for DenyCall {
    type Answer = Ruling;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        Need::to_change(&self.0)
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Ruling> {
        let Self(id, Deny { by, note, is_suspicious }) = self;
        let intent = change::current(decider, id)?;
        // A denial pays nothing, so it is within every approver's limit.
        if let Err(why) = decider.policy.may_decide(by, None) {
            return Ok(Err(turn_away(decider, by, intent.as_ref(), why)));
        }
        let mut intent = match able_to(intent, &Step::Deny(Remark::default())) {
            Ok(intent) => intent,
            Err(objection) => return Ok(Err(objection)),
        };
        intent.looks_like_attack = *is_suspicious;
        end_by(decider, intent, Step::Deny, by, note.as_deref(), Draft::default()).map(Ok)
    }
}

/// A person declares what became of a call whose outcome is open.
pub struct Resolve {
    pub id: IntentId,
    pub outcome: Outcome,
    pub by: Actor,
    pub assent: Assent,
    pub note: Option<String>,
}

impl Command for Resolve {
    type Answer = Ruling;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        [Need::to_change(&self.id), vec![Need::Codes(Question::Resolve(self.id.clone()))]].concat()
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Ruling> {
        let Self { id, outcome, by, note, .. } = self;
        let intent = change::current(decider, id)?;
        if let Err(why) = self.may_resolve(decider.policy, intent.as_ref()) {
            return Ok(Err(turn_away(decider, by, intent.as_ref(), why)));
        }
        let step = |remark| Step::Declare(*outcome, remark);
        let intent = match able_to(intent, &step(Remark::default())) {
            Ok(intent) => intent,
            Err(objection) => return Ok(Err(objection)),
        };
        if *outcome == Outcome::Failed && intent.is_being_resent(decider.now) {
            return Ok(Err(Objection::BeingResent));
        }
        match self.check_assent(decider, &intent)? {
            Ok(proof) => end_by(decider, intent, step, by, note.as_deref(), proof).map(Ok),
            Err(objection) => Ok(Err(objection)),
        }
    }
}

impl Resolve {
    /// Returns what the entry keeps of the person's proof.
    fn check_assent(&self, decider: &mut Decider, intent: &Intent) -> Decided<Ruling<Draft>> {
        let code = match &self.assent {
            Assent::Signature(signature) => {
                let decision = if self.outcome == Outcome::Failed {
                    Decision::Failed
                } else {
                    Decision::Confirmed
                };
                let shown = signature.challenge().shown.first();
                return Ok(signed_for(decider.policy, signature, decision, intent).map(|signed| {
                    Draft::of("passkey", signed)
                        .with("account", &intent.request.account.id)
                        .attach("shown", shown.map(|it| &it.findings))
                        .attach("facts", shown.map(|it| &it.facts))
                }));
            }
            _ if !self.needs_code(decider.policy) => return Ok(Ok(Draft::default())),
            Assent::Code(code) => Some(code),
            _ => None,
        };
        let codes = decider.snapshot.codes(&Question::Resolve(self.id.clone()))?;
        Ok(demand_code(decider, codes, code, &self.by, Some(intent)).map(|_| Draft::default()))
    }

    /// A configuration with no channel must not be a way round the code for live money.
    fn may_resolve(&self, policy: &Policy, intent: Option<&Intent>) -> Result<(), NotAllowed> {
        let is_live = intent.is_some_and(|intent| intent.request.is_live());
        if self.outcome == Outcome::Failed && is_live && policy.channels.is_empty() {
            return Err(NotAllowed::LiveNeedsChannel);
        }
        if let Some(intent) = intent.filter(|_| self.outcome == Outcome::Failed) {
            demand_passkey(&self.by, &intent.findings)?;
        }
        policy.may_decide(&self.by, intent.and_then(|intent| intent.request.amount))
    }

    /// `failed` frees money, so it needs a code where codes exist. Away from a terminal, either
    /// outcome takes the same code as an approval does.
    fn needs_code(&self, policy: &Policy) -> bool {
        let is_at_a_terminal = matches!(self.by, Actor::Terminal(_));
        (self.outcome == Outcome::Failed || !is_at_a_terminal) && policy.needs_code(&self.by)
    }
}

/// An agent takes back a call of its own that has not been sent.
pub struct Cancel(pub IntentId);

impl Command for Cancel {
    type Answer = Ruling;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        Need::to_change(&self.0)
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Ruling> {
        let mut ruling = able_to(change::current(decider, &self.0)?, &Step::Cancel);
        if let Ok(intent) = &mut ruling {
            change::take(decider, intent, Step::Cancel, Draft::default())?;
        }
        Ok(ruling)
    }
}

fn able_to(intent: Option<Intent>, step: &Step) -> Ruling {
    let intent = intent.ok_or(Objection::NotFound)?;
    match intent.after(step) {
        Some(_) => Ok(intent),
        None => Err(Objection::wrong_status(&intent)),
    }
}

fn end_by(
    decider: &mut Decider,
    mut intent: Intent,
    step: impl FnOnce(Remark) -> Step,
    by: &Actor,
    note: Option<&str>,
    proof: Draft,
) -> Decided<Intent> {
    let by = decider.policy.person(by);
    let note = note.filter(|note| !note.trim().is_empty());
    let note = note.map(|note| clipped(note, MAX_NOTE_CHARS));
    let details = proof
        .with("by", &by)
        .with("suspicious", intent.looks_like_attack.then_some(true))
        .attach("note", &note);
    change::take(decider, &mut intent, step(Remark { by: Some(by.name), note }), details)?;
    Ok(intent)
}
