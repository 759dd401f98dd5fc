//! Bookkeeping for calls that were sent and have not ended: `unknown` and `pending`.

use crate::domain::{
    account::Account,
    audit::{Draft, Event},
    facts::Refund,
    intent::{Intent, Match, Status, find_match},
    intent_id::IntentId,
    profile::Reading,
};
use crate::ledger::{
    Ledger, Report, Result,
    db::{Tx, params},
};

const FOUND: &str = "its reply was lost, and it was found among the provider's refunds";
const ABSENT: &str =
    "the provider lists no new refund of this amount, which does not prove that there is none";
const AMBIGUOUS: &str = "these refunds have this amount, but none is certainly this call's";

impl Ledger {
    /// Takes the next intent that is due for another look. No other process gets it until the look
    /// after that is due.
    pub async fn next_unsettled(
        &self,
        upstream: &str,
        account: &Account,
    ) -> Result<Option<Intent>> {
        let (upstream, account) = (upstream.to_owned(), account.clone());
        let due = move |tx: &mut Tx| {
            let found = tx.intents_where(
                "status IN ('unknown', 'pending') AND due_at <= ?1
                 AND upstream = ?2 AND environment = ?3 AND account = ?4 ORDER BY due_at LIMIT 1",
                params![tx.now, &upstream, account.environment.as_str(), &account.id],
            );
            Ok(found?.pop())
        };
        if self.read(due.clone()).await?.is_none() {
            return Ok(None);
        }
        self.write(move |tx| {
            let Some(mut intent) = due(tx)? else { return Ok(None) };
            intent.plan_next_look(tx.now);
            tx.save(&intent)?;
            Ok(Some(intent))
        })
        .await
    }

    /// Settles an `unknown` refund if exactly one of the provider's fits it. Otherwise keeps what
    /// was seen, for the person who must resolve it.
    pub async fn weigh_evidence(&self, id: &IntentId, listed: Vec<Refund>) -> Result<()> {
        let id = id.clone();
        self.write_durably(move |tx| {
            let Some(mut intent) = tx.intent(&id)?.filter(|it| it.status == Status::Unknown) else {
                return Ok(());
            };
            let ours = tx.counted_on_target(&intent.request, Some(&id))?;
            let evidence = match find_match(&intent, &listed, &ours) {
                Match::One(refund) => {
                    let reading = Reading {
                        provider_id: Some(refund.id.clone()),
                        ..Reading::new(refund.outcome, Some(FOUND.to_owned()))
                    };
                    return tx.settle(&mut intent, Report { reading, result: None });
                }
                Match::Absent => ABSENT.to_owned(),
                Match::Ambiguous(refunds) => {
                    let refunds: Vec<_> = refunds
                        .iter()
                        .take(10)
                        .map(|it| format!("{} at {:.0}", it.id, it.at))
                        .collect();
                    format!("{AMBIGUOUS}: {}", refunds.join(", "))
                }
            };
            if intent.recovery.evidence.replace(evidence.clone()).as_ref() == Some(&evidence) {
                return Ok(());
            }
            tx.record_about(&intent, Event::Evidence, Draft::default().attach("note", evidence))?;
            tx.save(&intent)
        })
        .await
    }
}
