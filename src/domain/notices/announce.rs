//! Queues notices. Each takes the place of the same notice, if that is still waiting.

use super::Notice;
use crate::domain::{
    audit::{Draft, Event},
    decide::{Command, decider::Decider, effect::Effect, need::Decided},
    payment::{intent::Intent, intent_id::IntentId},
};

pub fn to_all(decider: &mut Decider, about: Option<&IntentId>, notice: &Notice) {
    withdraw(decider, about, notice);
    for channel in &decider.policy.channels {
        queue(decider, channel, about, notice);
    }
}

/// For the channels on which people can act.
pub fn to_bots(decider: &mut Decider, about: Option<&IntentId>, notice: &Notice) {
    if !decider.policy.bots.is_empty() || about.is_none() {
        withdraw(decider, about, notice);
    }
    for bot in &decider.policy.bots {
        queue(decider, bot.as_str(), about, notice);
    }
}

/// For the channels that only tell.
pub fn to_others(decider: &mut Decider, about: Option<&IntentId>, notice: &Notice) {
    withdraw(decider, about, notice);
    let policy = decider.policy;
    for channel in &policy.channels {
        if policy.bots.iter().all(|bot| bot.as_str() != channel) {
            queue(decider, channel, about, notice);
        }
    }
}

pub fn queue(decider: &mut Decider, channel: &str, about: Option<&IntentId>, notice: &Notice) {
    let channel = channel.to_owned();
    decider.push(Effect::Queue { channel, about: about.cloned(), notice: notice.clone() });
}

pub fn withdraw(decider: &mut Decider, about: Option<&IntentId>, notice: &Notice) {
    decider.push(Effect::Withdraw { about: about.cloned(), notice: notice.clone() });
}

pub fn news(decider: &mut Decider, text: &str) {
    to_all(decider, None, &Notice::News { text: text.to_owned() });
}

pub fn alert(decider: &mut Decider, intent: &Intent, text: String) {
    decider.push(Effect::Warn { about: intent.id.clone(), text: text.clone() });
    to_all(decider, Some(&intent.id), &Notice::Alert { text });
}

/// Raises an alert that no other entry of the log would explain.
pub fn log_alert(decider: &mut Decider, intent: &Intent, text: String) {
    decider.record(Some(intent), Event::Alert, Draft::of("note", &text));
    alert(decider, intent, text);
}

/// Raises an alert about an upstream's server.
pub struct RaiseAlert {
    pub about: Option<IntentId>,
    pub text: String,
    /// The server's own text, which only the log gets.
    pub request: String,
}

impl Command for RaiseAlert {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let intent = self.about.as_ref().map(|id| decider.intent(id)).transpose()?.flatten();
        let details = Draft::of("note", &self.text).attach("request", &self.request);
        decider.record(intent.as_ref(), Event::Alert, details);
        to_all(decider, self.about.as_ref(), &Notice::Alert { text: self.text.clone() });
        Ok(())
    }
}
