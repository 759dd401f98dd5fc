//! Finds the calls that the background work must send or look at again, and keeps what it learns.

use jiff::Timestamp;

use crate::domain::{Account, Draft, Event, Evidence, Intent, IntentId, Refund, Status};
use crate::ledger::{Ledger, Result, store::Tx};

const ABSENT: &str =
    "the provider lists no new refund of this amount, which does not prove that there is none";
const AMBIGUOUS: &str = "these refunds have this amount, but none is certainly this call's";
/// `NOT IN` makes the database use the index on time, and not read every call that ever failed.
const DUE: &str = "status NOT IN ('awaiting_approval', 'approved', 'submitted', 'confirmed')
    AND due_at <= ?4 ORDER BY due_at LIMIT 1";

impl Ledger {
    /// The oldest approved intents that an upstream could run.
    pub async fn approved(
        &self,
        upstream: String,
        account: Account,
        limit: u32,
    ) -> Result<Vec<Intent>> {
        self.fetch(move |tx| {
            let mut ready = Vec::new();
            // Those that are backing off are the oldest, and must not hide a fresh approval.
            for skipped in (0..).step_by(limit as usize) {
                let clause = format!(
                    "status = 'approved' AND due_at > ?4
                     AND NOT EXISTS (SELECT 1 FROM halts WHERE halts.agent IN ('*', intents.agent))
                     ORDER BY changed_at, seq LIMIT {limit} OFFSET {skipped}"
                );
                let page = tx.intents_for(&upstream, &account, &clause)?;
                let is_last = page.len() < limit as usize;
                ready.extend(page.into_iter().filter(|intent| !intent.is_backing_off(tx.now)));
                if is_last || ready.len() >= limit as usize {
                    break;
                }
            }
            ready.truncate(limit as usize);
            Ok(ready)
        })
        .await
    }

    /// Takes the next intent that is due for another look. No other process gets it until the look
    /// after that is due.
    pub async fn next_unsettled(
        &self,
        upstream: String,
        account: Account,
    ) -> Result<Option<Intent>> {
        let due = move |tx: &mut Tx| Ok(tx.intents_for(&upstream, &account, DUE)?.pop());
        if self.fetch(due.clone()).await?.is_none() {
            return Ok(None);
        }
        self.write(move |tx| {
            let Some(mut intent) = due(tx)? else { return Ok(None) };
            intent.plan_next_look(tx.now);
            tx.save(&intent).map(|()| Some(intent))
        })
        .await
    }

    /// Tells people of a call that is still pending, if it is time to.
    pub async fn alert_if_stalled(&self, id: IntentId, can_be_followed: bool) -> Result<()> {
        self.write(move |tx| {
            let Some(mut intent) =
                tx.intent(&id)?.filter(|it| it.is_due_an_alert(can_be_followed, tx.now))
            else {
                return Ok(());
            };
            intent.recovery.alerted_at = Some(tx.now);
            let (what, since) = (intent.request.headline(), intent.changed_at);
            let next = if can_be_followed {
                "The gateway goes on asking"
            } else {
                "The gateway has no way to follow it"
            };
            tx.log_alert(
                &intent,
                format!(
                    "{what} has been pending since {since:.0}, and holds its budgets. {next}. \
             Check it at the provider, then use `countersign resolve {id}`."
                ),
            )?;
            tx.save(&intent)
        })
        .await
    }

    /// The resend with this deadline is no longer in any child's hands.
    pub async fn end_resend(&self, id: IntentId, deadline: Timestamp) -> Result<()> {
        self.write(move |tx| {
            let Some(mut intent) = tx.intent(&id)? else { return Ok(()) };
            intent.recovery.resending.retain(|it| *it != deadline && *it > tx.now);
            tx.save(&intent)
        })
        .await
    }

    /// Confirms a refund that is `unknown`, or was declared failed, if the provider's list shows
    /// it. Otherwise this keeps what was seen, for the person who must look into it.
    pub async fn weigh_evidence(&self, id: IntentId, listed: Vec<Refund>) -> Result<()> {
        self.write_durably(move |tx| {
            let is_sought = |it: &Intent| it.is_unsettled() && it.provider_id.is_none();
            let Some(mut intent) = tx.intent(&id)?.filter(is_sought) else { return Ok(()) };
            let (earlier, _) = tx.earlier(&intent.request, Some(&id))?;
            let is_failed = intent.status() == Status::Failed;
            let evidence = match intent.weigh(&listed, &earlier) {
                Evidence::Found(report) => return tx.settle(&mut intent, report),
                Evidence::Ambiguous { refunds, is_surplus } if is_surplus || !is_failed => {
                    let refunds =
                        refunds.iter().take(10).map(|it| format!("{} at {:.0}", it.id, it.at));
                    format!("{AMBIGUOUS}: {}", Vec::from_iter(refunds).join(", "))
                }
                _ if is_failed => return Ok(()),
                _ => ABSENT.to_owned(),
            };
            if intent.recovery.evidence.replace(evidence.clone()).as_ref() == Some(&evidence) {
                return Ok(());
            }
            tx.record_about(&intent, Event::Evidence, Draft::default().attach("note", &evidence))?;
            if is_failed {
                let what = intent.request.headline();
                tx.log_alert(
                    &intent,
                    format!("{what} was declared failed, but may have been paid: {evidence}"),
                )?;
            }
            tx.save(&intent)
        })
        .await
    }
}
