//! Has a call that expired asked again. It arrives afresh as a further intent, as a retry by its
//! agent would, so it meets every rule and every repeat. It is never sent without a new yes.

use super::{
    admit::{self, Name},
    change,
    intent::Status,
    intent_id::IntentId,
};
use crate::domain::{
    approval::{
        objection::{Objection, Ruling},
        person::Actor,
        vouch::turn_away,
    },
    audit::{Draft, Event},
    call::{
        Inspection,
        facts::Facts,
        finding::{Finding, Kind, Verdict},
    },
    decide::{Command, decider::Decider, need::Decided},
    policy::Preview,
};

pub struct AskAgain {
    pub id: IntentId,
    pub by: Actor,
    /// What the provider says now, if it could be asked.
    pub facts: Option<Facts>,
    pub name: Name,
}

impl Command for AskAgain {
    /// The new intent, which is held or refused.
    type Answer = Ruling;

    fn decide(&self, decider: &mut Decider) -> Decided<Ruling> {
        let expired = change::current(decider, &self.id)?;
        if let Err(why) = decider.policy.may_decide(&self.by, None) {
            return Ok(Err(turn_away(decider, &self.by, expired.as_ref(), why)));
        }
        let mut expired = match expired {
            None => return Ok(Err(Objection::NotFound)),
            Some(intent) if intent.status() != Status::Expired => {
                return Ok(Err(Objection::wrong_status(&intent)));
            }
            Some(intent) if intent.is_pruned => {
                return Ok(Err(Objection::Answered("its arguments have been pruned".to_owned())));
            }
            Some(intent) => intent,
        };
        let mut request = expired.request.clone();
        let unread = || Facts::missing("they could not be read again");
        request.facts = request.facts.map(|_| self.facts.clone().unwrap_or_else(unread));
        let person = decider.policy.person(&self.by).name;
        let message = format!("it expired as {}, and {person} has had it asked again", expired.id);
        let mut findings = vec![Finding::new(Verdict::Ask, Kind::AskedAgain, message)];
        findings.extend(decider.policy.apply_facts(&mut request));
        match admit::preview(decider, &Inspection { request, findings })? {
            (_, Preview::Replay(later)) => {
                let (id, status) = (&later.id, later.status());
                Ok(Err(Objection::Answered(format!(
                    "it has been made again as {id}, which is {status}"
                ))))
            }
            (request, Preview::Decision(decision)) => {
                let (intent, _) = admit::make_intent(decider, request, decision, &self.name, None)?;
                let details = Draft::of("note", format!("as {}", intent.id));
                decider.record_act(&self.by, Some(&expired), Event::AskedAgain, details);
                expired.successor = Some(intent.id.clone());
                decider.save(&expired);
                Ok(Ok(intent))
            }
        }
    }
}
