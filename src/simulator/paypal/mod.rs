//! Simulates PayPal's REST API, as far as its MCP server and the gateway use it.

mod billing;
mod disputes;
mod invoices;
mod orders;
mod payouts;
mod refunds;
mod reporting;
mod seed;
mod wire;

use serde_json::{Value, json};

use self::wire::{error, find, not_found};
use super::{Handled, Records, Reply, Request, Service};
use crate::system::random;

/// The simulator keeps its state in this file, in the configuration's folder.
pub const FILE: &str = crate::domain::call::account::SIMULATOR_FILES[0];
const TOKEN_SECONDS: i64 = 32_400;
const SCOPES: [&str; 5] = [
    "services/payments/refund",
    "services/payments/payment/authcapture",
    "services/disputes/read-seller",
    "services/reporting/search/read",
    "payments/payouts",
];

pub struct PayPal;

impl Service for PayPal {
    fn seed(&self, records: &Records) -> Result<(), Reply> {
        seed::all(records)
    }

    fn handle(&self, records: &Records, request: &Request, path: &[&str]) -> Handled {
        match (request.method.as_str(), path) {
            ("POST", ["simulator", "orders"]) => seed::order(records, &request.body, request.now),
            ("POST", ["simulator", "disputes", id, "lose"]) => disputes::lose(records, request, id),
            ("POST", ["v1", "oauth2", "token"]) => issue_token(records, request),
            ("POST", ["v1", "oauth2", "token", "terminate"]) => {
                records.remove("tokens", None).map(|()| Reply::new(200, Value::Null))
            }
            _ if !has_live_token(records, request)? => Err(self.error(401)),
            ("POST", _) => once_per_request_id(records, request, path),
            _ => route(records, request, path),
        }
    }

    fn error(&self, status: u16) -> Reply {
        error(status, "", "")
    }
}

fn route(records: &Records, request: &Request, path: &[&str]) -> Handled {
    let show = |kind, id| find(records, kind, id).map(|record| Reply::new(200, record));
    match (request.method.as_str(), path) {
        ("POST", ["v2", "payments", "captures", id, "refund"]) => {
            refunds::create(records, request, id)
        }
        ("GET", ["v2", "payments", "captures", id]) => refunds::show_capture(records, id),
        ("GET", ["v2", "payments", "refunds", id]) => show("refunds", id),
        ("POST", ["v1", "payments", "payouts"]) => payouts::create(records, request),
        ("GET", ["v1", "payments", "payouts", id]) => payouts::show(records, id),
        (_, ["v2", "checkout", "orders", rest @ ..]) => orders::route(records, request, rest),
        (_, ["v2", "invoicing", "invoices", rest @ ..]) => invoices::route(records, request, rest),
        (_, ["v1", "customer", "disputes", rest @ ..]) => disputes::route(records, request, rest),
        ("GET", ["v1", "reporting", "transactions"]) => reporting::transactions(records, request),
        ("GET", ["v1", "merchant", "insights"]) => {
            Err(error(403, "PERMISSION_DENIED", "Insights exist only on live accounts."))
        }
        (_, ["v1", "catalogs" | "billing", rest @ ..]) => billing::route(records, request, rest),
        (_, ["v1", "shipping", rest @ ..]) => orders::route_trackers(records, request, rest),
        _ => Err(not_found()),
    }
}

/// A repeated `PayPal-Request-Id` gets the first request's resource, as it is now.
fn once_per_request_id(records: &Records, request: &Request, path: &[&str]) -> Handled {
    let Some(key) = request.header("paypal-request-id").map(|id| format!("{id} {}", request.path))
    else {
        return route(records, request, path);
    };
    if let Some(first) = records.get("request_ids", &key)? {
        let mut body = first["body"].clone();
        if let Some(refund) = records.get("refunds", body["id"].as_str().unwrap_or_default())? {
            body["status"] = refund["status"].clone();
        }
        return Ok(Reply::new(if body.is_null() { 204 } else { 200 }, body));
    }
    let reply = route(records, request, path)?;
    records.put("request_ids", &key, &json!({"body": reply.body}))?;
    Ok(reply)
}

/// Any credentials will do. As at PayPal, asking again returns the same token until it expires.
fn issue_token(records: &Records, request: &Request) -> Handled {
    if !request.header("authorization").is_some_and(|it| it.starts_with("Basic ")) {
        let body =
            json!({"error": "invalid_client", "error_description": "No client credentials."});
        return Err(Reply::new(401, body));
    }
    let now = request.now.as_millisecond();
    let left = |token: &Value| token["expires_at"].as_i64().unwrap_or(0).saturating_sub(now);
    let token = match records.get("tokens", "current")?.filter(|token| left(token) > 0) {
        Some(token) => token,
        None => {
            let seconds = wire::setting(records, "token_seconds")?.unwrap_or(TOKEN_SECONDS);
            // A token keeps the permissions that the app had when it was made.
            let withheld = records.get("settings", "withheld_scopes")?.unwrap_or_default();
            let scopes = SCOPES
                .iter()
                .filter(|it| withheld[**it] != true)
                .map(|it| format!("https://uri.paypal.com/{it}"));
            let token = json!({
                "scope": Vec::from_iter(scopes).join(" "),
                "value": format!("A21SIM{}", random::token()), "expires_at": now + seconds * 1000,
            });
            records.put("tokens", "current", &token)?;
            token
        }
    };
    let body = json!({
        "access_token": token["value"],
        "token_type": "Bearer",
        "expires_in": left(&token) / 1000,
        "app_id": "APP-SIMULATOR",
        "scope": token["scope"],
    });
    Ok(Reply::new(200, body))
}

fn has_live_token(records: &Records, request: &Request) -> Result<bool, Reply> {
    let given = request.header("authorization").and_then(|it| it.strip_prefix("Bearer "));
    Ok(records.get("tokens", "current")?.is_some_and(|token| {
        token["value"].as_str() == given
            && token["expires_at"].as_i64() > Some(request.now.as_millisecond())
    }))
}
