//! Simulates PayPal's disputes.

use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request, refunds,
    wire::{self, find, not_found, require, text},
};

pub fn route(records: &Records, request: &Request, path: &[&str]) -> Handled {
    match (request.method.as_str(), path) {
        ("GET", []) => {
            let mut disputes = records.all("disputes")?;
            disputes.retain(|it| request.admits("disputed_transaction_id", &it["parent"]));
            disputes.retain(|it| request.admits("dispute_state", &it["dispute_state"]));
            // As at PayPal, only a dispute's own record says how it ended.
            for fields in disputes.iter_mut().filter_map(Value::as_object_mut) {
                fields.remove("dispute_outcome");
            }
            Ok(wire::page(request, "items", disputes, 10))
        }
        ("GET", [id]) => Ok(Reply::new(200, find(records, "disputes", id)?)),
        ("POST", [id, "accept-claim"]) => pay_buyer(records, request, id, "T1106"),
        _ => Err(not_found()),
    }
}

/// Ends a dispute in the buyer's favour, as a chargeback with its fee. The body can name the fee.
pub fn lose(records: &Records, request: &Request, id: &str) -> Handled {
    let reply = pay_buyer(records, request, id, "T1201")?;
    let dispute = find(records, "disputes", id)?;
    let mut amount = dispute["dispute_amount"].clone();
    amount["value"] = request.body["fee"].as_str().unwrap_or("20").into();
    let fee = json!({
        "id": wire::new_id(), "parent": dispute["parent"], "status": "COMPLETED",
        "amount": wire::amount_json(wire::amount(&amount)?), "create_time": wire::time(request.now),
    });
    wire::save(records, "fees", &fee).map(|()| reply)
}

/// `event_code` is what the transaction search lists the payment under.
fn pay_buyer(records: &Records, request: &Request, id: &str, event_code: &str) -> Handled {
    let mut dispute = find(records, "disputes", id)?;
    let is_open = dispute["status"] != "RESOLVED";
    require(is_open, "ACTION_NOT_ALLOWED_IN_CURRENT_DISPUTE_STATE", "The dispute is resolved.")?;
    let capture = find(records, "captures", text(&dispute["parent"]))?;
    let claimed = wire::amount(&dispute["dispute_amount"])?;
    let left = refunds::unrefunded(records, &capture)?;
    let owed = if claimed.is_within(left) { claimed } else { left };
    if owed.minor() > 0 {
        let mut refund = refunds::new_refund(text(&capture["id"]), owed, request);
        refund["dispute_id"] = id.into();
        refund["event_code"] = event_code.into();
        wire::save(records, "refunds", &refund)?;
    }
    dispute["status"] = "RESOLVED".into();
    dispute["dispute_state"] = "RESOLVED".into();
    dispute["update_time"] = wire::time(request.now).into();
    dispute["dispute_outcome"] = json!({
        "outcome_code": "RESOLVED_BUYER_FAVOUR", "amount_refunded": wire::amount_json(owed),
    });
    records.put("disputes", id, &dispute)?;
    let link = wire::link(request, &format!("/v1/customer/disputes/{id}"));
    Ok(Reply::new(200, json!({"links": [link]})))
}
