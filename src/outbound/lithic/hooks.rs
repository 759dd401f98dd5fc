//! Answers Lithic's callbacks: requests to authorize a charge, and snapshots of transactions.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{
    Lithic,
    api::{snapshot, token},
};
use crate::config::Reloadable;
use crate::domain::{
    Authorization, Currency, Draft, Money, Response, SigningKey, clipped, visible,
};
use crate::gate::Callback;
use crate::ledger;

/// Lithic declines by itself after six seconds, and asks for an answer in three.
const ANSWER_WITHIN: Duration = Duration::from_millis(2500);
/// This leaves time to commit the decision before the answer is due.
const DECIDE_WITHIN: Duration = Duration::from_secs(2);

impl Lithic {
    pub(super) async fn answer(&self, callback: &Callback<'_>) -> (u16, Value) {
        let is_signed = |key: &Option<Reloadable<SigningKey>>| {
            let header = |name: &str| {
                callback.headers.iter().find(|(it, _)| *it == name).map(|(_, value)| *value)
            };
            key.as_ref()
                .is_some_and(|key| key.get().verifies(header, callback.body, Timestamp::now()))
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

    /// Declines the charge unless the ledger approves it in time.
    async fn authorize(&self, request: &Value) -> Value {
        let result = match timeout(ANSWER_WITHIN, self.decide(request)).await {
            Ok(Ok(Response::Approved)) => "APPROVED",
            Ok(Ok(Response::WrongMerchant)) => "UNAUTHORIZED_MERCHANT",
            Ok(Ok(Response::OverCap | Response::OverBudget)) => "VELOCITY_EXCEEDED",
            Ok(Ok(Response::NotLive | Response::Halted | Response::TooLate)) => "CARD_PAUSED",
            Ok(Err(error)) => {
                tracing::error!("a charge was declined, because {error}");
                "CARD_PAUSED"
            }
            Err(_) => {
                tracing::error!("a charge was declined, because the ledger did not answer in time");
                "CARD_PAUSED"
            }
        };
        json!({"result": result})
    }

    async fn decide(&self, request: &Value) -> ledger::Result<Response> {
        let (card, id) = (token(&request["card"]["token"]), token(&request["token"]));
        let why = match (&card, id.clone(), purchase(request)) {
            (Some(card), Some(id), Some(asked)) => {
                let deadline = Instant::now() + DECIDE_WITHIN;
                match self.cards.authorize(&self.account, card, id, asked, deadline).await? {
                    Some(response) => return Ok(response),
                    None => "the gateway did not open this card",
                }
            }
            _ => "it is not a purchase, or cannot be read",
        };
        let draft = Draft::default().with("upstream", &self.name).with("provider_id", card);
        self.cards.log_decline(draft.with("charge", id).with("note", why)).await?;
        Ok(Response::NotLive)
    }

    /// Books an event and returns an HTTP status. Anything but a 2xx makes Lithic send it again.
    async fn take_event(&self, event: &Value) -> u16 {
        if event["event_type"] != "card_transaction.updated" {
            return 200;
        }
        let Some((card, charge)) = snapshot(event) else { return 400 };
        self.cards.book_charge(&self.account, card, charge).await.map_or(503, |_| 200)
    }
}

/// Reads a request to authorize a purchase. It takes the largest absolute amount, since a hold can
/// exceed the price and Lithic does not document the signs.
fn purchase(request: &Value) -> Option<Authorization> {
    let is_purchase =
        matches!(request["status"].as_str()?, "AUTHORIZATION" | "FINANCIAL_AUTHORIZATION");
    let (cardholder, hold) = (&request["amounts"]["cardholder"], &request["amounts"]["hold"]);
    let has_one_currency = hold.is_null() || hold["currency"] == cardholder["currency"];
    if !is_purchase || !has_one_currency {
        return None;
    }
    let mut minor = cardholder["amount"].as_i64()?.checked_abs()?;
    let others = [&hold["amount"], &request["authorization_amount"]];
    for other in others.into_iter().filter(|it| !it.is_null()) {
        minor = minor.max(other.as_i64()?.checked_abs()?);
    }
    let amount = Money::from_minor(minor, Currency::from_code(cardholder["currency"].as_str()?)?)?;
    let merchant = visible(&clipped(request["merchant"]["descriptor"].as_str()?, 100));
    Some(Authorization { amount, merchant })
}
