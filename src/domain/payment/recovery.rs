//! What the background work does about a call that was sent and has not been settled.

use jiff::Timestamp;

use super::{
    history,
    intent::{Evidence, Intent, Status},
    intent_id::IntentId,
    settle::settle,
};
use crate::domain::{
    audit::{Draft, Event},
    call::facts::Refund,
    decide::{Command, decider::Decider, need::Decided},
    notices::announce,
};

const ABSENT: &str =
    "the provider lists no new refund of this amount, which does not prove that there is none";
const AMBIGUOUS: &str = "these refunds have this amount, but none is certainly this call's";
const MAX_NAMED_REFUNDS: usize = 10;

/// Takes an intent that is due for another look. No other process gets it until the look after
/// that is due.
pub struct TakeForALook(pub IntentId);

impl Command for TakeForALook {
    type Answer = Option<Intent>;

    fn decide(&self, decider: &mut Decider) -> Decided<Option<Intent>> {
        let mut intent = decider.existing(&self.0)?;
        if intent.recovery.next_look.is_some_and(|at| at > decider.now) {
            return Ok(None);
        }
        intent.plan_next_look(decider.now);
        decider.save(&intent);
        Ok(Some(intent))
    }
}

/// Tells people of a call that is still pending, if it is time to.
pub struct AlertIfStalled {
    pub id: IntentId,
    pub can_be_followed: bool,
}

impl Command for AlertIfStalled {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let mut intent = decider.existing(&self.id)?;
        if !intent.is_due_an_alert(self.can_be_followed, decider.now) {
            return Ok(());
        }
        intent.recovery.alerted_at = Some(decider.now);
        let next = match self.can_be_followed {
            true => "The gateway goes on asking",
            false => "The gateway has no way to follow it",
        };
        let text = format!(
            "{} has been pending since {:.0}, and holds its budgets. {next}. \
             Check it at the provider, then use `countersign resolve {}`.",
            intent.request.headline(),
            intent.changed_at,
            intent.id
        );
        announce::log_alert(decider, &intent, text);
        decider.save(&intent);
        Ok(())
    }
}

/// The resend with this deadline is no longer in any child's hands.
pub struct EndResend {
    pub id: IntentId,
    pub deadline: Timestamp,
}

impl Command for EndResend {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let mut intent = decider.existing(&self.id)?;
        intent.recovery.resending.retain(|until| *until != self.deadline && *until > decider.now);
        decider.save(&intent);
        Ok(())
    }
}

/// Confirms a refund that is `unknown`, or was declared failed, if the provider's list shows it.
/// Otherwise this keeps what was seen, for the person who must look into it.
pub struct WeighEvidence {
    pub id: IntentId,
    pub listed: Vec<Refund>,
}

impl Command for WeighEvidence {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let mut intent = decider.existing(&self.id)?;
        if !intent.is_unsettled() || intent.provider_id.is_some() {
            return Ok(());
        }
        let (earlier, _) = history::earlier(decider, &intent.request, Some(&self.id))?;
        let is_failed = intent.status() == Status::Failed;
        let evidence = match intent.weigh(&self.listed, &earlier) {
            Evidence::Found(report) => return settle(decider, &mut intent, report),
            Evidence::Ambiguous { refunds, is_surplus } if is_surplus || !is_failed => {
                let name = |refund: &&Refund| format!("{} at {:.0}", refund.id, refund.at);
                let names = Vec::from_iter(refunds.iter().take(MAX_NAMED_REFUNDS).map(name));
                format!("{AMBIGUOUS}: {}", names.join(", "))
            }
            _ if is_failed => return Ok(()),
            _ => ABSENT.to_owned(),
        };
        if intent.recovery.evidence.as_ref() == Some(&evidence) {
            return Ok(());
        }
        decider.record(Some(&intent), Event::Evidence, Draft::default().attach("note", &evidence));
        if is_failed {
            let what = intent.request.headline();
            let text = format!("{what} was declared failed, but may have been paid: {evidence}");
            announce::log_alert(decider, &intent, text);
        }
        intent.recovery.evidence = Some(evidence);
        decider.save(&intent);
        Ok(())
    }
}
