//! The shapes that all of Stripe's answers share: errors, lists, ids and amounts.

use serde_json::{Value, json};

use super::{Handled, Records, Reply, Request};
use crate::domain::{Money, values::json::scalar_text};
use crate::system::random;

pub const ACCOUNT: &str = "acct_simulator";

pub fn error(status: u16, code: Option<&str>, message: &str) -> Reply {
    let kind = if status >= 500 { "api_error" } else { "invalid_request_error" };
    let mut error = json!({"type": kind, "message": message});
    if let Some(code) = code {
        error["code"] = code.into();
    }
    Reply::new(status, json!({"error": error}))
}

pub fn unknown_url() -> Reply {
    error(404, None, "Unrecognized request URL. The simulator has only what refunds need.")
}

/// As at Stripe, an id has letters of both cases, and the case matters.
pub fn new_id(prefix: &str) -> String {
    format!("{prefix}_3Sim{}", &random::token()[..20])
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn units(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0)
}

/// A form has only text, and the hosted server passes numbers on.
pub fn integer(value: &Value) -> Option<i64> {
    scalar_text(value)?.parse().ok()
}

/// This does not use the profile's table, so that a slip in either shows in the tests.
pub fn units_of(amount: Money) -> i64 {
    match amount.currency().code() {
        "ISK" | "UGX" => amount.minor() * 100,
        "MGA" => amount.minor() / 100,
        _ => amount.minor(),
    }
}

pub fn is_on(records: &Records, setting: &str) -> Result<bool, Reply> {
    Ok(records.get("settings", setting)?.is_some_and(|it| it["value"] == 1))
}

pub fn save(records: &Records, kind: &str, record: &Value) -> Result<(), Reply> {
    records.put(kind, text(&record["id"]), record)
}

pub fn find(records: &Records, kind: &str, id: &str) -> Result<Value, Reply> {
    let missing = format!("No such {}: '{id}'", kind.trim_end_matches('s'));
    records.get(kind, id)?.ok_or_else(|| error(404, Some("resource_missing"), &missing))
}

/// The newest come first. A refund's or a dispute's `parent` is its charge.
pub fn list(records: &Records, request: &Request, kind: &str) -> Handled {
    let mut all = match request.query.get("charge") {
        Some(charge) => records.children(kind, charge)?,
        None => records.all(kind)?,
    };
    let bound = |name: &str| request.query.get(name).and_then(|it| it.parse::<i64>().ok());
    let created = bound("created[gte]").unwrap_or(0)..=bound("created[lte]").unwrap_or(i64::MAX);
    all.retain(|record| {
        created.contains(&units(&record["created"]))
            && ["customer", "payment_intent", "email"]
                .iter()
                .all(|name| request.admits(name, &record[name]))
    });
    all.sort_by_key(|record| units(&record["created"]));
    all.reverse();
    let after = request
        .query
        .get("starting_after")
        .and_then(|id| all.iter().position(|it| it["id"] == *id));
    let rest = &all[after.map_or(0, |place| place + 1)..];
    let limit = request.number("limit").unwrap_or(10).clamp(1, 100);
    let mut data = Vec::from_iter(rest.iter().take(limit).cloned());
    let is_expanded = request
        .query
        .iter()
        .any(|(name, path)| name.starts_with("expand[") && path == "data.customer");
    for record in &mut data {
        record.as_object_mut().map(|fields| fields.remove("parent"));
        if is_expanded && record["customer"].is_string() {
            record["customer"] = find(records, "customers", text(&record["customer"]))?;
        }
    }
    Ok(Reply::new(
        200,
        json!({"object": "list", "data": data, "has_more": rest.len() > limit, "url": request.path}),
    ))
}
