//! Simulates PayPal's captures and their refunds.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request,
    wire::{self, amount, amount_json, error, find, require, text},
};
use crate::domain::{Money, Period};

const REFUND_TIME_LIMIT: Period = Period::hours(180 * 24);
const TEXT_LIMITS: [(&str, usize); 3] =
    [("invoice_id", 127), ("custom_id", 127), ("note_to_payer", 255)];

/// As at PayPal, this shows a status but not how much has been refunded.
pub fn show_capture(records: &Records, id: &str) -> Handled {
    let mut capture = with_status(records, find(records, "captures", id)?)?;
    if let Some(order) = capture.get("parent").cloned() {
        let mut related = json!({"order_id": order});
        if records.get("orders", text(&order))?.is_some_and(|order| order["intent"] == "AUTHORIZE")
        {
            related["authorization_id"] = authorization_of(&capture).into();
        }
        capture["supplementary_data"] = json!({"related_ids": related});
    }
    // A test can choose another merchant, or set 0 to hide the merchant's id.
    if let merchant @ 1.. = wire::setting(records, "merchant")?.unwrap_or(1) {
        capture["payee"] = json!({"merchant_id": format!("MERCHANT{merchant:05}")});
    }
    Ok(Reply::new(200, capture))
}

pub fn authorization_of(capture: &Value) -> String {
    blake3::hash(text(&capture["id"]).as_bytes()).to_hex()[..17].to_uppercase()
}

pub fn with_status(records: &Records, mut capture: Value) -> Result<Value, Reply> {
    let left = unrefunded(records, &capture)?;
    if left != amount(&capture["amount"])? {
        capture["status"] =
            if left.minor() == 0 { "REFUNDED" } else { "PARTIALLY_REFUNDED" }.into();
    }
    Ok(capture)
}

pub fn create(records: &Records, request: &Request, capture_id: &str) -> Handled {
    let (capture, body) = (find(records, "captures", capture_id)?, &request.body);
    for (field, limit) in TEXT_LIMITS {
        if body[field].as_str().is_some_and(|text| text.is_empty() || text.chars().count() > limit)
        {
            let why = format!("{field} must have 1 to {limit} characters.");
            return Err(error(400, "INVALID_STRING_LENGTH", &why));
        }
    }
    let asked = body.get("amount").map(amount).transpose()?;
    let left = unrefunded(records, &capture)?;
    check_capture(records, &capture, request.now)?;
    require(left.minor() > 0, "CAPTURE_FULLY_REFUNDED", "All of this capture has been refunded.")?;
    let asked = asked.unwrap_or(left);
    let currencies_match = asked.currency() == left.currency();
    let why = "The capture is in another currency.";
    require(currencies_match, "REFUND_CAPTURE_CURRENCY_MISMATCH", why)?;
    let fits = asked.is_within(left);
    require(fits, "REFUND_AMOUNT_EXCEEDED", "That is more than is left of the capture.")?;
    if let Some(invoice) = body.get("invoice_id") {
        let is_new = records.all("refunds")?.iter().all(|refund| refund["invoice_id"] != *invoice);
        require(is_new, "DUPLICATE_INVOICE_ID", "An earlier refund has this invoice_id.")?;
    }

    let mut refund = new_refund(capture_id, asked, request);
    for (field, _) in TEXT_LIMITS.iter().filter(|(field, _)| body[field].is_string()) {
        refund[field] = body[field].clone();
    }
    wire::save(records, "refunds", &refund)?;
    if request.header("prefer") == Some("return=representation") {
        return Ok(Reply::new(201, refund));
    }
    let minimal = json!({"id": refund["id"], "status": refund["status"], "links": refund["links"]});
    Ok(Reply::new(201, minimal))
}

pub fn new_refund(capture_id: &str, amount: Money, request: &Request) -> Value {
    let id = wire::new_id();
    let mut capture_link = wire::link(request, &format!("/v2/payments/captures/{capture_id}"));
    capture_link["rel"] = "up".into();
    let mut refund = json!({
        "id": id,
        "parent": capture_id,
        "status": "COMPLETED",
        "amount": amount_json(amount),
        "create_time": wire::time(request.now),
        "links": [wire::link(request, &format!("/v2/payments/refunds/{id}")), capture_link],
    });
    if request.leave_pending {
        refund["status"] = "PENDING".into();
        refund["status_details"] = json!({"reason": "ECHECK"});
    }
    refund
}

pub fn unrefunded(records: &Records, capture: &Value) -> Result<Money, Reply> {
    let mut left = amount(&capture["amount"])?;
    for refund in records.children("refunds", text(&capture["id"]))? {
        if matches!(text(&refund["status"]), "COMPLETED" | "PENDING") {
            let refunded = amount(&refund["amount"])?;
            left = left.checked_sub(refunded).unwrap_or(Money::zero(left.currency()));
        }
    }
    Ok(left)
}

fn check_capture(records: &Records, capture: &Value, now: Timestamp) -> Result<(), Reply> {
    require(capture["status"] != "PENDING", "PENDING_CAPTURE", "The capture has not completed.")?;
    let has_failed = matches!(text(&capture["status"]), "DECLINED" | "FAILED");
    require(!has_failed, "REFUND_NOT_ALLOWED", "The capture did not succeed.")?;
    let captured: Timestamp = text(&capture["create_time"]).parse().map_err(Reply::internal)?;
    let is_in_time = now <= REFUND_TIME_LIMIT.after(captured);
    require(is_in_time, "REFUND_TIME_LIMIT_EXCEEDED", "The capture is too old to refund.")?;
    let disputes = records.children("disputes", text(&capture["id"]))?;
    let is_claimed =
        |it: &Value| it["status"] != "RESOLVED" && it["dispute_life_cycle_stage"] != "INQUIRY";
    let has_claim = disputes.iter().any(is_claimed);
    require(!has_claim, "TRANSACTION_DISPUTED", "The capture has an open claim.")
}
