//! Stands in for people and for the provider, when a policy is tried out on a scratch ledger.

use super::{
    change,
    intent::{Claim, Intent, Report, Settlement, Status, Step},
    intent_id::IntentId,
    settle::settle,
};
use crate::domain::{
    approval::person::Actor,
    audit::Draft,
    call::{
        outcome::{Delivery, Outcome},
        profile::Profile,
    },
    decide::{Command, decider::Decider, effect::Effect, need::Decided},
};

pub enum Rehearse {
    /// A call that has been claimed ends like this.
    Finish(IntentId, Outcome),
    /// Does to a held call what a person or its agent did. An approved one ends as the outcome says.
    Answer(IntentId, Box<Step>, Outcome),
    /// Lowers a held call's amount to this one.
    Lower(IntentId, String),
    MarkSuspicious(IntentId),
    /// Clears this agent's breaker.
    ClearBreaker(String),
}

impl Command for Rehearse {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let (policy, now) = (decider.policy, decider.now);
        match self {
            Self::Finish(id, outcome) => finish(decider, &mut decider.existing(id)?, *outcome)?,
            Self::Answer(id, step, outcome) => answer(decider, id, step, *outcome)?,
            Self::Lower(id, amount) => {
                if let Some(held) = decider.intent(id)?
                    && let Ok(lowered) = policy.lowered(&held, amount, now)
                {
                    decider.save(&lowered);
                }
            }
            Self::MarkSuspicious(id) => {
                if let Some(mut held) = decider.intent(id)? {
                    held.looks_like_attack = true;
                    decider.save(&held);
                }
            }
            Self::ClearBreaker(agent) => {
                if let Some(length) = policy.limits.breaker {
                    let since = length.before(now);
                    decider.push(Effect::ClearBreaker { agent: agent.clone(), since });
                }
            }
        }
        Ok(())
    }
}

fn answer(decider: &mut Decider, id: &IntentId, step: &Step, outcome: Outcome) -> Decided<()> {
    let held = change::current(decider, id)?;
    let Some(mut intent) = held.filter(|intent| intent.after(step).is_some()) else {
        return Ok(());
    };
    change::take(decider, &mut intent, step.clone(), Draft::default())?;
    if intent.status() != Status::Approved {
        return Ok(());
    }
    let (policy, now) = (decider.policy, decider.now);
    let by = policy.person(&Actor::Terminal(String::new()));
    intent.approvals.push(policy.approval_of(&intent, by, None, now));
    change::take(decider, &mut intent, Step::Claim(Claim::unowned(now)), Draft::default())?;
    finish(decider, &mut intent, outcome)
}

fn finish(decider: &mut Decider, intent: &mut Intent, outcome: Outcome) -> Decided<()> {
    let report = match outcome {
        Outcome::Failed => {
            let unsent = Delivery::NeverSent(String::new());
            Report::of_delivery(&intent.request, &Profile::default(), unsent)
        }
        _ => Report::new(Settlement::Confirmed, None),
    };
    settle(decider, intent, report)
}
