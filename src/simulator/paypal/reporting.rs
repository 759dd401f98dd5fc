//! Simulates transaction search, with PayPal's limits: 31 days a query, and three hours behind.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Handled, Records, Request,
    wire::{self, error, text},
};

const LAG_SECONDS: i64 = 3 * 3600;
const LONGEST_RANGE: SignedDuration = SignedDuration::from_hours(31 * 24);

pub fn transactions(records: &Records, request: &Request) -> Handled {
    let date = |name: &str| {
        let parsed = request.query.get(name).and_then(|date| date.parse::<Timestamp>().ok());
        parsed.ok_or_else(|| {
            error(400, "INVALID_PARAMETER_SYNTAX", &format!("{name} must be a date and time."))
        })
    };
    let (start, end) = (date("start_date")?, date("end_date")?);
    // PayPal's own server takes its two default dates a moment apart.
    if end < start || end.duration_since(start) > LONGEST_RANGE + SignedDuration::from_secs(1) {
        let why = "The range must run forwards, over at most 31 days.";
        return Err(error(400, "INVALID_REQUEST", why));
    }
    let lag = wire::setting(records, "reporting_lag_seconds")?.unwrap_or(LAG_SECONDS);
    let refreshed = request.now - SignedDuration::from_secs(lag);

    let mut found: Vec<Value> =
        records.all("captures")?.iter().map(|it| info(it, "T0006", "")).collect();
    let code = |refund: &Value| if refund["dispute_id"].is_null() { "T1107" } else { "T1106" };
    found.extend(records.all("refunds")?.iter().map(|it| info(it, code(it), "-")));
    found.retain(|info| {
        let at = text(&info["transaction_initiation_date"]).parse::<Timestamp>();
        let fits = |parameter, field| request.admits(parameter, &info[field]);
        at.is_ok_and(|at| start <= at && at <= end.min(refreshed))
            && fits("transaction_id", "transaction_id")
            && fits("transaction_status", "transaction_status")
            && fits("transaction_type", "transaction_event_code")
    });
    let details = found.into_iter().map(|info| json!({"transaction_info": info})).collect();
    let mut reply = wire::page(request, "transaction_details", details, 100);
    reply.body["last_refreshed_datetime"] = wire::time(refreshed).into();
    Ok(reply)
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
