//! Sends payouts to PayPal and Venmo accounts.

use anyhow::{Context, bail};
use async_trait::async_trait;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Api,
    api::Refused,
    records::{money, time},
    search::{PAYOUT, SEARCH_SCOPE},
};
use crate::domain::{
    Call, Delivery, Lookup, Money, Object, Outcome, Problem, Reading, Refund, Span,
    books::reconcile::Statement, quoted, sentence,
};
use crate::gate::Provider;
use crate::ledger::{Queries, Ticket};
use crate::outbound::built_in::{self, BuiltInTools};

pub const TOOLS: &str = include_str!("../../../upstreams/paypal-payouts/tools.json");
const BATCHES: &str = "/v1/payments/payouts";

pub struct Payouts {
    pub api: Api,
    pub queries: Queries,
}

#[async_trait]
impl Provider for Payouts {
    /// The agent gives a name. The address comes from the policy alone.
    fn resolve(&self, call: &Call) -> Result<Object, String> {
        let Some(name) = call.arguments["payee"].as_str() else { return Ok(Object::new()) };
        let policy = self.queries.policy();
        let payee = policy.payees.iter().find(|payee| payee.name == name).ok_or_else(|| {
            let cause = format!("{} is not a payee", quoted(name));
            let names = policy.payees.iter().map(|it| &*it.name);
            Problem::unknown_word(cause, name, names).one_line()
        })?;
        if payee.venmo.is_some() && call.arguments["currency"] != "USD" {
            return Err("a Venmo payee can be paid only in USD".to_owned());
        }
        let wallet = if payee.venmo.is_some() { "VENMO" } else { "PAYPAL" };
        let fields = [("wallet", wallet), ("recipient", payee.address())];
        Ok(fields.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect())
    }

    async fn follow(&self, _: Option<Lookup>, batch: &str) -> anyhow::Result<Reading> {
        let batch = self.api.get_one(BATCHES, batch).await?;
        let (outcome, status) = status_of(&batch)?;
        let reading = Reading::new(outcome, Some(format!("PayPal reports it as {status}")));
        Ok(Reading { amount: amount_of(&batch), ..reading })
    }

    async fn ping(&self) -> Result<(), Problem> {
        self.api.ping().await
    }

    async fn check(&self) -> anyhow::Result<Option<String>> {
        if let Some(fault) = self.api.lacks(&[("payments/payouts", "Payouts")]).await? {
            bail!(fault);
        }
        Ok(self
            .api
            .lacks(&[SEARCH_SCOPE])
            .await?
            .map(|lack| sentence(&format!("for `reconcile`, {lack}"))))
    }

    async fn renew_token(&self) -> anyhow::Result<()> {
        self.api.end_token().await
    }

    async fn statement(
        &self,
        since: Timestamp,
        until: Timestamp,
    ) -> anyhow::Result<Option<Statement>> {
        self.api.paid_out(PAYOUT, Span { since, until }).await.map(Some)
    }

    /// We know a payout by its batch, and the search knows it by its item's transaction.
    async fn add_own_records(&self, statement: &mut Statement, ids: &[&str]) -> anyhow::Result<()> {
        for id in ids {
            let batch = match self.api.get_one(BATCHES, id).await {
                Err(error) if Refused::is_not_found(&error) => continue,
                batch => batch?,
            };
            let item = &batch["items"][0];
            statement.refunds.retain(|row| item["transaction_id"] != row.id);
            let (amount, at) = (
                money(&item["payout_item"]["amount"])?,
                time(&batch["batch_header"]["time_created"])?,
            );
            statement.refunds.push(Refund {
                id: (*id).to_owned(),
                amount,
                outcome: status_of(&batch)?.0,
                at,
                target: None,
            });
        }
        Ok(())
    }
}

#[async_trait]
impl BuiltInTools for Payouts {
    async fn read(&self, _: &Call, _: &str) -> anyhow::Result<Value> {
        Ok(self.payee_names())
    }

    async fn write(&self, ticket: &Ticket) -> Delivery {
        if ticket.request().call.tool != "send_payment" {
            return built_in::answered(&self.payee_names());
        }
        let request = built_in::request("POST", BATCHES, batch(ticket));
        let (status, reply) = match built_in::send(&self.api, &self.queries, ticket, &request).await
        {
            Ok(reply) => reply,
            Err(delivery) => return delivery,
        };
        let batch = match (status, reply["batch_header"]["payout_batch_id"].as_str()) {
            (200..300, Some(batch)) => batch,
            // A duplicate means that an earlier attempt made the batch, so it is never a failure.
            _ if reply["details"][0]["field"] == "SENDER_BATCH_ID" => match original(&reply) {
                Some(batch) => batch,
                None => {
                    let cause = "PayPal has this batch already, and does not say where";
                    return Delivery::Lost(cause.to_owned());
                }
            },
            _ => return built_in::failure(status, &reply),
        };
        let record = self.api.get_one(BATCHES, batch).await.unwrap_or_default();
        let (outcome, status) =
            status_of(&record).unwrap_or((Outcome::Pending, "PENDING".to_owned()));
        // A batch that was there already may have another amount than this call.
        let amount = record["items"][0]["payout_item"]["amount"]["value"].as_str();
        built_in::answered(&json!({
            "batch_id": batch, "status": status, "outcome": outcome,
            "amount": amount, "currency": amount_of(&record).map(Money::currency),
        }))
    }
}

impl Payouts {
    fn payee_names(&self) -> Value {
        let policy = self.queries.policy();
        json!({"payees": Vec::from_iter(policy.payees.iter().map(|payee| &payee.name))})
    }
}

fn amount_of(batch: &Value) -> Option<Money> {
    money(&batch["items"][0]["payout_item"]["amount"]).ok()
}

/// Goes by the item's status, since a batch can succeed while its item is unpaid.
fn status_of(batch: &Value) -> anyhow::Result<(Outcome, String)> {
    let whole = batch["batch_header"]["batch_status"].as_str();
    let whole = whole.context("PayPal gave a batch with no status")?;
    let status = batch["items"][0]["transaction_status"].as_str();
    let outcome = match (status, whole) {
        (Some("SUCCESS"), _) => Outcome::Confirmed,
        (Some("FAILED" | "DENIED" | "RETURNED" | "REFUNDED"), _)
        | (None, "DENIED" | "CANCELED") => Outcome::Failed,
        // What BLOCKED and REVERSED do to the money is not documented, so they stay pending.
        _ => Outcome::Pending,
    };
    Ok((outcome, status.unwrap_or(whole).to_owned()))
}

fn batch(ticket: &Ticket) -> Value {
    let (intent, call) = (ticket.intent(), &ticket.request().call);
    let recipient = call.resolved.get("recipient").and_then(Value::as_str).unwrap_or_default();
    let wallet = call.resolved.get("wallet");
    let is_number = recipient.chars().all(|c| c.is_ascii_digit() || "+-() ".contains(c));
    let (kind, receiver) = match wallet.and_then(Value::as_str) {
        Some("VENMO") if is_number => ("PHONE", recipient),
        Some("VENMO") => ("USER_HANDLE", recipient.trim_start_matches('@')),
        _ if recipient.contains('@') => ("EMAIL", recipient),
        _ => ("PAYPAL_ID", recipient),
    };
    let item = json!({
        "recipient_type": kind,
        "recipient_wallet": wallet,
        "receiver": receiver,
        "amount": {"currency": call.arguments["currency"], "value": call.arguments["amount"]},
        "sender_item_id": intent,
        // Venmo demands a note. None of the agent's words go to the recipient.
        "note": format!("Payment {intent}"),
    });
    json!({"sender_batch_header": {"sender_batch_id": ticket.provider_key()}, "items": [item]})
}

/// Finds the first batch's id in a duplicate error. The link is not followed, as its host differs.
fn original(reply: &Value) -> Option<&str> {
    reply["details"][0]["link"][0]["href"].as_str()?.rsplit('/').next()
}
