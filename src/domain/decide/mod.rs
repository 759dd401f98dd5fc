//! The one shape of every decision: a command, a snapshot, the policy and the time go in, and an
//! answer and a list of effects come out. The ledger loads the snapshot and stores the effects.

pub mod decider;
pub mod effect;
pub mod need;
pub mod selection;
pub mod snapshot;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use self::{
    decider::Decider,
    effect::Effect,
    need::{Decided, Need},
    snapshot::Snapshot,
};
use crate::domain::policy::Policy;

/// Something that is asked of the ledger, and that may change a payment.
pub trait Command {
    type Answer;

    /// What it usually reads. The ledger loads this for a whole batch of commands at once. Whatever
    /// else it turns out to need is loaded when `decide` asks for it.
    fn needs(&self, _policy: &Policy) -> Vec<Need> {
        Vec::new()
    }

    fn decide(&self, decider: &mut Decider) -> Decided<Self::Answer>;
}

/// Decides one command. If the snapshot lacks something, nothing is decided, and the error names it.
pub fn decide<C: Command>(
    command: &C,
    snapshot: &Snapshot,
    policy: &Policy,
    now: Timestamp,
) -> Decided<(C::Answer, Vec<Effect>)> {
    let mut decider = Decider::new(snapshot, policy, now);
    let answer = command.decide(&mut decider)?;
    Ok((answer, decider.into_effects()))
}
