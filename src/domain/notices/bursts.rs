//! Asks people about held calls. In chat, the later calls of a burst share one message.

use std::sync::Arc;

use super::{Notice, announce};
use crate::domain::{
    decide::{
        Command,
        decider::Decider,
        effect::Effect,
        need::{Decided, Need},
        selection::Selection,
    },
    payment::intent::Intent,
    values::parse::Period,
};

/// Like calls that arrive within this time of each other are a burst.
const BURST_WINDOW: Period = Period::seconds(600);

/// Tells people that a call waits.
pub fn ask_about(decider: &mut Decider, intent: &Intent) -> Decided<()> {
    let id = Some(&intent.id);
    let Some(key) = key_in_chat(decider, intent) else {
        announce::to_all(decider, id, &Notice::Approval);
        return Ok(());
    };
    let since = BURST_WINDOW.before(decider.now);
    let is_recent = |other: &&Arc<Intent>| {
        let asked_at = other.approvals.last().map_or(other.changed_at, |approval| approval.at);
        other.id == intent.id || asked_at >= since
    };
    let recent = members(decider, &key)?.iter().filter(is_recent).count();
    let beyond = recent.saturating_sub(decider.policy.approval.group_after as usize);
    if beyond == 0 {
        announce::to_all(decider, id, &Notice::Approval);
        return Ok(());
    }
    if beyond == 1 {
        // Only a new message makes a phone ring.
        decider.push(Effect::ForgetBurstMessage(key.clone()));
    }
    announce::to_others(decider, id, &Notice::Approval);
    announce::to_bots(decider, None, &Notice::Burst { key });
    Ok(())
}

/// Has the message of the burst that an intent was in rewritten, if there is one.
pub fn leave(decider: &mut Decider, waited: &Intent) -> Decided<()> {
    let mut before = waited.clone();
    before.approvals.pop();
    if let Some(key) = key_in_chat(decider, &before)
        && decider.snapshot.exists(Need::BurstMessage(key.clone()))?
    {
        announce::to_bots(decider, None, &Notice::Burst { key });
    }
    Ok(())
}

/// In chat, the oldest call of a burst is reminded of for all of them.
pub fn remind_of(decider: &mut Decider, intent: &Intent) -> Decided<()> {
    let alike = match decider.policy.burst_of(intent) {
        Some(key) => members(decider, &key)?,
        None => Vec::new(),
    };
    let is_grouped = alike.len() > decider.policy.approval.group_after as usize;
    if is_grouped && alike.first().is_some_and(|oldest| oldest.id != intent.id) {
        announce::to_others(decider, Some(&intent.id), &Notice::Reminder);
    } else {
        announce::to_all(decider, Some(&intent.id), &Notice::Reminder);
    }
    Ok(())
}

fn key_in_chat(decider: &Decider, intent: &Intent) -> Option<String> {
    decider.policy.burst_of(intent).filter(|_| !decider.policy.bots.is_empty())
}

fn members(decider: &Decider, key: &str) -> Decided<Vec<Arc<Intent>>> {
    let mut waiting = decider.select(&Selection::Waiting)?;
    waiting.retain(|intent| {
        decider.policy.burst_of(intent).as_deref() == Some(key) && !intent.is_overdue(decider.now)
    });
    Ok(waiting)
}

/// Lists the calls that still wait in the burst that has this key, oldest first.
pub struct ListBurst(pub String);

impl Command for ListBurst {
    type Answer = Vec<Intent>;

    fn decide(&self, decider: &mut Decider) -> Decided<Vec<Intent>> {
        let mut members =
            Vec::from_iter(members(decider, &self.0)?.into_iter().map(Arc::unwrap_or_clone));
        members.iter_mut().for_each(Intent::abridge);
        Ok(members)
    }
}
