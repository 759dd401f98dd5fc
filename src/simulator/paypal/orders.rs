//! Simulates PayPal's orders and their shipment trackers.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request, refunds,
    wire::{self, find, not_found, public, require, text},
};

pub fn route(records: &Records, request: &Request, path: &[&str]) -> Handled {
    match (request.method.as_str(), path) {
        ("POST", []) => {
            // There is no buyer here, so a new order is approved at once.
            let id = wire::new_id();
            let order = wire::new_record(request, &id, "APPROVED")?;
            wire::amount(&order["purchase_units"][0]["amount"])?;
            wire::save(records, "orders", &order)?;
            let link = wire::link(request, &format!("/v2/checkout/orders/{id}"));
            Ok(Reply::new(201, json!({"id": id, "status": order["status"], "links": [link]})))
        }
        ("GET", [id]) => Ok(Reply::new(200, with_payments(records, find(records, "orders", id)?)?)),
        ("POST", [id, "capture"]) => {
            let mut order = find(records, "orders", id)?;
            let is_open = order["status"] != "COMPLETED";
            require(is_open, "ORDER_ALREADY_CAPTURED", "This order has been captured.")?;
            // The sample shop's open order must stay usable, so only a test makes orders expire.
            let life =
                wire::setting(records, "order_seconds")?.map(jiff::SignedDuration::from_secs);
            let is_in_time = life
                .is_none_or(|life| *wire::time(request.now - life) <= *text(&order["create_time"]));
            require(is_in_time, "ORDER_EXPIRED", "The order has expired.")?;
            let status = if request.leave_pending { "PENDING" } else { "COMPLETED" };
            capture(records, &mut order, &wire::new_id(), status, request.now)?;
            if request.header("prefer") != Some("return=representation") {
                let link = wire::link(request, &format!("/v2/checkout/orders/{id}"));
                return Ok(Reply::new(
                    201,
                    json!({"id": id, "status": order["status"], "links": [link]}),
                ));
            }
            Ok(Reply::new(201, with_payments(records, order)?))
        }
        _ => Err(not_found()),
    }
}

/// Captures each unit. The first capture gets `id`. A unit whose `custom_id` is `DECLINED` or
/// `PENDING` gets that status.
pub fn capture(
    records: &Records,
    order: &mut Value,
    id: &str,
    status: &str,
    at: Timestamp,
) -> Result<(), Reply> {
    let ids = std::iter::once(id.to_owned()).chain(std::iter::repeat_with(wire::new_id));
    for (unit, id) in order["purchase_units"].as_array().into_iter().flatten().zip(ids) {
        let staged = unit["custom_id"].as_str().filter(|it| ["DECLINED", "PENDING"].contains(it));
        let capture = json!({
            "id": id,
            "parent": order["id"],
            "status": staged.unwrap_or(status),
            "amount": wire::amount_json(wire::amount(&unit["amount"])?),
            "final_capture": true,
            "create_time": wire::time(at),
        });
        wire::save(records, "captures", &capture)?;
    }
    order["status"] = "COMPLETED".into();
    wire::save(records, "orders", order)
}

fn with_payments(records: &Records, mut order: Value) -> Result<Value, Reply> {
    let captures = records.children("captures", text(&order["id"]))?;
    // How soon PayPal lists a new refund is not documented, so a test can make it late.
    let lag = wire::setting(records, "listing_lag_seconds")?.unwrap_or(0);
    let listed_up_to = wire::time(Timestamp::now() - jiff::SignedDuration::from_secs(lag));
    let was_authorized = order["intent"] == "AUTHORIZE";
    let units = order["purchase_units"].as_array_mut().into_iter().flatten();
    for (unit, capture) in units.zip(captures) {
        let refunds = records.children("refunds", text(&capture["id"]))?.into_iter();
        let refunds: Vec<Value> =
            refunds.filter(|it| *text(&it["create_time"]) <= *listed_up_to).map(public).collect();
        let authorization = json!({"id": refunds::authorization_of(&capture), "status": "CAPTURED", "amount": capture["amount"]});
        unit["payments"] = json!({"captures": [public(refunds::with_status(records, capture)?)]});
        if was_authorized {
            unit["payments"]["authorizations"] = json!([authorization]);
        }
        if !refunds.is_empty() {
            unit["payments"]["refunds"] = refunds.into();
        }
    }
    Ok(order)
}

pub fn route_trackers(records: &Records, request: &Request, path: &[&str]) -> Handled {
    match (request.method.as_str(), path) {
        ("POST", ["trackers-batch"]) => {
            let mut tracker = request.body["trackers"][0].clone();
            let capture = tracker["transaction_id"].clone();
            let number = tracker["tracking_number"].clone();
            find(records, "captures", text(&capture))?;
            tracker["parent"] = capture.clone();
            records.put("trackers", &format!("{}-{}", text(&capture), text(&number)), &tracker)?;
            let made = [json!({"transaction_id": capture, "tracking_number": number})];
            Ok(Reply::new(200, json!({"tracker_identifiers": made, "errors": []})))
        }
        ("GET", ["trackers"]) => {
            let capture = request.query.get("transaction_id").map_or("", String::as_str);
            Ok(wire::page(request, "trackers", records.children("trackers", capture)?, 20))
        }
        ("PUT", ["trackers", id]) => {
            let mut tracker = find(records, "trackers", id)?;
            for (field, value) in request.body.as_object().into_iter().flatten() {
                tracker[field] = value.clone();
            }
            records.put("trackers", id, &tracker)?;
            Ok(Reply::new(204, Value::Null))
        }
        _ => Err(not_found()),
    }
}
