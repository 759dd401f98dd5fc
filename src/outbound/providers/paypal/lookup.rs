//! Reads PayPal's own records: facts before a decision, outcomes after, and statements.

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Api,
    api::Refused,
    records::{id, items, money, outcome, time},
    search::{REFUND, SEARCH_SCOPE},
};
use crate::domain::{
    Facts, Lookup, Outcome, Period, Problem, Reading, Refund, clipped, facts::Sale,
    reconcile::Statement, sentence, sha256, visible,
};
use crate::gate::Provider;

pub const CAPTURES: &str = "/v2/payments/captures";
pub const REFUNDS: &str = "/v2/payments/refunds";
pub const ORDERS: &str = "/v2/checkout/orders";
pub const DISPUTES: &str = "/v1/customer/disputes";
/// An order can be captured for this long after its buyer was sent to PayPal.
const ORDER_LIFE: Period = Period::hours(3);
const MAX_TEXT_CHARS: usize = 140;
const NEEDED_SCOPES: [(&str, &str); 3] = [
    ("payments/refund", "Refunds"),
    ("payments/payment/authcapture", "Accept payments"),
    ("disputes/read-seller", "Customer disputes"),
];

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
                    let (buyer, items) = (
                        &dispute["disputed_transactions"][0]["buyer"],
                        &dispute["disputed_transactions"][0]["items"],
                    );
                    facts.customer = id(&buyer["payer_id"]).ok();
                    facts.sale = Some(Sale {
                        name: text(&buyer["name"]),
                        email: text(&buyer["email"]),
                        items: text(&items[0]["item_description"]),
                        ..Sale::default()
                    });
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

    async fn owner(&self, record: crate::domain::profile::Record, id: &str) -> Vec<String> {
        timeout(self.facts_timeout.0, self.owner_of(record, id))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    async fn ping(&self) -> Result<(), Problem> {
        Api::ping(self).await
    }

    async fn follow(&self, lookup: Option<Lookup>, provider_id: &str) -> anyhow::Result<Reading> {
        let collection = if lookup == Some(Lookup::Order) { CAPTURES } else { REFUNDS };
        let record = match self.get_one(collection, provider_id).await {
            // An answer that named no capture has left us only the order's id.
            Err(error) if collection == CAPTURES && Refused::is_not_found(&error) => self
                .get_one(ORDERS, provider_id)
                .await?["purchase_units"][0]["payments"]["captures"][0]
                .clone(),
            record => record?,
        };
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
        self.search(REFUND, since, now).await.map(Some)
    }

    async fn make_test_payment(&self, amount: crate::domain::Money) -> anyhow::Result<String> {
        self.pay_by_test_card(amount).await
    }

    async fn renew_token(&self) -> anyhow::Result<()> {
        self.end_token().await
    }

    async fn check(&self) -> anyhow::Result<Option<String>> {
        if let Some(fault) = self.lacks(&NEEDED_SCOPES).await? {
            bail!(fault);
        }
        Ok(self
            .lacks(&[SEARCH_SCOPE])
            .await?
            .map(|lack| sentence(&format!("for `reconcile`, {lack}"))))
    }
}

impl Api {
    /// A capture does not say what has been refunded or by whom it was paid. Its order does.
    async fn about_capture(&self, id: &str, facts: &mut Facts) -> anyhow::Result<()> {
        let Facts { captured, captured_at, refunds, customer, merchant, disputed, sale, .. } =
            facts;
        let payment = async {
            let capture = self.get_one(CAPTURES, id).await?;
            *captured = Some(money(&capture["amount"])?);
            *captured_at = time(&capture["create_time"]).ok();
            *merchant = self::id(&capture["payee"]["merchant_id"]).ok();
            let order_id = capture["supplementary_data"]["related_ids"]["order_id"].as_str();
            let order_id = order_id.context("the capture belongs to no order")?;
            let order = self.get_one(ORDERS, order_id).await?;
            (*customer, *sale) = (payer(&order), Some(sale_in(&order)));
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
