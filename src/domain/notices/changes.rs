//! Which change of an intent tells whom.

use super::{Notice, announce, bursts, events};
use crate::domain::{
    approval::{code::Question, holds},
    call::Access,
    decide::{decider::Decider, effect::Effect, need::Decided},
    payment::{
        history,
        intent::{Intent, Status},
    },
};

const ALERT_AFTER_TRIES: u32 = 5;

/// Tells the people who need to know that an intent has left the status `before`.
pub fn tell_of(decider: &mut Decider, intent: &Intent, before: Status) -> Decided<()> {
    let was_held = intent.was_held();
    if before != Status::Submitted && (was_held || !before.is_waiting()) {
        close_questions(decider, intent);
    }
    // Nobody waits to hear of a call that passes at once.
    if was_held || !matches!(before, Status::Approved | Status::Submitted) || intent.is_unsettled()
    {
        decider.push(Effect::Wake);
    }
    events::tell_of(decider, intent);
    tell_of_arrival(decider, intent, before)?;
    if !before.is_waiting() {
        holds::refresh_those_on_target_of(decider, intent)?;
    }
    tell_of_departure(decider, intent, before)
}

/// A change of status ends whatever was being asked about an intent. While it can be asked about
/// again, its old codes are remembered, so that giving one costs no try.
fn close_questions(decider: &mut Decider, intent: &Intent) {
    let approval = Question::Approve(intent.id.clone());
    decider.push(match intent.status().is_waiting() {
        true => Effect::SpendCodes(approval),
        false => Effect::VoidCodes(approval),
    });
    decider.push(Effect::VoidCodes(Question::Resolve(intent.id.clone())));
    for asking in [Notice::Approval, Notice::Reminder, Notice::Resolution, Notice::Unknown] {
        announce::withdraw(decider, Some(&intent.id), &asking);
    }
}

/// What people must hear because of the status that the intent now has.
fn tell_of_arrival(decider: &mut Decider, intent: &Intent, before: Status) -> Decided<()> {
    let id = Some(&intent.id);
    let failed_tries = if before == Status::Submitted { intent.recovery.postponed } else { 0 };
    match intent.status() {
        Status::AwaitingApproval => bursts::ask_about(decider, intent)?,
        Status::Submitted => {}
        Status::Approved if failed_tries == ALERT_AFTER_TRIES => {
            let text = format!(
                "{} is approved, and could not be made in {ALERT_AFTER_TRIES} tries: {}. It is tried until it expires.",
                intent.request.headline(),
                intent.note.as_deref().unwrap_or_default()
            );
            announce::alert(decider, intent, text);
        }
        Status::Approved if failed_tries > 1 => {}
        // An edit rings no phone. The channels that cannot edit get the update as a new message.
        Status::Expired => {
            announce::to_all(decider, id, &Notice::Update);
            announce::to_bots(decider, id, &Notice::Expired);
        }
        _ if intent.was_held() => announce::to_all(decider, id, &Notice::Update),
        _ if before == Status::Unknown => announce::to_bots(decider, id, &Notice::Update),
        _ => {}
    }
    Ok(())
}

/// What people must hear because of the status that the intent has left.
fn tell_of_departure(decider: &mut Decider, intent: &Intent, before: Status) -> Decided<()> {
    let id = Some(&intent.id);
    let status = intent.status();
    match before {
        Status::AwaitingApproval if status != Status::Unknown => bursts::leave(decider, intent)?,
        Status::Unknown if intent.ended_by.is_none() => {
            let text =
                format!("It is no longer unknown. {}. {}", intent.summary(), intent.effect());
            announce::to_all(decider, id, &Notice::News { text });
        }
        // Its agent has probably told the customer that the money is on its way.
        Status::Pending | Status::Confirmed
            if status == Status::Failed && intent.ended_by.is_none() =>
        {
            let target = intent.request.target.as_ref().map(|target| format!(" on {target}"));
            let text = format!(
                "{}{} was accepted by the provider, and has now failed. Nothing was paid, so \
                 tell the customer or make it again.",
                intent.title(),
                target.unwrap_or_default()
            );
            announce::alert(decider, intent, text);
        }
        Status::Failed if status.counts() && intent.request.access == Access::Write => {
            tell_of_a_failure_that_paid(decider, intent)?;
        }
        _ if status == Status::Unknown => {
            let text = format!(
                "The outcome of {} is unknown. Unless the gateway can settle it, check it at the provider.",
                intent.request.headline()
            );
            decider.push(Effect::Warn { about: intent.id.clone(), text: text.clone() });
            announce::to_others(decider, id, &Notice::Alert { text });
            announce::to_bots(decider, id, &Notice::Unknown);
        }
        _ => {}
    }
    Ok(())
}

fn tell_of_a_failure_that_paid(decider: &mut Decider, intent: &Intent) -> Decided<()> {
    let (others, _) = history::earlier(decider, &intent.request, Some(&intent.id))?;
    let is_retry = |other: &&Intent| {
        other.status().counts()
            && other.created_at >= intent.created_at
            && other.request.shares_amount_with(&intent.request)
    };
    let again = match others.iter().find(is_retry) {
        Some(retry) => format!("{} seems to have made it a second time.", retry.id),
        None => "The gateway has not made it again.".to_owned(),
    };
    let what = intent.request.headline();
    let text = format!("{what} was declared failed, but the provider has now accepted it. {again}");
    announce::log_alert(decider, intent, text);
    Ok(())
}
