//! Pays an order with a test card, which needs no buyer to sign in.

use anyhow::ensure;
use jiff::{Timestamp, tz::TimeZone};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Api,
    records::{ORDERS, id},
};
use crate::domain::{Environment, Money};
use crate::outbound::rest::support_id;
use crate::system::{http, random};

const TEST_CARD: &str = "4012888888881881";

impl Api {
    /// Returns the capture's id.
    pub async fn pay_by_test_card(&self, amount: Money) -> anyhow::Result<String> {
        ensure!(self.environment != Environment::Live, "a test payment is never made live");
        let expiry = format!("{}-12", TimeZone::UTC.to_datetime(Timestamp::now()).year() + 2);
        let amount = json!({"currency_code": amount.currency().code(), "value": amount.decimal()});
        let order = json!({
            "intent": "CAPTURE",
            "purchase_units": [{"description": "Countersign self-test", "amount": amount}],
            "payment_source": {"card": {"number": TEST_CARD, "expiry": expiry, "name": "Self Test"}},
        });
        let mut order = self.post(ORDERS, &order).await?;
        if order["status"] != "COMPLETED" {
            order =
                self.post(&format!("{ORDERS}/{}/capture", id(&order["id"])?), &json!({})).await?;
        }
        let capture = &order["purchase_units"][0]["payments"]["captures"][0];
        ensure!(
            capture["status"] == "COMPLETED",
            "the test card's payment is {}",
            capture["status"]
        );
        id(&capture["id"])
    }

    async fn post(&self, path: &str, body: &Value) -> anyhow::Result<Value> {
        let request = self.request(Method::POST, path).await?.json(body);
        let request = request
            .header("PayPal-Request-Id", random::token())
            .header("Prefer", "return=representation");
        let response = request.send().await.map_err(http::failure)?;
        let (status, body) = (response.status(), http::json_body(response).await?);
        let issue = id(&body["details"][0]["issue"]).unwrap_or_default();
        ensure!(status.is_success(), "PayPal answered {status} {issue}{}", support_id(&body));
        Ok(body)
    }
}
