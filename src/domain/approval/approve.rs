//! The one procedure for approving, whichever edge a yes comes from. One call is a set of one.

use super::{Codes, Objection, Ruling, codes::shown_with, grant::Yes};
use super::{
    code::{Code, MAX_TRIES, Question},
    person::Actor,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::effect::{Effect, Effects},
    payment::{
        intent::{Intent, Remark, Shown, Status, Step},
        intent_id::IntentId,
    },
    policy::people_needed,
};

pub struct Approve {
    pub by: Actor,
    pub assent: Assent,
    /// A lower amount, as the person typed it.
    pub amount: Option<String>,
}

/// How a person says yes, which also tells what they had before them.
pub enum Assent {
    /// They have nothing to give, so they are sent a card with a code.
    None,
    Code(Code),
    /// They pressed a button that carries this `SentCode::card`.
    Click(String),
    /// They answered a prompt on a terminal, which displayed this.
    Prompt(Vec<Shown>),
}

#[derive(Debug, Default)]
pub struct Approved {
    /// The calls that have this yes. One that needs a second person still waits.
    pub intents: Vec<Intent>,
    pub left_out: Vec<(IntentId, Objection)>,
}

impl Approved {
    /// The result for a set of one.
    pub fn only(mut self) -> Ruling {
        let objection = self.left_out.pop().map_or(Objection::NotFound, |(_, why)| why);
        self.intents.pop().ok_or(objection)
    }
}

/// A call as it waits, and as this person would approve it.
struct Candidate<'a> {
    waiting: &'a Intent,
    lowered: Intent,
}

/// `members` are the calls that `codes.question` is about. Whatever else can be wrong is found
/// before the code is looked at, so that it costs no try.
pub fn approve(
    command: &Approve,
    members: &[Intent],
    codes: &Codes,
    effects: &mut Effects,
) -> Ruling<Approved> {
    let alone = members.first().filter(|_| matches!(codes.question, Question::Approve(_)));
    if let Err(why) = effects.policy.may_decide(&command.by, None) {
        return Err(effects.turn_away(&command.by, alone, why));
    }
    let mut result = Approved::default();
    let mut candidates = Vec::new();
    for waiting in members {
        match as_approved_by(command, waiting, effects) {
            Ok(lowered) => candidates.push(Candidate { waiting, lowered }),
            Err(why) => result.left_out.push((waiting.id.clone(), why)),
        }
    }
    if candidates.is_empty() {
        return Ok(result);
    }
    let (displayed, code_from) = match check_assent(command, alone, codes, effects) {
        Err(Objection::OutOfTries) if let Some(intent) = alone => {
            return Err(deny_for_wrong_codes(intent.clone(), effects));
        }
        checked => checked?,
    };
    let mut covered = Vec::new();
    for Candidate { waiting, lowered } in candidates {
        match displayed.iter().find(|shown| shown.intent == waiting.id) {
            Some(shown) if shown.is_current(waiting) => covered.push((waiting, lowered, shown)),
            Some(_) => result.left_out.push((waiting.id.clone(), Objection::stale(waiting))),
            None => result.left_out.push((waiting.id.clone(), Objection::NotShown)),
        }
    }
    for (waiting, lowered, shown) in &covered {
        let others = covered.iter().map(|(other, ..)| *other);
        let with = others.filter(|it| it.id != waiting.id && it.is_on_target_of(&waiting.request));
        let with = with.map(|other| other.id.clone()).collect();
        let yes = Yes::new(&command.by, lowered, shown, with, code_from.clone(), effects);
        log_lowering(&command.by, waiting, lowered, effects);
        result.intents.push(add_yes(lowered.clone(), yes, &codes.question, effects));
    }
    // A set's code stays good for someone else if this person could approve nothing with it.
    if let Question::ApproveSet(key) = &codes.question
        && !result.intents.is_empty()
    {
        effects.push(Effect::VoidCodes(codes.question.clone()));
        effects.push(Effect::CloseSet(key.clone()));
    }
    Ok(result)
}

fn as_approved_by(command: &Approve, waiting: &Intent, effects: &mut Effects) -> Ruling {
    if waiting.status() != Status::AwaitingApproval {
        return Err(Objection::wrong_status(waiting));
    }
    let policy = effects.policy;
    let intent = match &command.amount {
        Some(typed) => policy.lowered(waiting, typed, effects.now).map_err(Objection::BadAmount)?,
        None => waiting.clone(),
    };
    match policy.may_approve(&command.by, &intent) {
        Ok(()) => Ok(intent),
        Err(why) => Err(effects.turn_away(&command.by, Some(waiting), why)),
    }
}

/// Returns what the person was shown, and the channel that carried their code if they gave one.
fn check_assent(
    command: &Approve,
    alone: Option<&Intent>,
    codes: &Codes,
    effects: &mut Effects,
) -> Ruling<(Vec<Shown>, Option<String>)> {
    let needs_code = effects.policy.needs_code(&command.by);
    let code = match &command.assent {
        Assent::Code(code) => Some(code),
        Assent::Prompt(shown) if !needs_code => return Ok((shown.clone(), None)),
        Assent::Click(card) if !needs_code && let Some(shown) = codes.shown_on(card) => {
            return Ok((shown, None));
        }
        _ => None,
    };
    let sent = codes.demand(code, &command.by, alone, effects)?;
    Ok((shown_with(sent), Some(sent.channel.clone())))
}

fn deny_for_wrong_codes(mut intent: Intent, effects: &mut Effects) -> Objection {
    let note = format!("{MAX_TRIES} wrong codes were entered");
    let step = Step::Deny(Remark { by: None, note: Some(note.clone()) });
    intent.looks_like_attack = true;
    effects.take(&mut intent, step, Draft::of("note", note));
    Objection::DeniedByTries
}

fn log_lowering(by: &Actor, waiting: &Intent, lowered: &Intent, effects: &mut Effects) {
    if lowered.request.hash != waiting.request.hash {
        let details = Draft::of_call(&lowered.request.call)
            .with("replaces", &waiting.request.hash)
            .with("lowered_from", waiting.request.amount);
        effects.record_act(by, Some(lowered), Event::Lowered, details);
    }
}

fn add_yes(mut intent: Intent, yes: Yes, question: &Question, effects: &mut Effects) -> Intent {
    let details = match question {
        Question::ApproveSet(key) => yes.details().with("batch", key),
        _ => yes.details(),
    };
    intent.approvals.push(yes.approval);
    if intent.approvals.len() >= people_needed(&intent.findings) {
        effects.take(&mut intent, Step::Approve, details);
    } else {
        effects.record(Some(&intent), Event::FirstApproval, details);
        effects.push(Effect::Save(intent.clone().into()));
        effects.push(Effect::SpendCodes(Question::Approve(intent.id.clone())));
        effects.push(Effect::Ask(intent.clone().into()));
    }
    intent
}
