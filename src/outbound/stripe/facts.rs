//! Gathers the facts about a payment, which a call can name by its charge or its payment intent.

use anyhow::Context;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::{
    Api,
    api::{CHARGES, CUSTOMERS, DISPUTES, PAYMENT_INTENTS, REFUNDS, Refused},
    records::{self, id, ids_of, own_id, time},
};
use crate::domain::{
    Facts, Money, Outcome, Refund,
    call::facts::{Dispute, PaymentStatus},
};

impl Api {
    pub(super) async fn facts_about(&self, payment: &str) -> Facts {
        let mut facts = Facts::default();
        match self.gather(payment, &mut facts).await {
            Err(error) if Refused::is_not_found(&error) && facts.ids.is_empty() => {
                facts.status = Some(PaymentStatus::NotFound);
            }
            Err(error) => facts.gap = Some(format!("{error:#}")),
            Ok(()) => {}
        }
        facts
    }

    /// Leaves in `facts` whatever it had before an error.
    async fn gather(&self, payment: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let deadline = Instant::now() + self.facts_timeout.0;
        let Some(mut charge) = self.by(deadline, self.charge_of(payment)).await? else {
            facts.status = Some(PaymentStatus::Pending);
            return Ok(());
        };
        let captured = self.charged(&charge)?;
        facts.ids = ids_of(&charge);
        facts.currency = Some(captured.currency());
        facts.captured = Some(captured);
        facts.captured_at = Some(time(&charge["created"])?);
        facts.customer = records::payer(&charge);
        let (refunds, disputes, customer) = tokio::join!(
            self.by(deadline, self.refunds_of(&charge)),
            self.by(deadline, self.disputes_of(&charge)),
            self.by(deadline, self.customer_of(&charge)),
        );
        // The customer's record adds only a name and an address, so no safeguard waits for it.
        charge["customer"] = customer.unwrap_or(charge["customer"].take());
        facts.sale = Some(records::sale(&charge));
        if let Ok(disputes) = &disputes {
            facts.disputed = Some(disputes.iter().any(|dispute| dispute.is_open));
            facts.disputes = disputes.clone();
        }
        facts.status = unpaid_status(&charge);
        let refunds = refunds?;
        // Stripe's own total may or may not include refunds that are pending or have failed.
        if self.money(&charge, "amount_refunded")?.minor() > sum(refunds.iter()) {
            facts.some_refunds = refunds;
            anyhow::bail!("Stripe counts more as refunded than it lists");
        }
        facts.status = facts.status.or(Some(paid_status(captured, &refunds)));
        facts.refunds = Some(refunds);
        disputes.map(drop)
    }

    async fn by<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let late = || format!("Stripe did not answer within {}", self.facts_timeout);
        timeout_at(deadline, work).await.ok().with_context(late)?
    }

    /// It is `None` for a payment intent that nobody has tried to pay.
    pub(super) async fn charge_of(&self, payment: &str) -> anyhow::Result<Option<Value>> {
        let charge = match payment.starts_with("pi_") {
            true => id(&self.get_one(PAYMENT_INTENTS, payment).await?["latest_charge"]),
            false => Some(payment.to_owned()),
        };
        let Some(charge) = charge else { return Ok(None) };
        self.get_one(CHARGES, &charge).await.map(Some)
    }

    /// It is null for a guest.
    pub(super) async fn customer_of(&self, charge: &Value) -> anyhow::Result<Value> {
        let Some(customer) = id(&charge["customer"]) else { return Ok(Value::Null) };
        self.get_one(CUSTOMERS, &customer).await
    }

    async fn refunds_of(&self, charge: &Value) -> anyhow::Result<Vec<Refund>> {
        let listed = self.list(REFUNDS, &[("charge", &own_id(charge)?)]).await?;
        listed.iter().rev().map(|refund| self.refund(refund)).collect()
    }

    /// A charge's `disputed` stays true after its dispute has ended, and may not cover an inquiry.
    async fn disputes_of(&self, charge: &Value) -> anyhow::Result<Vec<Dispute>> {
        let listed = self.list(DISPUTES, &[("charge", &own_id(charge)?)]).await?;
        listed.iter().map(|dispute| self.dispute(dispute)).collect()
    }
}

fn unpaid_status(charge: &Value) -> Option<PaymentStatus> {
    match charge["status"].as_str() {
        Some("failed") => Some(PaymentStatus::Declined),
        Some("succeeded") if charge["captured"] != false => None,
        _ => Some(PaymentStatus::Pending),
    }
}

fn paid_status(captured: Money, refunds: &[Refund]) -> PaymentStatus {
    match sum(refunds.iter().filter(|refund| refund.outcome != Outcome::Failed)) {
        0 => PaymentStatus::Captured,
        refunded if refunded < captured.minor() => PaymentStatus::PartlyRefunded,
        _ => PaymentStatus::Refunded,
    }
}

fn sum<'a>(refunds: impl Iterator<Item = &'a Refund>) -> i64 {
    refunds.fold(0, |sum, refund| sum.saturating_add(refund.amount.minor()))
}
