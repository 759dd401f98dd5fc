//! Reads Stripe's records into the gateway's own terms.

use anyhow::Context;
use jiff::Timestamp;
use serde_json::Value;

use super::Api;
use crate::domain::{
    Currency, Money, Outcome, Refund,
    call::facts::{Dispute, Sale},
    sha256,
};
use crate::outbound::rest::{items, text};

/// A field that names another record holds either its id or, when it is expanded, all of it.
pub fn id(record: &Value) -> Option<String> {
    text(record).or_else(|| text(&record["id"]))
}

pub fn own_id(record: &Value) -> anyhow::Result<String> {
    id(record).context("Stripe gave a record with no id")
}

pub fn time(seconds: &Value) -> anyhow::Result<Timestamp> {
    let time = seconds.as_i64().and_then(|seconds| Timestamp::from_second(seconds).ok());
    time.context("Stripe gave a time that cannot be read")
}

pub fn currency(record: &Value) -> anyhow::Result<Currency> {
    let currency = record["currency"].as_str().and_then(|code| code.parse().ok());
    currency.context("Stripe gave a currency that is not known")
}

impl Api {
    /// One of a record's amounts, without its sign.
    pub(super) fn money(&self, record: &Value, field: &str) -> anyhow::Result<Money> {
        let (units, currency) =
            (record[field].as_i64().and_then(i64::checked_abs), currency(record)?);
        let amount = units.and_then(|units| self.profile.amount_of(units, currency));
        amount.with_context(|| format!("Stripe gave an {field} that cannot be read"))
    }

    /// What was captured, which can be less than was authorized. Until then it is what was asked for.
    pub(super) fn charged(&self, charge: &Value) -> anyhow::Result<Money> {
        let is_captured = charge["amount_captured"].as_i64().is_some_and(|units| units > 0);
        self.money(charge, if is_captured { "amount_captured" } else { "amount" })
    }

    /// A status that is not known may yet pay, so it counts as pending.
    pub(super) fn refund(&self, refund: &Value) -> anyhow::Result<Refund> {
        let outcome = match refund["status"].as_str() {
            Some("succeeded") => Outcome::Confirmed,
            Some("failed" | "canceled") => Outcome::Failed,
            _ => Outcome::Pending,
        };
        Ok(Refund {
            id: own_id(refund)?,
            amount: self.money(refund, "amount")?,
            outcome,
            at: time(&refund["created"])?,
            target: id(&refund["charge"]),
        })
    }

    /// A status that is not known counts as open.
    pub(super) fn dispute(&self, dispute: &Value) -> anyhow::Result<Dispute> {
        let status = dispute["status"].as_str().unwrap_or_default();
        let due = &dispute["evidence_details"]["due_by"];
        let stage = if status.starts_with("warning_") { "inquiry" } else { "chargeback" };
        Ok(Dispute {
            id: own_id(dispute)?,
            is_open: !matches!(status, "won" | "lost" | "warning_closed" | "prevented"),
            paid_back: (status == "lost").then(|| self.money(dispute, "amount")).transpose()?,
            changed_at: None,
            reason: text(&dispute["reason"]).map(|reason| reason.replace('_', " ")),
            stage: Some(stage.to_owned()),
            respond_by: time(due).ok().filter(|_| *due != 0 && status.ends_with("needs_response")),
        })
    }
}

/// The charge's own id comes first, since every refund and dispute names that.
pub fn ids_of(charge: &Value) -> Vec<String> {
    id(charge).into_iter().chain(id(&charge["payment_intent"])).collect()
}

/// Whom a budget counts the charge against. This outlives `prune`, so an address is only a digest.
pub fn payer(charge: &Value) -> Option<String> {
    let digest = |kind: &str, text: &str| format!("{kind}:{}", &sha256(text.as_bytes())[7..23]);
    let card =
        || Some(digest("card", charge["payment_method_details"]["card"]["fingerprint"].as_str()?));
    let address = || Some(digest("email", &emails(charge).first()?.to_lowercase()));
    id(&charge["customer"]).or_else(card).or_else(address)
}

/// The buyer's id and addresses.
pub fn buyer(charge: &Value) -> Vec<String> {
    id(&charge["customer"]).into_iter().chain(emails(charge)).collect()
}

fn emails(charge: &Value) -> Vec<String> {
    let places = [
        &charge["customer"]["email"],
        &charge["billing_details"]["email"],
        &charge["receipt_email"],
    ];
    places.into_iter().filter_map(text).collect()
}

/// The numbers by which the shop and its customer know the sale.
pub fn numbers(charge: &Value) -> Vec<String> {
    let noted = ["order", "invoice"].into_iter().flat_map(|word| in_metadata(charge, word));
    noted.chain(text(&charge["receipt_number"])).collect()
}

/// Stripe has no field for an order's number, so shops put it under such names as `order_id`.
fn in_metadata<'a>(charge: &'a Value, word: &'a str) -> impl Iterator<Item = String> {
    let is_its_number = move |name: &str| {
        let name = name.to_lowercase().replace(['_', '-', ' '], "");
        name.strip_prefix(word)
            .is_some_and(|rest| ["", "id", "no", "number", "ref"].contains(&rest))
    };
    let fields = charge["metadata"].as_object().into_iter().flatten();
    fields.filter(move |(name, _)| is_its_number(name)).filter_map(|(_, value)| text(value))
}

pub fn sale(charge: &Value) -> Sale {
    Sale {
        name: text(&charge["billing_details"]["name"])
            .or_else(|| text(&charge["customer"]["name"])),
        email: emails(charge).into_iter().next(),
        items: text(&charge["description"]),
        order: in_metadata(charge, "order").next().or_else(|| id(&charge["payment_intent"])),
        invoice: in_metadata(charge, "invoice").next(),
    }
}

/// What a dispute has taken from the balance or given back, each with its fee.
pub fn movements(dispute: &Value) -> impl Iterator<Item = &Value> {
    items(&dispute["balance_transactions"])
}
