//! Simulates PayPal's products, plans and subscriptions.

use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request, refunds,
    wire::{self, find, not_found, require, text},
};

pub fn route(records: &Records, request: &Request, path: &[&str]) -> Handled {
    let [kind @ ("products" | "plans" | "subscriptions"), rest @ ..] = path else {
        return Err(not_found());
    };
    let changed =
        |record| wire::save(records, kind, &record).map(|()| Reply::new(204, Value::Null));
    match (request.method.as_str(), rest) {
        ("POST", []) => create(records, request, kind),
        ("GET", []) => {
            let mut all = records.all(kind)?;
            all.retain(|it| {
                request.query.get("product_id").is_none_or(|wanted| it["product_id"] == **wanted)
            });
            Ok(wire::page(request, kind, all, 10))
        }
        ("GET", [id]) => Ok(Reply::new(200, find(records, kind, id)?)),
        ("GET", [id, "transactions"]) if *kind == "subscriptions" => renewals(records, request, id),
        ("PATCH", [id]) => {
            let mut record = find(records, kind, id)?;
            for operation in request.body.as_array().into_iter().flatten() {
                set(&mut record, text(&operation["path"]), operation["value"].clone());
            }
            changed(record)
        }
        ("POST", [id, "cancel"]) if *kind == "subscriptions" => {
            let mut record = find(records, kind, id)?;
            let is_active = record["status"] == "ACTIVE";
            require(is_active, "SUBSCRIPTION_STATUS_INVALID", "The subscription is not active.")?;
            record["status"] = "CANCELLED".into();
            changed(record)
        }
        _ => Err(not_found()),
    }
}

fn renewals(records: &Records, request: &Request, subscription: &str) -> Handled {
    find(records, "subscriptions", subscription)?;
    let (start, end) = (wire::date(request, "start_time")?, wire::date(request, "end_time")?);
    let mut transactions = Vec::new();
    for buyer in records.children("buyers", subscription)? {
        let capture =
            refunds::with_status(records, find(records, "captures", text(&buyer["id"]))?)?;
        if text(&capture["create_time"]).parse().is_ok_and(|at| (start..=end).contains(&at)) {
            transactions.push(json!({
                "id": capture["id"],
                "status": capture["status"],
                "time": capture["create_time"],
                "payer_email": buyer["payer"]["email_address"],
                "amount_with_breakdown": {"gross_amount": capture["amount"]},
            }));
        }
    }
    Ok(Reply::new(200, json!({"transactions": transactions})))
}

fn create(records: &Records, request: &Request, kind: &str) -> Handled {
    let (prefix, status, belongs_to) = match kind {
        "products" => ("PROD", "ACTIVE", None),
        "plans" => ("P", "ACTIVE", Some(("products", "product_id"))),
        _ => ("I", "APPROVAL_PENDING", Some(("plans", "plan_id"))),
    };
    if let Some((owner, field)) = belongs_to {
        find(records, owner, text(&request.body[field]))?;
    }
    let record = wire::new_record(request, &format!("{prefix}-{}", wire::new_id()), status)?;
    wire::save(records, kind, &record)?;
    Ok(Reply::new(201, record))
}

/// Sets the value at a JSON Patch path, making objects on the way.
fn set(record: &mut Value, path: &str, value: Value) {
    let place = path.split('/').skip(1).take(8).fold(record, |place, key| {
        if !place.is_object() {
            *place = json!({});
        }
        &mut place[key]
    });
    if path.starts_with('/') {
        *place = value;
    }
}
