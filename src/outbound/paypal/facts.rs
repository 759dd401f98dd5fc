//! Reads from PayPal what a decision needs to know about a capture, a dispute or an order.

use anyhow::{Context, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Api,
    api::Refused,
    records::{CAPTURES, DISPUTES, ORDERS, id, money, order_of, outcome, time},
    sale::{has_capture, payer, sale_in},
};
use crate::domain::{
    Facts, Lookup, Money, Period, Refund,
    call::facts::{Dispute, PaymentStatus, Sale},
    clipped,
    index::{Origin, TransactionKind},
    visible,
};
use crate::outbound::rest::{items, text};

/// An order can be captured for this long after its buyer was sent to PayPal.
const ORDER_LIFE: Period = Period::hours(3);

/// PayPal does not have the very record that the call names.
#[derive(Debug, thiserror::Error)]
#[error("PayPal has no such record")]
struct NoSuchTarget;

impl Api {
    /// Returns within `facts_timeout`, with whatever could be had by then.
    pub async fn facts_about(&self, lookup: Lookup, target: &str) -> Facts {
        let mut facts = Facts::default();
        let gathering = async {
            match lookup {
                Lookup::Capture => self.about_capture(target, &mut facts).await,
                Lookup::Dispute => self.about_dispute(target, &mut facts).await,
                Lookup::Order => self.about_order(target, &mut facts).await,
            }
        };
        let gathered = timeout(self.facts_timeout.0, gathering)
            .await
            .unwrap_or_else(|_| bail!("PayPal did not answer within {}", self.facts_timeout));
        let Err(error) = gathered else { return facts };
        let is_target_read = facts.captured.or(facts.at_stake).is_some();
        if !is_target_read && error.is::<NoSuchTarget>() {
            facts = Facts { status: Some(PaymentStatus::NotFound), ..Facts::default() };
        }
        facts.gap = Some(visible(&clipped(&format!("{error:#}"), 200)));
        facts
    }

    async fn get_target(&self, collection: &str, id: &str) -> anyhow::Result<Value> {
        match self.get_one(collection, id).await {
            Err(error) if Refused::is_not_found(&error) => Err(error.context(NoSuchTarget)),
            found => found,
        }
    }

    async fn about_capture(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let disputes = async {
            let query = [("disputed_transaction_id", id), ("page_size", "50")];
            let found = self.get(DISPUTES, &query).await?;
            try_join_all(items(&found["items"]).map(|listed| self.dispute(listed))).await
        };
        let (payment, disputes) = tokio::join!(self.about_payment(id, facts), disputes);
        let disputes = disputes.map(|disputes| {
            facts.disputed = Some(disputes.iter().any(|dispute| dispute.is_open));
            facts.disputes = disputes;
        });
        payment.and(disputes)
    }

    /// A capture does not say what has been refunded or by whom it was paid. Its order does.
    async fn about_payment(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let read_capture = async {
            let capture = self.get_target(CAPTURES, id).await?;
            facts.captured = Some(money(&capture["amount"])?);
            facts.captured_at = time(&capture["create_time"]).ok();
            facts.merchant = self::id(&capture["payee"]["merchant_id"]).ok();
            facts.status = Some(payment_status(&capture["status"])?);
            anyhow::Ok(capture)
        };
        let read_known_order = async {
            let Origin::Order(order) = self.known_origin(id).await? else { return None };
            Some((self.get_one(ORDERS, &order).await, order))
        };
        let (capture, known) = tokio::join!(read_capture, read_known_order);
        let capture = capture?;
        let Some(order_id) = order_of(&capture) else {
            return self.about_payment_with_no_order(&capture, facts).await;
        };
        self.origins.remember(id, Origin::Order(order_id.to_owned()));
        let order = match known {
            Some((order, known_id)) if known_id == order_id => order?,
            _ => self.get_one(ORDERS, order_id).await?,
        };
        facts.customer = payer(&order).or(facts.customer.take());
        facts.sale = Some(sale_in(&order, Some(&capture)));
        facts.refunds = Some(refunds_of(&order, &capture)?);
        Ok(())
    }

    /// A renewal or an invoice's payment has no list of refunds, and the search lags by hours. So the
    /// list is whole only while the capture itself says that nothing has gone back.
    async fn about_payment_with_no_order(
        &self,
        capture: &Value,
        facts: &mut Facts,
    ) -> anyhow::Result<()> {
        let buyer = self.buyer_by_search(capture).await;
        facts.customer = buyer.id.or(facts.customer.take());
        if !buyer.names.is_empty() || facts.sale.is_none() {
            facts.sale = Some(buyer.sale);
        }
        let rows = self.indexed(&id(&capture["id"])?).await.into_iter();
        let back = rows
            .filter(|row| matches!(row.kind, TransactionKind::Refund | TransactionKind::Reversal));
        let refunds = Vec::from_iter(back.map(|row| Refund {
            id: row.id,
            amount: row.amount,
            outcome: row.outcome,
            at: row.at,
            target: None,
        }));
        if facts.status == Some(PaymentStatus::Captured) {
            facts.refunds = Some(refunds);
            return Ok(());
        }
        facts.some_refunds = refunds;
        ensure!(
            facts.status != Some(PaymentStatus::PartlyRefunded),
            "part of it has been refunded, and PayPal lists the refunds of such a payment hours late"
        );
        Ok(())
    }

    /// The list of disputes does not say how one ended, so that takes a read of its own.
    async fn dispute(&self, listed: &Value) -> anyhow::Result<Dispute> {
        let mut dispute = dispute_in(listed)?;
        if !dispute.is_open {
            dispute.paid_back = paid_back(&self.get_one(DISPUTES, &dispute.id).await?)?;
        }
        Ok(dispute)
    }

    async fn about_dispute(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let dispute = self.get_target(DISPUTES, id).await?;
        facts.at_stake = Some(money(&dispute["dispute_amount"])?);
        let disputed = &dispute["disputed_transactions"][0];
        facts.customer = self::id(&disputed["buyer"]["payer_id"]).ok();
        facts.sale = Some(Sale {
            name: text(&disputed["buyer"]["name"]),
            email: text(&disputed["buyer"]["email"]),
            items: text(&disputed["items"][0]["item_description"]),
            ..Sale::default()
        });
        let payment = self::id(&disputed["seller_transaction_id"]);
        let payment = payment.context("the dispute names no payment")?;
        facts.payment = Some(payment.clone());
        let read = self.about_capture(&payment, facts).await;
        // A new dispute reaches the list minutes late, and its own record says more.
        let own = dispute_in(&dispute)?;
        if own.is_open {
            facts.disputed = Some(true);
            facts.disputes.retain(|listed| listed.id != own.id);
            facts.disputes.insert(0, own);
        } else if facts.disputes.iter().all(|listed| listed.id != own.id) {
            facts.disputes.push(Dispute { paid_back: paid_back(&dispute)?, ..own });
        }
        read
    }

    async fn about_order(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let order = self.get_target(ORDERS, id).await?;
        facts.customer = payer(&order);
        facts.sale = Some(sale_in(&order, None));
        facts.expires_at = time(&order["create_time"]).ok().map(|made| ORDER_LIFE.after(made));
        let amounts = items(&order["purchase_units"])
            .map(|unit| money(&unit["amount"]))
            .collect::<Result<Vec<_>, _>>()?;
        let total = amounts.into_iter().map(Some).reduce(|sum, amount| sum?.checked_add(amount?));
        facts.at_stake = Some(total.flatten().context("the order has no single total")?);
        Ok(())
    }
}

fn payment_status(status: &Value) -> anyhow::Result<PaymentStatus> {
    match status.as_str() {
        Some("COMPLETED") => Ok(PaymentStatus::Captured),
        Some("PARTIALLY_REFUNDED") => Ok(PaymentStatus::PartlyRefunded),
        Some("REFUNDED") => Ok(PaymentStatus::Refunded),
        Some("PENDING") => Ok(PaymentStatus::Pending),
        Some("DECLINED" | "FAILED") => Ok(PaymentStatus::Declined),
        _ => bail!("PayPal gave the capture a status that is not known"),
    }
}

fn dispute_in(record: &Value) -> anyhow::Result<Dispute> {
    let words = |code: &Value| Some(text(code)?.to_lowercase().replace('_', " "));
    Ok(Dispute {
        id: id(&record["dispute_id"])?,
        is_open: record["status"] != "RESOLVED",
        paid_back: None,
        changed_at: time(&record["update_time"]).ok(),
        reason: words(&record["reason"]),
        stage: words(&record["dispute_life_cycle_stage"]),
        respond_by: time(&record["seller_response_due_date"]).ok(),
    })
}

/// What the buyer got from a dispute that has ended, whether the shop or PayPal paid it.
fn paid_back(dispute: &Value) -> anyhow::Result<Option<Money>> {
    let outcome = &dispute["dispute_outcome"];
    let amount = match outcome["outcome_code"].as_str() {
        _ if outcome["amount_refunded"].is_object() => &outcome["amount_refunded"],
        Some("RESOLVED_BUYER_FAVOUR" | "RESOLVED_WITH_PAYOUT" | "ACCEPTED") => {
            &dispute["dispute_amount"]
        }
        Some("RESOLVED_SELLER_FAVOUR" | "CANCELED_BY_BUYER" | "DENIED" | "NONE") => {
            return Ok(None);
        }
        _ => bail!("PayPal does not say how a dispute over it ended"),
    };
    Ok(Some(money(amount)?).filter(|amount| amount.minor() > 0))
}

/// An order can have several captures. A refund's `up` link says which is its own.
fn refunds_of(order: &Value, capture: &Value) -> anyhow::Result<Vec<Refund>> {
    let unit = items(&order["purchase_units"]).find(|unit| has_capture(unit, capture));
    let payments = &unit.context("the order does not list the capture")?["payments"];
    let mut refunds = Vec::new();
    for refund in items(&payments["refunds"]) {
        let up = items(&refund["links"]).find(|link| link["rel"] == "up");
        let owner = up.and_then(|link| link["href"].as_str()?.rsplit('/').next());
        ensure!(
            owner.is_some() || items(&payments["captures"]).count() == 1,
            "the order does not say which capture a refund is of"
        );
        if owner.is_none() || owner == capture["id"].as_str() {
            let amount = money(&refund["amount"])?;
            let outcome = outcome(&refund["status"])?;
            let at = time(&refund["create_time"])?;
            refunds.push(Refund { id: id(&refund["id"])?, amount, outcome, at, target: None });
        }
    }
    Ok(refunds)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn another_captures_refund_is_not_counted() {
        let refund = |id: &str, capture: &str| {
            json!({
                "id": id, "status": "COMPLETED", "create_time": "2026-03-01T10:00:00Z",
                "amount": {"currency_code": "USD", "value": "1.00"},
                "links": [{"rel": "up", "href": format!("https://paypal.example/v2/payments/captures/{capture}")}],
            })
        };
        let payments = json!({
            "captures": [{"id": "A"}, {"id": "B"}], "refunds": [refund("1", "A"), refund("2", "B")],
        });
        let found =
            refunds_of(&json!({"purchase_units": [{"payments": payments}]}), &json!({"id": "B"}))
                .unwrap();
        assert_eq!(found.iter().map(|it| &it.id).collect::<Vec<_>>(), ["2"]);
    }
}
