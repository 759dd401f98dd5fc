//! What Lithic sends us: requests to authorize a charge, and snapshots of transactions.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Cards,
    api::{snapshot, token},
};
use crate::{
    gate::Callback,
    money::{Currency, Money},
    signing::SigningKey,
    spending::{Authorization, Response},
    text::{clipped, visible},
};

/// Lithic declines by itself after six seconds, and asks for an answer in three.
const ANSWER_WITHIN: Duration = Duration::from_millis(2500);

impl Cards {
    pub(super) async fn answer(&self, callback: &Callback<'_>) -> (u16, Value) {
        let is_signed = |key: &Option<SigningKey>| {
            let header = |name: &str| {
                callback.headers.iter().find(|(it, _)| *it == name).map(|(_, value)| *value)
            };
            key.as_ref().is_some_and(|key| key.verifies(header, callback.body, Timestamp::now()))
        };
        let body = || serde_json::from_slice::<Value>(callback.body).unwrap_or_default();
        match callback.route {
            "authorize" if is_signed(&self.asa_key) => (200, self.authorize(&body()).await),
            "events" if is_signed(&self.webhook_key) => (self.take_event(&body()).await, json!({})),
            "authorize" | "events" => {
                (401, json!({"message": "the signature is missing, stale or wrong"}))
            }
            _ => (404, json!({})),
        }
    }

    /// Any doubt declines.
    async fn authorize(&self, request: &Value) -> Value {
        let response = async {
            let (card, id, asked) =
                (request["card"]["token"].as_str()?, token(&request["token"])?, purchase(request)?);
            timeout(ANSWER_WITHIN, self.ledger.authorize(&self.realm, card, id, asked))
                .await
                .ok()?
                .ok()
        };
        let result = match response.await {
            Some(Response::Approved) => "APPROVED",
            Some(Response::WrongMerchant) => "UNAUTHORIZED_MERCHANT",
            Some(Response::OverCap) => "VELOCITY_EXCEEDED",
            Some(Response::NotLive | Response::Halted) | None => "CARD_PAUSED",
        };
        json!({"result": result})
    }

    /// Anything but a 2xx makes Lithic send it again.
    async fn take_event(&self, event: &Value) -> u16 {
        if event["event_type"] != "card_transaction.updated" {
            return 200;
        }
        let Some((card, charge)) = snapshot(event) else { return 400 };
        self.ledger.book_charge(&self.realm, card, charge).await.map_or(503, |_| 200)
    }
}

/// The largest of the amounts given, since a hold can exceed the price and their signs are not documented.
fn purchase(request: &Value) -> Option<Authorization> {
    matches!(request["status"].as_str()?, "AUTHORIZATION" | "FINANCIAL_AUTHORIZATION")
        .then_some(())?;
    let (cardholder, hold) = (&request["amounts"]["cardholder"], &request["amounts"]["hold"]);
    (hold.is_null() || hold["currency"] == cardholder["currency"]).then_some(())?;
    let mut minor = cardholder["amount"].as_i64()?.checked_abs()?;
    for other in
        [&hold["amount"], &request["authorization_amount"]].into_iter().filter(|it| !it.is_null())
    {
        minor = minor.max(other.as_i64()?.checked_abs()?);
    }
    let amount = Money::from_minor(minor, Currency::from_code(cardholder["currency"].as_str()?)?)?;
    Some(Authorization {
        amount,
        merchant: visible(&clipped(request["merchant"]["descriptor"].as_str()?, 100)),
    })
}
