//! A ledger that is an old copy does not know what happened after the copy was made.

use super::{change, intent::Step};
use crate::domain::{
    approval::{halt, person::Actor},
    audit::{Draft, Event, Head},
    decide::{Command, decider::Decider, effect::Effect, need::Decided, selection::Selection},
};

pub const WAY_ON: &str = "Calls that were waiting are now unknown. If there is a newer ledger, put it \
    back. If not, run `reconcile`, `pending` and `agent list`, and then `resume`";
const DOUBT: &str =
    "it was waiting in an old copy of the ledger, and may have been carried out since";

/// Halts all writes, since what waited in the copy may have been paid since.
pub struct DistrustCopy {
    pub by: Actor,
    pub cause: String,
    /// The head that this machine last saw, which the chain lacks.
    pub lost: Option<Head>,
}

impl Command for DistrustCopy {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let Self { by, cause, lost } = self;
        let details = Draft::of("note", cause).with("lost_head", lost);
        decider.record_act(by, None, Event::Restored, details);
        decider
            .push(Effect::NoteRestore { lost_head: lost.as_ref().map(|head| head.hash.clone()) });
        halt::impose(decider, None, by, Some(format!("{cause}. {WAY_ON}")))?;
        for mut intent in decider.copies(&Selection::Open)? {
            if intent.status().is_waiting() {
                intent.note = Some(DOUBT.to_owned());
                change::take(decider, &mut intent, Step::Doubt, Draft::of("note", DOUBT))?;
            } else if let Some(claim) = &mut intent.claim {
                // A person may have settled it since, and had it paid by another call.
                claim.keyed = false;
                decider.save(&intent);
            }
        }
        Ok(())
    }
}
