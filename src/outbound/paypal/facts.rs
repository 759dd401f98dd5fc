//! Reads from PayPal what a decision needs to know about a capture, a dispute or an order.

use anyhow::{Context, bail, ensure};
use futures_util::future::try_join_all;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Api,
    api::Refused,
    records::{CAPTURES, DISPUTES, ORDERS, id, items, money, outcome, time},
};
use crate::domain::{
    Facts, Lookup, Money, Period, Refund,
    call::facts::{Dispute, PaymentStatus, Sale},
    clipped, sha256, visible,
};

/// An order can be captured for this long after its buyer was sent to PayPal.
const ORDER_LIFE: Period = Period::hours(3);
const MAX_TEXT_CHARS: usize = 140;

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

    /// A capture does not say what has been refunded or by whom it was paid. Its order does.
    async fn about_capture(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let payment = async {
            let capture = self.get_target(CAPTURES, id).await?;
            facts.captured = Some(money(&capture["amount"])?);
            facts.captured_at = time(&capture["create_time"]).ok();
            facts.merchant = self::id(&capture["payee"]["merchant_id"]).ok();
            facts.status = Some(payment_status(&capture["status"])?);
            let order_id = capture["supplementary_data"]["related_ids"]["order_id"].as_str();
            let order_id = order_id.context("the capture belongs to no order")?;
            let order = self.get_one(ORDERS, order_id).await?;
            facts.customer = payer(&order).or(facts.customer.take());
            facts.sale = Some(sale_in(&order));
            facts.refunds = Some(refunds_of(&order, &capture)?);
            anyhow::Ok(())
        };
        let disputes = async {
            let query = [("disputed_transaction_id", id), ("page_size", "50")];
            let found = self.get(DISPUTES, &query).await?;
            facts.disputed = Some(items(&found["items"]).any(is_open));
            facts.disputes =
                try_join_all(items(&found["items"]).map(|it| self.dispute(it))).await?;
            anyhow::Ok(())
        };
        let (payment, disputes) = tokio::join!(payment, disputes);
        payment.and(disputes)
    }

    /// The list of disputes does not say how one ended, so that takes a read of its own.
    async fn dispute(&self, listed: &Value) -> anyhow::Result<Dispute> {
        let id = id(&listed["dispute_id"])?;
        let is_open = is_open(listed);
        let paid_back =
            if is_open { None } else { paid_back(&self.get_one(DISPUTES, &id).await?)? };
        Ok(Dispute { id, is_open, paid_back, changed_at: time(&listed["update_time"]).ok() })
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
        self.about_capture(&payment, facts).await
    }

    async fn about_order(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let order = self.get_target(ORDERS, id).await?;
        (facts.customer, facts.sale) = (payer(&order), Some(sale_in(&order)));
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

fn is_open(dispute: &Value) -> bool {
    dispute["status"] != "RESOLVED"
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
    let has_capture =
        |payments: &&Value| items(&payments["captures"]).any(|it| it["id"] == capture["id"]);
    let payments = items(&order["purchase_units"]).map(|unit| &unit["payments"]).find(has_capture);
    let payments = payments.context("the order does not list the capture")?;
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

fn sale_in(order: &Value) -> Sale {
    let (source, unit) = (&order["payment_source"], &order["purchase_units"][0]);
    let people = [&order["payer"], &source["paypal"], &source["venmo"], &source["card"]];
    let joined = |parts: Vec<String>, between| {
        Some(clipped(&parts.join(between), MAX_TEXT_CHARS)).filter(|it| !it.is_empty())
    };
    let name_of = |it: &Value| {
        joined(
            [&it["name"], &it["name"]["given_name"], &it["name"]["surname"]]
                .into_iter()
                .filter_map(text)
                .collect(),
            " ",
        )
    };
    let item = |it: &Value| match text(&it["quantity"]).filter(|count| count != "1") {
        Some(count) => Some(format!("{count} × {}", text(&it["name"])?)),
        None => text(&it["name"]),
    };
    let bought =
        items(&order["purchase_units"]).flat_map(|unit| items(&unit["items"])).filter_map(item);
    Sale {
        name: people.into_iter().find_map(name_of).or(text(&unit["shipping"]["name"]["full_name"])),
        email: people.into_iter().find_map(|it| text(&it["email_address"])),
        items: joined(bought.collect(), ", ").or(text(&unit["description"])),
        order: text(&order["id"]),
        invoice: text(&unit["invoice_id"]),
    }
}

fn text(value: &Value) -> Option<String> {
    value
        .as_str()
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .map(|it| visible(&clipped(it, MAX_TEXT_CHARS)))
}

/// Returns the payer's id. Their email address is never used, since this outlives `prune`.
/// A guest's card has no id, so it is known by a digest of what PayPal shows of it.
pub fn payer(order: &Value) -> Option<String> {
    let source = &order["payment_source"];
    let cards = [&source["card"], &source["apple_pay"]["card"], &source["google_pay"]["card"]];
    let card = cards.into_iter().find(|it| it.is_object()).unwrap_or(&Value::Null);
    let ids = [
        &order["payer"]["payer_id"],
        &source["paypal"]["account_id"],
        &source["venmo"]["account_id"],
        &card["attributes"]["vault"]["customer"]["id"],
    ];
    ids.into_iter().find_map(|it| id(it).ok()).or_else(|| {
        let shown =
            format!("{} {} {}", card["brand"], card["last_digits"].as_str()?, card["expiry"]);
        Some(format!("card:{}", &sha256(shown.as_bytes())[7..23]))
    })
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
