//! Answers the gate's questions about PayPal's own records.

use anyhow::{bail, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Api,
    api::Refused,
    records::{CAPTURES, ORDERS, REFUNDS, money, outcome},
    search::{REFUND, SEARCH_SCOPE},
};
use crate::domain::{
    Facts, Lookup, Money, Outcome, Owner, Problem, Reading, Span, books::reconcile::Statement,
    call::profile::Record, sentence,
};
use crate::gate::{Provider, Search};
use crate::outbound::rest::items;

const NEEDED_SCOPES: [(&str, &str); 3] = [
    ("payments/refund", "Refunds"),
    ("payments/payment/authcapture", "Accept payments"),
    ("disputes/read-seller", "Customer disputes"),
];

#[async_trait]
impl Provider for Api {
    async fn facts(&self, lookup: Lookup, target: &str) -> Facts {
        self.facts_about(lookup, target).await
    }

    async fn owner(&self, record: Record, id: &str) -> Owner {
        timeout(self.facts_timeout.0, self.owner_of(record, id))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    fn search(&self) -> Option<&dyn Search> {
        Some(self)
    }

    async fn ping(&self) -> Result<(), Problem> {
        Api::ping(self).await
    }

    async fn follow(&self, lookup: Option<Lookup>, provider_id: &str) -> anyhow::Result<Reading> {
        let collection = if lookup == Some(Lookup::Order) { CAPTURES } else { REFUNDS };
        match self.get_one(collection, provider_id).await {
            // An answer that named no single capture has left us the order's id.
            Err(error) if collection == CAPTURES && Refused::is_not_found(&error) => {
                let order = self.get_one(ORDERS, provider_id).await?;
                ensure!(order["purchase_units"][0].is_object(), "PayPal's order has no units");
                let units = items(&order["purchase_units"]);
                reading_of(units.map(|unit| &unit["payments"]["captures"][0]))
            }
            record => reading_of([&record?].into_iter()),
        }
    }

    async fn statement(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> anyhow::Result<Option<Statement>> {
        self.paid_out(REFUND, Span { since, until }).await.map(Some)
    }

    async fn make_test_payment(&self, amount: Money) -> anyhow::Result<String> {
        self.pay_by_test_card(amount).await
    }

    async fn test_refund(
        &self,
        payment: &str,
        amount: Money,
    ) -> anyhow::Result<(&'static str, Value)> {
        let amount = json!({"currency_code": amount.currency(), "value": amount.decimal()});
        Ok(("create_refund", json!({"capture_id": payment, "amount": amount})))
    }

    async fn renew_token(&self) -> anyhow::Result<()> {
        self.end_token().await
    }

    async fn check(&self) -> anyhow::Result<Option<String>> {
        if let Some(fault) = self.lacks(&NEEDED_SCOPES).await? {
            bail!(fault);
        }
        Ok(self.lacks(&[SEARCH_SCOPE]).await?.map(|lack| {
            sentence(&format!(
                "payments are found only by their ids, and `reconcile` fails, because {lack}"
            ))
        }))
    }
}

/// What has come of a refund, or of the captures of an order's units. It has ended once all of
/// them have, and its amount is then that of those that were completed.
fn reading_of<'a>(records: impl Iterator<Item = &'a Value>) -> anyhow::Result<Reading> {
    let (mut has_pending, mut amounts) = (false, Vec::new());
    for record in records {
        let outcome = outcome(&record["status"])?;
        has_pending |= outcome == Outcome::Pending;
        amounts.extend((outcome != Outcome::Failed).then(|| money(&record["amount"]).ok()));
    }
    let Some(amount) = amounts.into_iter().reduce(|sum, amount| sum?.checked_add(amount?)) else {
        let note = "PayPal had accepted it, but did not complete it";
        return Ok(Reading::new(Outcome::Failed, Some(note.to_owned())));
    };
    let outcome = if has_pending { Outcome::Pending } else { Outcome::Confirmed };
    Ok(Reading { amount, ..Reading::new(outcome, None) })
}
