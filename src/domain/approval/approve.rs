//! The one procedure for approving, whichever edge a yes comes from. One call is a set of one.

use super::{
    challenge::Signature,
    code::{Code, Codes, MAX_TRIES, Question},
    grant::{Yes, signed_for},
    objection::{Objection, Ruling},
    person::Actor,
    vouch::{demand_approver, demand_code, turn_away},
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{
        Command,
        decider::Decider,
        effect::Effect,
        need::{Decided, Need},
    },
    notices::{Notice, announce, bursts},
    passkey::Decision,
    payment::{
        change,
        intent::{Intent, Remark, Shown, Status, Step},
        intent_id::IntentId,
    },
    policy::{Policy, demand_passkey, people_needed},
};

/// Adds one person's yes to the call, or to each call of the set, that the question is about.
pub struct ApproveCalls(pub Question, pub Approve);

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
    /// Their device has signed what a page displayed.
    Signature(Box<Signature>),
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

impl Command for ApproveCalls {
    type Answer = Ruling<Approved>;

    fn needs(&self, _: &Policy) -> Vec<Need> {
        let mut needs = match &self.0 {
            Question::Approve(id) => Need::to_change(id),
            Question::ApproveSet(key) => vec![Need::Set(key.clone())],
            _ => Vec::new(),
        };
        needs.push(Need::Codes(self.0.clone()));
        needs
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let Self(question, command) = self;
        let snapshot = decider.snapshot;
        let ids = match question {
            Question::Approve(id) => vec![id.clone()],
            Question::ApproveSet(key) => match snapshot.set(key)? {
                Some(set) if set.is_open => set.members.clone(),
                _ => return Ok(Err(Objection::NoSuchSet)),
            },
            _ => return Ok(Err(Objection::NoSuchSet)),
        };
        let members = change::all_current(decider, &ids)?;
        approve(decider, command, &members, snapshot.codes(question)?)
    }
}

/// `members` are the calls that `codes.question` is about. Whatever else can be wrong is found
/// before the code is looked at, so that it costs no try.
pub(super) fn approve(
    decider: &mut Decider,
    command: &Approve,
    members: &[Intent],
    codes: &Codes,
) -> Decided<Ruling<Approved>> {
    let alone = members.first().filter(|_| matches!(codes.question, Question::Approve(_)));
    if let Err(objection) = demand_approver(decider, &command.by, alone) {
        return Ok(Err(objection));
    }
    let mut result = Approved::default();
    let mut candidates = Vec::new();
    for waiting in members {
        match as_approved_by(decider, &command.by, command.amount.as_deref(), waiting) {
            Ok(lowered) => candidates.push(Candidate { waiting, lowered }),
            Err(why) => result.left_out.push((waiting.id.clone(), why)),
        }
    }
    if candidates.is_empty() {
        return Ok(Ok(result));
    }
    let (displayed, code_from) = match (check_assent(decider, command, alone, codes), alone) {
        (Ok(assent), _) => assent,
        (Err(Objection::OutOfTries), Some(intent)) => {
            return deny_for_wrong_codes(decider, intent.clone()).map(Err);
        }
        (Err(objection), _) => return Ok(Err(objection)),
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
        let with = beside(waiting, covered.iter().map(|(other, ..)| *other));
        let yes = Yes::new(&command.by, lowered, shown, with, code_from.clone(), decider);
        let mut details = yes.details();
        if let Assent::Signature(signature) = &command.assent {
            match signed_for(decider.policy, signature, Decision::Approve, lowered) {
                Ok(signed) => details = details.with("passkey", signed),
                Err(why) => {
                    result.left_out.push((waiting.id.clone(), why));
                    continue;
                }
            }
        }
        if let Question::ApproveSet(key) = &codes.question {
            details = details.with("batch", key);
        }
        log_lowering(decider, &command.by, waiting, lowered);
        result.intents.push(add_yes(decider, lowered.clone(), yes, details)?);
    }
    // A set's code stays good for someone else if this person could approve nothing with it.
    if let Question::ApproveSet(key) = &codes.question
        && !result.intents.is_empty()
    {
        decider.push(Effect::VoidCodes(codes.question.clone()));
        decider.push(Effect::CloseSet(key.clone()));
        // A set that was signed in the console has no card to rewrite.
        if !codes.sent.is_empty() {
            announce::to_bots(decider, None, &Notice::Batch { key: key.clone() });
        }
    }
    Ok(Ok(result))
}

/// The call as this person's yes would leave it, if they may give one.
pub(super) fn as_approved_by(
    decider: &mut Decider,
    by: &Actor,
    amount: Option<&str>,
    waiting: &Intent,
) -> Ruling {
    if waiting.status() != Status::AwaitingApproval {
        return Err(Objection::wrong_status(waiting));
    }
    let policy = decider.policy;
    let intent = match amount {
        Some(typed) => policy.lowered(waiting, typed, decider.now).map_err(Objection::BadAmount)?,
        None => waiting.clone(),
    };
    // Typing a lower amount is no way round the passkey.
    match demand_passkey(by, &waiting.findings).and(policy.may_approve(by, &intent)) {
        Ok(()) => Ok(intent),
        Err(why) => Err(turn_away(decider, by, Some(waiting), why)),
    }
}

/// The other calls of a set that are on this one's target.
pub(super) fn beside<'a>(intent: &Intent, set: impl Iterator<Item = &'a Intent>) -> Vec<IntentId> {
    let others = set.filter(|it| it.id != intent.id && it.is_on_target_of(&intent.request));
    others.map(|other| other.id.clone()).collect()
}

/// Returns what the person was shown, and the channel that carried their code if they gave one.
fn check_assent(
    decider: &mut Decider,
    command: &Approve,
    alone: Option<&Intent>,
    codes: &Codes,
) -> Ruling<(Vec<Shown>, Option<String>)> {
    let needs_code = decider.policy.needs_code(&command.by);
    let code = match &command.assent {
        Assent::Code(code) => Some(code),
        Assent::Signature(it) => return Ok((it.challenge().shown.clone(), None)),
        Assent::Prompt(shown) if !needs_code => return Ok((shown.clone(), None)),
        Assent::Click(card) if !needs_code && let Some(shown) = codes.shown_on(card) => {
            return Ok((shown, None));
        }
        _ => None,
    };
    let sent = demand_code(decider, codes, code, &command.by, alone)?;
    Ok((sent.displayed(), Some(sent.channel.clone())))
}

fn deny_for_wrong_codes(decider: &mut Decider, mut intent: Intent) -> Decided<Objection> {
    let note = format!("{MAX_TRIES} wrong codes were entered");
    let step = Step::Deny(Remark { by: None, note: Some(note.clone()) });
    intent.looks_like_attack = true;
    change::take(decider, &mut intent, step, Draft::of("note", note))?;
    Ok(Objection::DeniedByTries)
}

fn log_lowering(decider: &mut Decider, by: &Actor, waiting: &Intent, lowered: &Intent) {
    if lowered.request.hash != waiting.request.hash {
        let details = Draft::of_call(&lowered.request.call)
            .with("replaces", &waiting.request.hash)
            .with("lowered_from", waiting.request.amount)
            .attach("findings", decider.policy.amount_findings(&lowered.request, decider.now));
        decider.record_act(by, Some(lowered), Event::Lowered, details);
    }
}

fn add_yes(decider: &mut Decider, mut intent: Intent, yes: Yes, details: Draft) -> Decided<Intent> {
    intent.approvals.push(yes.approval);
    if intent.approvals.len() >= people_needed(&intent.findings) {
        change::take(decider, &mut intent, Step::Approve, details)?;
    } else {
        decider.record(Some(&intent), Event::FirstApproval, details);
        decider.save(&intent);
        decider.push(Effect::SpendCodes(Question::Approve(intent.id.clone())));
        bursts::ask_about(decider, &intent)?;
    }
    Ok(intent)
}
