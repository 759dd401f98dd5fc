//! Simulates Stripe's REST API, as far as the gateway uses it, and its hosted MCP server.

mod charges;
mod disputes;
mod hosted;
mod refunds;
mod wire;

use jiff::Timestamp;
use serde_json::{Value, json};

use self::wire::{ACCOUNT, error, is_on};
use super::{Handled, Records, Reply, Request, Service};

/// The simulator keeps its state in this file, in the configuration's folder.
pub const FILE: &str = crate::domain::call::account::SIMULATOR_FILES[2];
const SEED: &str = include_str!("../../../fixtures/stripe/seed.json");

pub struct Stripe;

impl Service for Stripe {
    fn seed(&self, records: &Records) -> Result<(), Reply> {
        let sales: Vec<Value> = serde_json::from_str(SEED).map_err(Reply::internal)?;
        sales.iter().try_for_each(|sale| charges::sell(records, sale, Timestamp::now()).map(drop))
    }

    fn handle(&self, records: &Records, request: &Request, path: &[&str]) -> Handled {
        let now = request.now;
        match (request.method.as_str(), path) {
            ("POST", ["simulator", "orders"]) => charges::sell(records, &request.body, now),
            ("POST", ["simulator", "refunds", id, status]) => refunds::end(records, id, status),
            ("POST", ["simulator", "approvals", id, status]) => {
                refunds::end_approval(records, request, id, status)
            }
            ("POST", ["simulator", "charges", id, "dispute"]) => disputes::open(records, id, now),
            ("POST", ["simulator", "disputes", id, status]) => {
                disputes::close(records, id, status, now)
            }
            (method, _) => {
                authorize(records, request, path)?;
                if method == "POST" {
                    once_per_key(records, request, path)
                } else {
                    read(records, request, path)
                }
            }
        }
    }

    fn error(&self, status: u16) -> Reply {
        match status {
            401 => error(401, None, "Invalid API Key provided: sk_test_****"),
            429 => error(429, Some("rate_limit"), "Request rate limit exceeded. Try again later."),
            _ => error(status, None, "An unknown error occurred"),
        }
    }

    fn host(&self, request: &Request, api: &mut dyn FnMut(Request) -> Handled) -> Option<Handled> {
        (request.path == "/mcp").then(|| hosted::answer(request, api))
    }
}

/// Any key will do. The setting `withheld` names the collections that it may not use.
fn authorize(records: &Records, request: &Request, path: &[&str]) -> Result<(), Reply> {
    if !request.header("authorization").is_some_and(|it| it.starts_with("Bearer ")) {
        return Err(Stripe.error(401));
    }
    let collection = path.get(1).copied().unwrap_or_default();
    if records.get("settings", "withheld")?.is_none_or(|withheld| withheld[collection] != true) {
        return Ok(());
    }
    let resource =
        if collection == "refunds" { "charge" } else { collection.trim_end_matches('s') };
    let right = if request.method == "GET" { "read" } else { "write" };
    let message = format!(
        "The provided key 'rk_test_****' does not have the required permissions for this endpoint. \
         It needs 'rak_{resource}_{right}'."
    );
    Err(error(403, None, &message))
}

fn read(records: &Records, request: &Request, path: &[&str]) -> Handled {
    const KINDS: [&str; 5] = ["charges", "payment_intents", "refunds", "disputes", "customers"];
    match path {
        ["v1", "account"] => Ok(Reply::new(200, json!({"id": ACCOUNT, "object": "account"}))),
        ["v1", kind] if KINDS.contains(kind) => wire::list(records, request, kind),
        ["v1", kind, id] if KINDS.contains(kind) => {
            Ok(Reply::new(200, wire::find(records, kind, id)?))
        }
        ["v2", "core", "approval_requests", id]
            if request.header("stripe-version").is_some_and(|it| it.ends_with(".preview")) =>
        {
            Ok(Reply::new(200, wire::find(records, "approvals", id)?))
        }
        _ => Err(wire::unknown_url()),
    }
}

/// A repeated `Idempotency-Key` gets the first answer as it was. The hosted server sends none.
fn once_per_key(records: &Records, request: &Request, path: &[&str]) -> Handled {
    let key = request.header("idempotency-key");
    if let Some(first) = key.map(|key| records.get("keys", key)).transpose()?.flatten() {
        let conflict = json!({"error": {"type": "idempotency_error", "message": "This key was used with other parameters."}});
        let is_same = first["parameters"] == request.body;
        return if is_same {
            Ok(Reply::new(200, first["answer"].clone()))
        } else {
            Err(Reply::new(400, conflict))
        };
    }
    let reply = match path {
        ["v1", "refunds"]
            if request.header(hosted::AGENT_HEADER).is_some()
                && is_on(records, "approval_rule")? =>
        {
            return refunds::hold(records, request);
        }
        ["v1", "refunds"] => refunds::create(records, &request.body, request)?,
        ["v1", "payment_intents"] => charges::pay_by_test_card(records, request)?,
        _ => return Err(wire::unknown_url()),
    };
    if let Some(key) = key {
        records.put("keys", key, &json!({"parameters": request.body, "answer": reply.body}))?;
    }
    Ok(reply)
}
