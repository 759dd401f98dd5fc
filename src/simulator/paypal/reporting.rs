//! Simulates transaction search, with PayPal's limits: 31 days a query, and three hours behind.

use std::ops::RangeInclusive;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request, refunds,
    wire::{self, error, text},
};
use crate::domain::values::json::without_blanks;

const MAX_ROWS: i64 = 10_000;
const LAG_SECONDS: i64 = 3 * 3600;
const LONGEST_RANGE: SignedDuration = SignedDuration::from_hours(31 * 24);

pub fn transactions(records: &Records, request: &Request) -> Handled {
    let withheld = records.get("settings", "withheld_scopes")?.unwrap_or_default();
    if withheld["services/reporting/search/read"] == true {
        return Err(error(403, "PERMISSION_DENIED", "The app may not search transactions."));
    }
    let (start, end) = (wire::date(request, "start_date")?, wire::date(request, "end_date")?);
    // PayPal's own server takes its two default dates a moment apart.
    if end < start || end.duration_since(start) > LONGEST_RANGE + SignedDuration::from_secs(1) {
        let why = "The range must run forwards, over at most 31 days.";
        return Err(error(400, "INVALID_REQUEST", why));
    }
    let lag = wire::setting(records, "reporting_lag_seconds")?.unwrap_or(LAG_SECONDS);
    let refreshed = request.now - SignedDuration::from_secs(lag);

    if start > refreshed {
        let body = json!({"name": "INVALID_REQUEST", "message": "Data for the given start date is not available."});
        return Err(Reply::new(404, body));
    }
    let mut found = rows(records, start..=end.min(refreshed))?;
    found.retain(|row| {
        let fits = |parameter, field| request.admits(parameter, &row["transaction_info"][field]);
        fits("transaction_id", "transaction_id")
            && fits("transaction_status", "transaction_status")
            && fits("transaction_type", "transaction_event_code")
    });
    let most = wire::setting(records, "search_rows")?.unwrap_or(MAX_ROWS);
    if i64::try_from(found.len()).is_ok_and(|rows| rows > most) {
        return Err(Reply::new(400, json!({"name": "RESULTSET_TOO_LARGE", "maximum_items": most})));
    }
    let fields = request.query.get("fields").map_or("", String::as_str);
    for row in found.iter_mut().filter_map(Value::as_object_mut) {
        row.retain(|name, _| {
            name == "transaction_info" || fields == "all" || fields.contains(name)
        });
    }
    let is_empty = found.is_empty();
    let mut reply = wire::page(request, "transaction_details", found, 100);
    reply.body["end_date"] = wire::time(end.min(refreshed)).into();
    reply.body["last_refreshed_datetime"] = wire::time(refreshed).into();
    if let Some(body) = reply.body.as_object_mut().filter(|_| is_empty) {
        body.remove("transaction_details");
    }
    Ok(reply)
}

fn rows(records: &Records, window: RangeInclusive<Timestamp>) -> Result<Vec<Value>, Reply> {
    let is_within =
        |record: &&Value| text(&record["create_time"]).parse().is_ok_and(|at| window.contains(&at));
    let mut rows = Vec::new();
    for capture in records.all("captures")?.iter().filter(is_within) {
        rows.push(sale(records, capture)?);
    }
    let payouts = Vec::from_iter(records.all("payouts")?.iter().map(payout_record));
    let others = [
        (records.all("refunds")?, "T1107", "-"),
        (records.all("refunds_received")?, "T1107", ""),
        (records.all("fees")?, "T0106", "-"),
        (payouts, "T0001", "-"),
    ];
    for (all, usual_code, sign) in others {
        for record in all.iter().filter(is_within) {
            let code = record["event_code"].as_str().unwrap_or(usual_code);
            rows.push(json!({"transaction_info": info(record, code, sign)}));
        }
    }
    Ok(rows)
}

/// A payment's row, with its buyer and its item.
fn sale(records: &Records, capture: &Value) -> Result<Value, Reply> {
    let order = records.get("orders", text(&capture["parent"]))?.unwrap_or_default();
    let buyer = records.get("buyers", text(&capture["id"]))?.unwrap_or_default();
    let siblings = records.children("captures", text(&order["id"]))?;
    let place = siblings.iter().position(|other| other["id"] == capture["id"]);
    let unit = place.map_or(&buyer["unit"], |place| &order["purchase_units"][place]);
    let payer = if buyer["payer"].is_object() { &buyer["payer"] } else { &order["payer"] };
    let paid_for = text(&buyer["parent"]);
    let is_renewal = paid_for.starts_with("I-");
    let code = match order["payment_source"]["card"].is_object() {
        _ if is_renewal => "T0002",
        true => "T0005",
        false => "T0006",
    };
    let mut info = info(capture, code, "");
    info["invoice_id"] = unit["invoice_id"].clone();
    info["custom_field"] = unit["custom_id"].clone();
    if is_renewal {
        info["paypal_reference_id"] = paid_for.into();
        info["paypal_reference_id_type"] = "RP".into();
    } else if order.is_object() {
        info["paypal_reference_id_type"] = "ODR".into();
    }
    if refunds::unrefunded(records, capture)?.minor() == 0 {
        info["transaction_status"] = "V".into();
    }
    Ok(without_blanks(json!({
        "transaction_info": info,
        "payer_info": {"account_id": payer["payer_id"], "email_address": payer["email_address"], "payer_name": payer["name"]},
        "cart_info": {
            "item_details": [{"item_name": unit["description"]}],
            "paypal_invoice_id": paid_for.starts_with("INV2-").then_some(paid_for),
        },
    })))
}

fn payout_record(payout: &Value) -> Value {
    let (amount, status) = (&payout["item"]["amount"], text(&payout["status"]));
    json!({
        "id": format!("T{}", text(&payout["id"])), "create_time": payout["create_time"],
        "amount": {"currency_code": amount["currency"], "value": amount["value"]},
        "status": status.replace("SUCCESS", "COMPLETED").replace("UNCLAIMED", "PENDING"),
    })
}

fn info(record: &Value, event_code: &str, sign: &str) -> Value {
    let amount = &record["amount"];
    json!({
        "transaction_id": record["id"],
        "paypal_reference_id": record["parent"],
        "transaction_event_code": event_code,
        "transaction_initiation_date": record["create_time"],
        "transaction_amount": {"currency_code": amount["currency_code"], "value": format!("{sign}{}", text(&amount["value"]))},
        "transaction_status": match text(&record["status"]) {
            "COMPLETED" => "S",
            "PENDING" => "P",
            _ => "D",
        },
    })
}
