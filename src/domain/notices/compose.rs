//! Fills in a notice when a channel is about to send it: what it shows, and whom it mentions.

use super::{Notice, OutgoingNotice, bursts::ListBurst};
use crate::domain::{
    approval::{code::Question, request_set},
    decide::{Command, decider::Decider, need::Decided},
    payment::{intent::Shown, intent_id::IntentId},
    wording::set_card::SetCard,
};

pub struct Compose {
    pub id: String,
    pub channel: String,
    pub about: Option<IntentId>,
    pub notice: Notice,
}

/// The question that a notice's code answers, and what is displayed beside that code.
pub struct Asking {
    pub question: Question,
    pub shown: Vec<Shown>,
}

impl Command for Compose {
    type Answer = (OutgoingNotice, Option<Asking>);

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer> {
        let mut outgoing = OutgoingNotice::new(self.id.clone(), self.notice.clone());
        outgoing.intent = self.about.as_ref().map(|id| decider.intent(id)).transpose()?.flatten();
        let mut question = self.notice.question(outgoing.intent.as_ref().map(|intent| &intent.id));
        let mut shown = Vec::new();
        match &self.notice {
            Notice::Approval => shown.extend(outgoing.intent.iter().map(Shown::of)),
            Notice::Burst { key } => outgoing.members = ListBurst(key.clone()).decide(decider)?,
            Notice::Batch { key } => {
                let set = decider.snapshot.set(key)?.cloned().unwrap_or_default();
                outgoing.members = request_set::listed(decider, &set.members)?;
                let card = SetCard::of(&outgoing.members);
                if set.is_open && !card.members.is_empty() {
                    shown = card.shown.clone();
                    outgoing.set = Some(card);
                } else {
                    question = None;
                }
            }
            _ => {}
        }
        let members = outgoing.members.iter();
        let largest = members.max_by_key(|member| member.request.amount.map(|sum| sum.minor()));
        if let Ok(service) = self.channel.parse()
            && let Some(intent) = outgoing.intent.as_ref().or(largest)
        {
            let is_wide = self.notice == Notice::Reminder;
            outgoing.mentions = decider.policy.to_mention(service, intent, is_wide);
        }
        let request = outgoing.intent.as_ref().map(|intent| &intent.request);
        outgoing.link = request.and_then(|request| decider.policy.link(request));
        Ok((outgoing, question.map(|question| Asking { question, shown })))
    }
}
