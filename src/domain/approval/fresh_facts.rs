//! Gives a call that still waits the provider's latest facts.

use super::holds;
use crate::domain::{
    call::facts::Facts,
    decide::{Command, decider::Decider, need::Decided},
    payment::{change, intent::Status, intent_id::IntentId},
};

pub struct TakeFreshFacts {
    pub id: IntentId,
    pub facts: Facts,
}

impl Command for TakeFreshFacts {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        match change::current(decider, &self.id)? {
            Some(held) if held.status() == Status::AwaitingApproval => {
                holds::refresh(decider, held, Some(self.facts.clone()))
            }
            _ => Ok(()),
        }
    }
}
