//! Simulates transaction search, with PayPal's limits: 31 days a query, and three hours behind.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request,
    wire::{self, error, text},
};

const MAX_ROWS: i64 = 10_000;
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

    if start > refreshed {
        let body = json!({"name": "INVALID_REQUEST", "message": "Data for the given start date is not available."});
        return Err(Reply::new(404, body));
    }
    let mut found: Vec<Value> =
        records.all("captures")?.iter().map(|it| info(it, "T0006", "")).collect();
    let code = |refund: &Value| if refund["dispute_id"].is_null() { "T1107" } else { "T1106" };
    found.extend(records.all("refunds")?.iter().map(|it| info(it, code(it), "-")));
    found.extend(records.all("refunds_received")?.iter().map(|it| info(it, "T1107", "")));
    found.extend(records.all("payouts")?.iter().map(|it| info(&payout_record(it), "T0001", "-")));
    found.retain(|info| {
        let at = text(&info["transaction_initiation_date"]).parse::<Timestamp>();
        let fits = |parameter, field| request.admits(parameter, &info[field]);
        at.is_ok_and(|at| start <= at && at <= end.min(refreshed))
            && fits("transaction_id", "transaction_id")
            && fits("transaction_status", "transaction_status")
            && fits("transaction_type", "transaction_event_code")
    });
    let most = wire::setting(records, "search_rows")?.unwrap_or(MAX_ROWS);
    if i64::try_from(found.len()).is_ok_and(|rows| rows > most) {
        return Err(Reply::new(400, json!({"name": "RESULTSET_TOO_LARGE", "maximum_items": most})));
    }
    let details = found.into_iter().map(|info| json!({"transaction_info": info})).collect();
    let mut reply = wire::page(request, "transaction_details", details, 100);
    reply.body["last_refreshed_datetime"] = wire::time(refreshed).into();
    Ok(reply)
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
