//! Disputes.

use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request, refunds,
    wire::{self, find, not_found, text, unless},
};

pub fn route(records: &Records, request: &Request, path: &[&str]) -> Handled {
    match (request.method.as_str(), path) {
        ("GET", []) => {
            let mut disputes = records.all("disputes")?;
            for (parameter, field) in
                [("disputed_transaction_id", "parent"), ("dispute_state", "dispute_state")]
            {
                if let Some(wanted) = request.query.get(parameter).filter(|it| !it.is_empty()) {
                    disputes.retain(|dispute| dispute[field] == **wanted);
                }
            }
            Ok(wire::page(request, "items", disputes, 10))
        }
        ("GET", [id]) => Ok(Reply::new(200, find(records, "disputes", id)?)),
        ("POST", [id, "accept-claim"]) => accept_claim(records, request, id),
        _ => Err(not_found()),
    }
}

/// Accepting a claim refunds the buyer.
fn accept_claim(records: &Records, request: &Request, id: &str) -> Handled {
    let mut dispute = find(records, "disputes", id)?;
    unless(
        dispute["status"] != "RESOLVED",
        "ACTION_NOT_ALLOWED_IN_CURRENT_DISPUTE_STATE",
        "The dispute is resolved.",
    )?;
    let capture = find(records, "captures", text(&dispute["parent"]))?;
    let (claimed, left) =
        (wire::amount(&dispute["dispute_amount"])?, refunds::unrefunded(records, &capture)?);
    let owed = if claimed.is_within(left) { claimed } else { left };
    if owed.minor() > 0 {
        let mut refund = refunds::new_refund(text(&capture["id"]), owed, request);
        refund["dispute_id"] = id.into();
        wire::save(records, "refunds", &refund)?;
    }
    for field in ["status", "dispute_state"] {
        dispute[field] = Value::from("RESOLVED");
    }
    dispute["dispute_outcome"] = json!({
        "outcome_code": "RESOLVED_BUYER_FAVOUR", "amount_refunded": wire::amount_json(owed),
    });
    records.put("disputes", id, &dispute)?;
    Ok(Reply::new(
        200,
        json!({"links": [wire::link(request, &format!("/v1/customer/disputes/{id}"))]}),
    ))
}
