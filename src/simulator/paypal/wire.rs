//! Reads and writes the errors, amounts and pages that all of PayPal's APIs share.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Records, Reply, Request};
use crate::domain::{Currency, Money};
use crate::system::random;

pub fn error(status: u16, issue: &str, description: &str) -> Reply {
    let (name, message) = match status {
        400 => ("INVALID_REQUEST", "The request is malformed"),
        401 => ("AUTHENTICATION_FAILURE", "The token is missing, wrong or expired"),
        403 => ("NOT_AUTHORIZED", "The app may not do this"),
        404 => ("RESOURCE_NOT_FOUND", "There is no such resource"),
        409 => ("RESOURCE_CONFLICT", "An earlier request is still in progress"),
        422 => ("UNPROCESSABLE_ENTITY", "The action cannot be performed"),
        429 => ("RATE_LIMIT_REACHED", "There were too many requests"),
        _ => ("INTERNAL_SERVER_ERROR", "Something went wrong inside the simulator"),
    };
    let details = (!issue.is_empty()).then(|| json!({"issue": issue, "description": description}));
    let details = Vec::from_iter(details);
    let debug_id = &random::token()[..13];
    let body = json!({"name": name, "message": message, "debug_id": debug_id, "details": details});
    Reply::new(status, body)
}

pub fn not_found() -> Reply {
    error(404, "INVALID_RESOURCE_ID", "Nothing has this id.")
}

pub fn require(condition: bool, issue: &str, description: &str) -> Result<(), Reply> {
    if condition { Ok(()) } else { Err(error(422, issue, description)) }
}

pub fn find(records: &Records, kind: &str, id: &str) -> Result<Value, Reply> {
    records.get(kind, id)?.ok_or_else(not_found)
}

pub fn save(records: &Records, kind: &str, record: &Value) -> Result<(), Reply> {
    records.put(kind, text(&record["id"]), record)
}

/// Reads a number that a test has put at `/simulator/records/settings/NAME`, as `{"value": 3}`.
pub fn setting(records: &Records, name: &str) -> Result<Option<i64>, Reply> {
    let value = records.get("settings", name)?.and_then(|setting| setting["value"].as_i64());
    Ok(value.map(|it| it.clamp(0, 1 << 32)))
}

/// Makes a new record from the request's body.
pub fn new_record(request: &Request, id: &str, status: &str) -> Result<Value, Reply> {
    let Value::Object(mut record) = request.body.clone() else {
        return Err(error(400, "MALFORMED_REQUEST_JSON", "The body is not a JSON object."));
    };
    let fields = [("id", id), ("status", status), ("create_time", &time(request.now))];
    record.extend(fields.map(|(name, value)| (name.to_owned(), value.into())));
    Ok(record.into())
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn date(request: &Request, parameter: &str) -> Result<Timestamp, Reply> {
    let why = format!("{parameter} must be a date and time.");
    let parsed = request.query.get(parameter).and_then(|date| date.parse().ok());
    parsed.ok_or_else(|| error(400, "INVALID_PARAMETER_SYNTAX", &why))
}

pub fn time(at: Timestamp) -> String {
    format!("{at:.0}")
}

/// Makes an id of seventeen capitals and digits, like PayPal's own.
pub fn new_id() -> String {
    random::token()[..17].to_uppercase()
}

pub fn link(request: &Request, path: &str) -> Value {
    json!({"href": format!("{}{path}", request.base_url()), "rel": "self", "method": "GET"})
}

pub fn amount_json(amount: Money) -> Value {
    let decimal = amount.decimal();
    let value =
        if is_whole(amount.currency()) { decimal.trim_end_matches(".00") } else { &decimal };
    json!({"currency_code": amount.currency(), "value": value})
}

/// Reads an amount by PayPal's rules, which let `.5` and `007` through.
pub fn amount(json: &Value) -> Result<Money, Reply> {
    let (Some(code), Some(value)) = (json["currency_code"].as_str(), json["value"].as_str()) else {
        let why = "An amount needs currency_code and value.";
        return Err(error(400, "MISSING_REQUIRED_PARAMETER", why));
    };
    let currency = Currency::from_code(code)
        .ok_or_else(|| error(422, "INVALID_CURRENCY_CODE", "The currency is unknown."))?;
    let unsigned = value.strip_prefix('-').unwrap_or(value);
    let digits = unsigned.replacen('.', "", 1);
    let is_numeric = !digits.is_empty() && digits.bytes().all(|b| b.is_ascii_digit());
    if value.len() > 32 || !is_numeric || unsigned.ends_with('.') {
        return Err(error(400, "INVALID_PARAMETER_SYNTAX", "The value is not a decimal number."));
    }
    let has_stray_decimals = is_whole(currency) && value.contains('.');
    require(!has_stray_decimals, "DECIMALS_NOT_SUPPORTED", "This currency has no decimals.")?;
    let is_positive = unsigned == value && digits.contains(|c| c != '0');
    require(is_positive, "CANNOT_BE_ZERO_OR_NEGATIVE", "The value must be above zero.")?;
    let trimmed = unsigned.trim_start_matches('0');
    let plain = if trimmed.starts_with('.') { format!("0{trimmed}") } else { trimmed.to_owned() };
    Money::from_decimal(&plain, currency)
        .map_err(|_| error(422, "DECIMAL_PRECISION", "The value has too many digits."))
}

fn is_whole(currency: Currency) -> bool {
    ["HUF", "JPY", "TWD"].contains(&currency.code())
}

/// Answers with the page that a request asks for, under `name`, with the totals.
pub fn page(request: &Request, name: &str, items: Vec<Value>, default_size: usize) -> Reply {
    let page = request.number("page").unwrap_or(1).max(1);
    let size = request.number("page_size").unwrap_or(default_size).clamp(1, 500);
    let total = items.len();
    let shown: Vec<Value> =
        items.into_iter().skip((page - 1).saturating_mul(size)).take(size).map(public).collect();
    let pages = total.div_ceil(size);
    Reply::new(200, json!({name: shown, "page": page, "total_items": total, "total_pages": pages}))
}

/// Removes the `parent` field, which only the simulator uses.
pub fn public(mut record: Value) -> Value {
    record.as_object_mut().map(|fields| fields.remove("parent"));
    record
}
