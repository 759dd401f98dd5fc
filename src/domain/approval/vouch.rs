//! Checks who a person is and the code that they give, and logs those who fail.

use super::{
    code::{Code, Codes, MAX_TRIES, SentCode},
    objection::{Objection, Ruling},
    person::Actor,
};
use crate::domain::{
    audit::{Draft, Event},
    decide::{Command, decider::Decider, effect::Effect, need::Decided},
    notices::{Notice, announce},
    payment::intent::Intent,
    policy::NotAllowed,
};

/// Finds the code that was given. If none was, a fresh one is sent. The last wrong try voids
/// every code for the question.
pub fn demand_code<'a>(
    decider: &mut Decider,
    codes: &'a Codes,
    code: Option<&Code>,
    by: &Actor,
    about: Option<&Intent>,
) -> Ruling<&'a SentCode> {
    let question = &codes.question;
    if decider.policy.channels.is_empty() && code.is_none() {
        return Err(Objection::NoChannel);
    }
    let Some(code) = code else {
        decider.record_act(by, about, Event::CodeRequested, Draft::default());
        announce::to_all(decider, about.map(|intent| &intent.id), &Notice::asking(question));
        return Err(Objection::CodeSent);
    };
    if let Some(sent) = codes.sent.iter().find(|sent| sent.is(code, question)) {
        return if sent.is_spent { Err(Objection::CodeSpent) } else { Ok(sent) };
    }
    let tries_left = MAX_TRIES.saturating_sub(codes.wrong_tries.saturating_add(1));
    decider.record_act(by, about, Event::WrongCode, Draft::of("tries_left", tries_left));
    if tries_left == 0 {
        decider.push(Effect::VoidCodes(question.clone()));
        return Err(Objection::OutOfTries);
    }
    decider.push(Effect::CountWrongCode(question.clone()));
    Err(Objection::WrongCode(tries_left))
}

/// Lets an approver, or anyone at a terminal, go on. Anyone else is turned away.
pub fn demand_approver(decider: &mut Decider, by: &Actor, about: Option<&Intent>) -> Ruling<()> {
    decider.policy.may_decide(by, None).map_err(|why| turn_away(decider, by, about, why))
}

/// Logs that someone asked for what they may not do.
pub fn turn_away(
    decider: &mut Decider,
    by: &Actor,
    about: Option<&Intent>,
    why: NotAllowed,
) -> Objection {
    decider.record_act(by, about, Event::TurnedAway, Draft::of("note", why.to_string()));
    why.into()
}

/// Logs that someone was turned away before they could ask for any change.
pub struct TurnAway {
    pub by: Actor,
    pub about: Option<Intent>,
    pub why: NotAllowed,
}

impl Command for TurnAway {
    type Answer = Objection;

    fn decide(&self, decider: &mut Decider) -> Decided<Objection> {
        Ok(turn_away(decider, &self.by, self.about.as_ref(), self.why.clone()))
    }
}
