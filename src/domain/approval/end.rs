//! How a person, or the agent itself, ends a call without its being sent: deny, resolve and cancel.

use super::{
    code::{Code, Question},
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
    payment::{
        change,
        intent::{Intent, Remark, Step},
        intent_id::IntentId,
    },
    policy::{NotAllowed, Policy},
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
        end_by(decider, intent, Step::Deny, by, note.as_deref()).map(Ok)
    }
}

/// A person declares what became of a call whose outcome is open.
pub struct Resolve {
    pub id: IntentId,
    pub outcome: Outcome,
    pub by: Actor,
    pub code: Option<Code>,
    pub note: Option<String>,
}

impl Command for Resolve {
    type Answer = Ruling;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        [Need::to_change(&self.id), vec![Need::Codes(Question::Resolve(self.id.clone()))]].concat()
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Ruling> {
        let Self { id, outcome, by, code, note } = self;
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
        if self.needs_code(decider.policy) {
            let codes = decider.snapshot.codes(&Question::Resolve(id.clone()))?;
            if let Err(objection) = demand_code(decider, codes, code.as_ref(), by, Some(&intent)) {
                return Ok(Err(objection));
            }
        }
        end_by(decider, intent, step, by, note.as_deref()).map(Ok)
    }
}

impl Resolve {
    /// A configuration with no channel must not be a way round the code for live money.
    fn may_resolve(&self, policy: &Policy, intent: Option<&Intent>) -> Result<(), NotAllowed> {
        let is_live = intent.is_some_and(|intent| intent.request.is_live());
        if self.outcome == Outcome::Failed && is_live && policy.channels.is_empty() {
            return Err(NotAllowed::LiveNeedsChannel);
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
) -> Decided<Intent> {
    let by = decider.policy.person(by);
    let note = note.filter(|note| !note.trim().is_empty());
    let note = note.map(|note| clipped(note, MAX_NOTE_CHARS));
    let details = Draft::of("by", &by)
        .with("suspicious", intent.looks_like_attack.then_some(true))
        .attach("note", &note);
    change::take(decider, &mut intent, step(Remark { by: Some(by.name), note }), details)?;
    Ok(intent)
}
