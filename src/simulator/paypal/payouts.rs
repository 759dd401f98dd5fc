//! Simulates payouts. An item to a receiver with `unclaimed` in its address stays unclaimed.

use serde_json::json;

use super::{
    Handled, Records, Reply, Request,
    wire::{self, error, find, text},
};

pub fn create(records: &Records, request: &Request) -> Handled {
    let (header, item) = (&request.body["sender_batch_header"], &request.body["items"][0]);
    let is_complete = header.is_object()
        && item["receiver"].is_string()
        && (item["recipient_wallet"] != "VENMO" || item["note"].is_string());
    if !is_complete {
        let why = "A payout needs a header, a receiver and, for Venmo, a note.";
        return Err(error(400, "MISSING_REQUIRED_PARAMETER", why));
    }
    let amount = &item["amount"];
    wire::amount(&json!({"currency_code": amount["currency"], "value": amount["value"]}))?;
    let link = |id: &str| wire::link(request, &format!("/v1/payments/payouts/{id}"));
    if let Some(original) = records.children("payouts", text(&header["sender_batch_id"]))?.first() {
        let detail = json!({
            "field": "SENDER_BATCH_ID", "location": "body", "issue": "This id has been used.",
            "link": [link(text(&original["id"]))],
        });
        let body = json!({
            "name": "USER_BUSINESS_ERROR", "message": "The batch is a duplicate",
            "debug_id": "1", "details": [detail],
        });
        return Err(Reply::new(400, body));
    }
    let id = wire::new_id();
    let status = match text(&item["receiver"]) {
        _ if request.leave_pending => "PENDING",
        receiver if receiver.contains("unclaimed") => "UNCLAIMED",
        _ => "SUCCESS",
    };
    let payout = json!({
        "id": id, "parent": header["sender_batch_id"], "header": header, "item": item,
        "status": status, "create_time": wire::time(request.now),
    });
    wire::save(records, "payouts", &payout)?;
    let batch =
        json!({"payout_batch_id": id, "batch_status": "PENDING", "sender_batch_header": header});
    Ok(Reply::new(201, json!({"batch_header": batch, "links": [link(&id)]})))
}

/// As at PayPal, the batch is a success whatever has become of its item.
pub fn show(records: &Records, id: &str) -> Handled {
    let payout = find(records, "payouts", id)?;
    let header = json!({
        "payout_batch_id": id, "batch_status": "SUCCESS", "sender_batch_header": payout["header"],
        "time_created": payout["create_time"],
    });
    let item = json!({
        "payout_item_id": format!("I{id}"), "payout_batch_id": id,
        "transaction_status": payout["status"], "payout_item": payout["item"], "transaction_id": format!("T{id}"),
    });
    Ok(Reply::new(200, json!({"batch_header": header, "items": [item]})))
}
