//! Reads PayPal's own records: facts before a decision, outcomes after, and statements.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::time::timeout;

use super::Api;
use crate::domain::{
    Facts, Lookup, Money, Outcome, Problem, Reading, Refund, clipped, reconcile::Statement, visible,
};
use crate::gate::Provider;

const CAPTURES: &str = "/v2/payments/captures";
const REFUNDS: &str = "/v2/payments/refunds";
const ORDERS: &str = "/v2/checkout/orders";
const DISPUTES: &str = "/v1/customer/disputes";
const LONGEST_SEARCH: SignedDuration = SignedDuration::from_hours(31 * 24);
const SEARCH_LAG: SignedDuration = SignedDuration::from_hours(3);
const SEARCH_PAGES: u64 = 1000;
/// This event code marks a merchant's own refund, and not a reversal or a chargeback.
const MERCHANT_REFUND: &str = "T1107";

#[async_trait]
impl Provider for Api {
    async fn facts(&self, lookup: Lookup, target: &str) -> Facts {
        let mut facts = Facts::default();
        let gathering = async {
            match lookup {
                Lookup::Capture => self.about_capture(target, &mut facts).await,
                Lookup::Dispute => {
                    let dispute = self.get_one(DISPUTES, target).await?;
                    facts.at_stake = Some(money(&dispute["dispute_amount"])?);
                    Ok(())
                }
                Lookup::Order => self.about_order(target, &mut facts).await,
            }
        };
        let gathered = timeout(self.facts_timeout.0, gathering)
            .await
            .unwrap_or_else(|_| bail!("PayPal did not answer within {}", self.facts_timeout));
        facts.gap = gathered.err().map(|error| visible(&clipped(&format!("{error:#}"), 200)));
        facts
    }

    async fn ping(&self) -> Result<(), Problem> {
        Api::ping(self).await
    }

    async fn follow(&self, lookup: Option<Lookup>, provider_id: &str) -> anyhow::Result<Reading> {
        let collection = if lookup == Some(Lookup::Order) { CAPTURES } else { REFUNDS };
        let record = self.get_one(collection, provider_id).await?;
        let outcome = outcome(&record["status"])?;
        let note = (outcome == Outcome::Failed)
            .then(|| "PayPal had accepted it, but did not complete it".to_owned());
        Ok(Reading::new(outcome, note))
    }

    async fn statement(
        &self,
        since: Timestamp,
        now: Timestamp,
    ) -> anyhow::Result<Option<Statement>> {
        // Windows share their ends and PayPal can repeat a row, so rows are kept by id.
        let (mut refunds, mut start, mut refreshed) = (BTreeMap::new(), since, None);
        while start < now {
            let end = start.checked_add(LONGEST_SEARCH).unwrap_or(now).min(now);
            refreshed = self.search(start, end, &mut refunds).await?;
            start = end;
        }
        Ok(Some(Statement {
            refunds: refunds.into_values().collect(),
            complete_until: refreshed.unwrap_or(now - SEARCH_LAG),
        }))
    }
}

impl Api {
    /// A capture does not say what has been refunded or by whom it was paid. Its order does.
    async fn about_capture(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let Facts { captured, captured_at, refunds, customer, merchant, disputed, .. } = facts;
        let payment = async {
            let capture = self.get_one(CAPTURES, id).await?;
            *captured = Some(money(&capture["amount"])?);
            *captured_at = time(&capture["create_time"]).ok();
            *merchant = self::id(&capture["payee"]["merchant_id"]).ok();
            let order_id = capture["supplementary_data"]["related_ids"]["order_id"].as_str();
            let order_id = order_id.context("the capture belongs to no order")?;
            let order = self.get_one(ORDERS, order_id).await?;
            *customer = payer(&order);
            *refunds = Some(refunds_of(&order, &capture)?);
            anyhow::Ok(())
        };
        let disputes = async {
            let query = [("disputed_transaction_id", id), ("page_size", "50")];
            let found = self.get(DISPUTES, &query).await?;
            *disputed = Some(items(&found["items"]).any(|dispute| dispute["status"] != "RESOLVED"));
            anyhow::Ok(())
        };
        let (payment, disputes) = tokio::join!(payment, disputes);
        payment.and(disputes)
    }

    async fn about_order(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let order = self.get_one(ORDERS, id).await?;
        facts.customer = payer(&order);
        let amounts = items(&order["purchase_units"])
            .map(|unit| money(&unit["amount"]))
            .collect::<Result<Vec<_>, _>>()?;
        let total = amounts.into_iter().map(Some).reduce(|sum, amount| sum?.checked_add(amount?));
        facts.at_stake = Some(total.flatten().context("the order has no single total")?);
        Ok(())
    }

    /// Adds one window's refunds, and returns how far PayPal says that its records reach.
    async fn search(
        &self,
        start: Timestamp,
        end: Timestamp,
        refunds: &mut BTreeMap<String, Refund>,
    ) -> anyhow::Result<Option<Timestamp>> {
        let (start, end) = (format!("{start:.0}"), format!("{end:.0}"));
        for page in 1..=SEARCH_PAGES {
            let number = page.to_string();
            let query = [
                ("start_date", &*start),
                ("end_date", &end),
                ("transaction_type", MERCHANT_REFUND),
                ("page_size", "500"),
                ("page", &number),
            ];
            let found = self.get("/v1/reporting/transactions", &query).await?;
            for detail in items(&found["transaction_details"]) {
                let refund = reported_refund(&detail["transaction_info"])?;
                refunds.insert(refund.id.clone(), refund);
            }
            if page >= found["total_pages"].as_u64().unwrap_or(0) {
                return Ok(time(&found["last_refreshed_datetime"]).ok());
            }
        }
        bail!("PayPal has over {SEARCH_PAGES} pages of refunds in one window; use a later --since")
    }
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

fn reported_refund(info: &Value) -> anyhow::Result<Refund> {
    let outcome = match info["transaction_status"].as_str() {
        Some("P") => Outcome::Pending,
        Some("D") => Outcome::Failed,
        _ => Outcome::Confirmed,
    };
    let amount = money(&info["transaction_amount"])?;
    let at = time(&info["transaction_initiation_date"])?;
    let target = id(&info["paypal_reference_id"]).ok();
    Ok(Refund { id: id(&info["transaction_id"])?, amount, outcome, at, target })
}

/// Returns the payer's id. Their email address is never used, since the log cannot be erased.
fn payer(order: &Value) -> Option<String> {
    id(&order["payer"]["payer_id"])
        .or_else(|_| id(&order["payment_source"]["paypal"]["account_id"]))
        .ok()
}

fn outcome(status: &Value) -> anyhow::Result<Outcome> {
    match status.as_str() {
        Some("COMPLETED" | "PARTIALLY_REFUNDED" | "REFUNDED") => Ok(Outcome::Confirmed),
        Some("PENDING") => Ok(Outcome::Pending),
        Some("FAILED" | "CANCELLED" | "DECLINED") => Ok(Outcome::Failed),
        _ => bail!("PayPal gave a status that is not known"),
    }
}

/// Reports show money that left as negative, and can pad a whole currency with zeros.
fn money(amount: &Value) -> anyhow::Result<Money> {
    let value = amount["value"].as_str().unwrap_or_default().trim_start_matches('-');
    let value =
        if value.contains('.') { value.trim_end_matches('0').trim_end_matches('.') } else { value };
    let currency = amount["currency_code"].as_str().unwrap_or_default().parse();
    let money = currency.and_then(|currency| Money::from_decimal(value, currency));
    money.ok().context("PayPal gave an amount that cannot be read")
}

fn time(value: &Value) -> anyhow::Result<Timestamp> {
    let time = value.as_str().and_then(|text| text.parse().ok());
    time.context("PayPal gave a time that cannot be read")
}

fn id(value: &Value) -> anyhow::Result<String> {
    value.as_str().map(|id| visible(&clipped(id, 255))).context("PayPal gave a record with no id")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_report_row_is_read_in_paypals_own_forms() {
        let row = json!({
            "transaction_id": "R1", "transaction_initiation_date": "2026-03-01T10:00:00-0700",
            "transaction_amount": {"currency_code": "JPY", "value": "-1000.00"},
        });
        let refund = reported_refund(&row).unwrap();
        assert_eq!(format!("{} {}", refund.amount, refund.at), "1000 JPY 2026-03-01T17:00:00Z");
    }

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
