//! Answers the gate's questions about Stripe's own records.

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Api,
    api::{APPROVAL_REQUESTS, CHARGES, PAYMENT_INTENTS, PERMISSIONS, REFUNDS, Refused},
    records::{self, id, own_id},
    search::created_in,
};
use crate::domain::{
    Environment, Facts, Lookup, Money, Outcome, Owner, Problem, Reading, Span,
    books::reconcile::Statement, call::profile::Record, values::json::without_blanks,
};
use crate::gate::{Provider, Search};
use crate::outbound::rest::text;

#[async_trait]
impl Provider for Api {
    async fn facts(&self, _: Lookup, target: &str) -> Facts {
        self.facts_about(target).await
    }

    async fn owner(&self, _: Record, payment: &str) -> Owner {
        let owner = async {
            let mut charge = self.charge_of(payment).await.ok()??;
            charge["customer"] =
                self.customer_of(&charge).await.unwrap_or(charge["customer"].take());
            let sale = [records::ids_of(&charge), records::numbers(&charge)].concat();
            Some(Owner { names: records::buyer(&charge), sale })
        };
        timeout(self.facts_timeout.0, owner).await.ok().flatten().unwrap_or_default()
    }

    fn search(&self) -> Option<&dyn Search> {
        Some(self)
    }

    async fn follow(&self, lookup: Option<Lookup>, provider_id: &str) -> anyhow::Result<Reading> {
        match provider_id.split_once('_') {
            Some(("re" | "pyr", _)) => self.follow_refund(provider_id).await,
            Some(("apreq" | "areq", _)) => {
                self.follow_approval(provider_id, lookup.is_some()).await
            }
            _ => bail!("Stripe's id for it is of a kind that the gateway cannot follow"),
        }
    }

    async fn statement(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> anyhow::Result<Option<Statement>> {
        let [from, to] = created_in(Span { since, until });
        let listed = self.list(REFUNDS, &[(from.0, &from.1), (to.0, &to.1)]).await?;
        let refunds = listed.iter().map(|refund| self.refund(refund)).collect::<Result<_, _>>()?;
        Ok(Some(Statement { refunds, complete_until: until }))
    }

    async fn make_test_payment(&self, amount: Money) -> anyhow::Result<String> {
        ensure!(self.environment != Environment::Live, "a test payment is never made live");
        let units = self.profile.units_of(amount).context("Stripe takes no such amount")?;
        let form = [
            ("amount", &*units.to_string()),
            ("currency", &amount.currency().code().to_lowercase()),
            ("description", "Countersign's self-test"),
            ("confirm", "true"),
            // This card's money can be refunded at once.
            ("payment_method", "pm_card_bypassPending"),
            ("automatic_payment_methods[enabled]", "true"),
            ("automatic_payment_methods[allow_redirects]", "never"),
        ];
        own_id(&self.post(PAYMENT_INTENTS, &form).await?["latest_charge"])
    }

    async fn test_refund(
        &self,
        payment: &str,
        amount: Money,
    ) -> anyhow::Result<(&'static str, Value)> {
        let field = if payment.starts_with("pi_") { "payment_intent" } else { "charge" };
        // The server may want to be told the account, which not every key may read.
        let account = self.get("/v1/account", &[]).await.ok().as_ref().and_then(id);
        let arguments = json!({
            "stripe_api_operation_id": "PostRefunds",
            "parameters": {field: payment, "amount": self.profile.units_of(amount)},
            "stripe_context": account,
            "livemode": false,
        });
        Ok(("stripe_api_write", without_blanks(arguments)))
    }

    async fn ping(&self) -> Result<(), Problem> {
        self.rest.ping(self.send_get(CHARGES, &[("limit", "1")])).await
    }

    async fn check(&self) -> anyhow::Result<Option<String>> {
        let mut lacking = Vec::new();
        for (collection, _) in PERMISSIONS {
            match self.get(collection, &[("limit", "1")]).await.map_err(anyhow::Error::downcast) {
                Ok(_) => {}
                Err(Ok(Refused::NotPermitted(permission))) => lacking.push(permission),
                Err(Ok(refused)) => bail!(refused),
                Err(Err(error)) => return Err(error),
            }
        }
        lacking.dedup();
        ensure!(
            lacking.is_empty(),
            "the key lacks read permission on {}; add that to the key in Stripe's dashboard",
            lacking.join(", ")
        );
        Ok(self.profile.currency.map(|_| {
            "Stripe's refunds are in their charges' own currencies, so its upstream's currency is not used.".to_owned()
        }))
    }
}

impl Api {
    async fn follow_refund(&self, id: &str) -> anyhow::Result<Reading> {
        let record = self.get_one(REFUNDS, id).await?;
        let refund = self.refund(&record)?;
        let cause = text(&record["failure_reason"]).map(|it| format!(": {}", it.replace('_', " ")));
        let note = (refund.outcome == Outcome::Failed)
            .then(|| format!("Stripe did not complete the refund{}", cause.unwrap_or_default()));
        Ok(Reading {
            provider_id: Some(refund.id),
            amount: Some(refund.amount),
            ..Reading::new(refund.outcome, note)
        })
    }

    /// Stripe carries out the call by itself once it is approved there. A refund can still fail then.
    async fn follow_approval(&self, request: &str, is_refund: bool) -> anyhow::Result<Reading> {
        let record = self.get_one(APPROVAL_REQUESTS, request).await?;
        let failure = |why: &str| Reading::new(Outcome::Failed, Some(why.to_owned()));
        Ok(match record["status"].as_str().unwrap_or_default() {
            status @ ("succeeded" | "execution_succeeded") => {
                match id(&record["status_details"][status]["result"]) {
                    Some(refund) if is_refund => self.follow_refund(&refund).await?,
                    provider_id => {
                        Reading { provider_id, ..Reading::new(Outcome::Confirmed, None) }
                    }
                }
            }
            "failed" | "execution_failed" => {
                failure("it was approved at Stripe, and then failed there")
            }
            "rejected" | "canceled" | "expired" => failure("it was not approved at Stripe"),
            _ => Reading::new(Outcome::Pending, None),
        })
    }
}
