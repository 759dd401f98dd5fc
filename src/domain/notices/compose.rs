//! Fills in a notice when a channel is about to send it: what it shows, and whom it mentions.

use super::{Notice, OutgoingNotice, bursts::ListBurst};
use crate::domain::{
    approval::{code::Question, person::Service, presence, request_set},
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
        if let Ok(service) = self.channel.parse() {
            outgoing.mentions = mentions(decider, service, &outgoing)?;
        }
        let request = outgoing.intent.as_ref().map(|intent| &intent.request);
        outgoing.link = request.and_then(|request| decider.policy.link(request));
        Ok((outgoing, question.map(|question| Asking { question, shown })))
    }
}

fn mentions(
    decider: &Decider,
    service: Service,
    outgoing: &OutgoingNotice,
) -> Decided<Vec<String>> {
    if let Notice::Briefing { approvers, .. } = &outgoing.notice {
        let named = decider.policy.approvers.iter().filter(|it| approvers.contains(&it.name));
        return Ok(named.filter_map(|it| Some(it.id_on(service)?.0.clone())).collect());
    }
    let members = outgoing.members.iter();
    let largest = members.max_by_key(|member| member.request.amount.map(|sum| sum.minor()));
    let Some(intent) = outgoing.intent.as_ref().or(largest) else { return Ok(Vec::new()) };
    let wider = match outgoing.notice {
        Notice::Reminder => intent.reminders,
        Notice::Expired => u32::MAX,
        _ => 0,
    };
    Ok(decider.policy.to_mention(service, intent, wider, &presence::those_away(decider)?))
}
