//! Simulates Lithic's cards and transactions. Routes under `/simulator` act as the card network.

mod network;

use serde_json::{Value, json};

use super::{Handled, Records, Reply, Request, Service};
use crate::system::random;

/// The simulator keeps its state in this file, in the configuration's folder.
pub const FILE: &str = crate::domain::call::account::SIMULATOR_FILES[1];
pub const ASA_SECRET: &str = "whsec_c2ltdWxhdGVkLWF1dGhvcml6YXRpb25z";
pub const WEBHOOK_SECRET: &str = "whsec_c2ltdWxhdGVkLXdlYmhvb2stZXZlbnRz";
const ACCOUNT: &str = "00000000-0000-4000-8000-000000000001";

pub struct Lithic;

impl Service for Lithic {
    fn seed(&self, _: &Records) -> Result<(), Reply> {
        Ok(())
    }

    fn handle(&self, records: &Records, request: &Request, path: &[&str]) -> Handled {
        let ok = |body| Reply::new(200, body);
        match (request.method.as_str(), path) {
            ("POST", ["simulator", "swipes"]) => network::swipe(records, request),
            ("POST", ["simulator", "transactions", token]) => {
                network::add_event(records, request, token)
            }
            _ if request.header("authorization").is_none() => Err(self.error(401)),
            ("POST", ["v1", "cards"]) => create_card(records, request),
            ("GET", ["v1", "cards", token]) => find(records, "cards", token).map(ok),
            ("PATCH", ["v1", "cards", token]) => {
                let mut card = find(records, "cards", token)?;
                let is_allowed = |state: &&str| card["state"] != "CLOSED" || *state == "CLOSED";
                let Some(state) = request.body["state"].as_str().filter(is_allowed) else {
                    let why = "A closed card stays closed, and only the state can be changed here.";
                    return Err(error(422, why));
                };
                card["state"] = state.into();
                records.put("cards", token, &card).map(|()| ok(card))
            }
            ("GET", ["v1", "transactions"]) => list_transactions(records, request).map(ok),
            ("GET", ["v1", "transactions", token]) => find(records, "transactions", token).map(ok),
            ("GET", ["v1", "auth_stream", "secret"]) => Ok(ok(json!({"secret": ASA_SECRET}))),
            ("POST", ["v1", "responder_endpoints"]) => {
                let responder = json!({"enrolled": true, "url": request.body["url"]});
                records.put("settings", "responder", &responder)?;
                Ok(ok(json!({"enrolled": true})))
            }
            ("GET", ["v1", "responder_endpoints"]) => {
                let responder = records.get("settings", "responder")?;
                Ok(ok(responder.unwrap_or(json!({"enrolled": false, "url": null}))))
            }
            _ => Err(self.error(404)),
        }
    }

    fn error(&self, status: u16) -> Reply {
        error(status, "The simulator answers this with an error.")
    }
}

fn create_card(records: &Records, request: &Request) -> Handled {
    let (body, key) = (&request.body, request.header("idempotency-key"));
    let has_bad_key = key.is_some_and(|key| !key.split('-').map(str::len).eq([8, 4, 4, 4, 12]));
    if has_bad_key || !body["type"].is_string() {
        return Err(error(400, "A card needs a type, and its idempotency key must be a UUID."));
    }
    if records.get("settings", "account_holders")?.is_some() && body["account_token"] != ACCOUNT {
        return Err(error(
            400,
            "This program enrols account holders, so account_token is required.",
        ));
    }
    if let Some(first) = records.get("idempotency_keys", key.unwrap_or_default())? {
        let card = find(records, "cards", first["card"]["token"].as_str().unwrap_or_default())?;
        return match (first["body"] == *body, first["card"] == card) {
            (false, _) => Err(error(422, "This key was used with another body.")),
            (_, false) => Err(error(409, "The card has been changed since.")),
            _ => Ok(Reply::new(200, card)),
        };
    }
    let (token, digits) = (uuid(), format!("{:010}", u32::from_le_bytes(random::bytes())));
    let or = |field: &str, default: Value| body.get(field).cloned().unwrap_or(default);
    let card = json!({
        "token": token, "account_token": ACCOUNT, "card_program_token": ACCOUNT,
        "created": request.now, "funding": null,
        "type": body["type"], "state": or("state", "OPEN".into()), "memo": or("memo", "".into()),
        "pin_status": "NOT_SET",
        "spend_limit": or("spend_limit", 0.into()),
        "spend_limit_duration": or("spend_limit_duration", "TRANSACTION".into()),
        "pan": format!("411111{digits}"), "last_four": &digits[6..], "cvv": &digits[3..6],
        "exp_month": "12", "exp_year": "2099",
    });
    records.put("cards", &token, &card)?;
    if let Some(key) = key {
        records.put("idempotency_keys", key, &json!({"body": body, "card": card}))?;
    }
    Ok(Reply::new(200, card))
}

fn list_transactions(records: &Records, request: &Request) -> Result<Value, Reply> {
    let all = records.all("transactions")?.into_iter().map(|it| shown(records, it));
    let (query, mut all) = (&request.query, all.collect::<Result<Vec<_>, _>>()?);
    let time = |text: Option<&str>| text.and_then(|it| it.parse::<jiff::Timestamp>().ok());
    all.retain(|it| query.get("card_token").is_none_or(|card| it["card_token"] == **card));
    all.retain(|it| time(query.get("begin").map(String::as_str)) <= time(it["created"].as_str()));
    let after = query.get("starting_after");
    let position = after.and_then(|after| all.iter().position(|it| it["token"] == **after));
    let start = position.map_or(0, |at| at + 1);
    let size = request.number("page_size").unwrap_or(50).clamp(1, 100);
    Ok(json!({
        "has_more": all.len() > start + size,
        "data": all.iter().skip(start).take(size).collect::<Vec<_>>(),
    }))
}

/// A transaction's `events` is optional, and a test can have it left out.
fn shown(records: &Records, mut transaction: Value) -> Result<Value, Reply> {
    if records.get("settings", "no_events")?.is_some() {
        transaction.as_object_mut().map(|fields| fields.remove("events"));
    }
    Ok(transaction)
}

fn find(records: &Records, kind: &str, token: &str) -> Result<Value, Reply> {
    records.get(kind, token)?.ok_or_else(|| error(404, "Nothing has this token."))
}

fn error(status: u16, message: &str) -> Reply {
    Reply::new(status, json!({"message": message, "debugging_request_id": uuid()}))
}

fn uuid() -> String {
    crate::domain::values::text::as_uuid(&random::token())
}
