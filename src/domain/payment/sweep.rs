//! Ends what time, or a dead gateway, has left behind.

use super::{
    change,
    intent::{Report, Status, Step},
    settle::settle,
};
use crate::domain::{
    audit::Draft,
    call::{outcome::Delivery, profile::Profile},
    decide::{
        Command,
        decider::Decider,
        need::{Decided, Need},
        selection::Selection,
    },
    notices::bursts,
    policy::Policy,
};

const ABANDONED: &str = "the gateway that sent it stopped before it recorded an answer";

/// Reminds of and expires what waits, and gives up on calls whose owner has gone quiet.
pub struct Sweep;

impl Command for Sweep {
    type Answer = ();

    fn needs(&self, _: &Policy) -> Vec<Need> {
        vec![Need::Intents(Selection::Overdue)]
    }

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let overdue = decider.select(&Selection::Overdue)?;
        let needs = overdue.iter().flat_map(|intent| Need::to_change(&intent.id));
        decider.snapshot.require(needs.collect())?;
        for listed in overdue {
            // Giving up on one call can change another that waits on the same target.
            let mut intent = decider.existing(&listed.id)?;
            if intent.status() == Status::Submitted {
                let lost = Delivery::Lost(ABANDONED.to_owned());
                let report = Report::of_delivery(&intent.request, &Profile::default(), lost);
                settle(decider, &mut intent, report)?;
            } else if intent.is_overdue(decider.now) {
                change::take(decider, &mut intent, Step::Expire, Draft::default())?;
            } else {
                intent.reminders = intent.reminders.saturating_add(1);
                intent.remind_at =
                    Some(decider.policy.next_reminder(intent.reminders, decider.now));
                decider.save(&intent);
                bursts::remind_of(decider, &intent)?;
            }
        }
        Ok(())
    }
}
