//! Simulates card charges. Each step returns the signed message that Lithic would send, and the
//! caller delivers it, so that a test can also delay, repeat or drop it.

use serde_json::{Value, json};

use super::{
    ACCOUNT, ASA_SECRET, Handled, Records, Reply, Request, WEBHOOK_SECRET, error, find, shown, uuid,
};
use crate::domain::SigningKey;
use crate::system::random;

/// Opens a transaction for `{card_token, merchant, amount}`. `declined` is set if Lithic would
/// refuse it without asking.
pub fn swipe(records: &Records, request: &Request) -> Handled {
    let (body, token) = (&request.body, uuid());
    let card = find(records, "cards", body["card_token"].as_str().unwrap_or_default())?;
    let amount = cents(&body["amount"]);
    let merchant = json!({
        "descriptor": body["merchant"], "mcc": "5999", "acceptor_id": "1",
        "acquiring_institution_id": "1", "city": "", "state": "",
        "country": "USA", "postal_code": null, "street_address": null, "phone_number": null,
    });
    let shared = json!({
        "token": token, "created": request.now, "merchant": merchant, "amount": amount,
        "authorization_amount": amount, "acquirer_fee": 0,
        "merchant_amount": amount, "merchant_currency": "USD", "settled_amount": 0,
        "service_location": null,
    });
    let transaction = json!({
        "card_token": card["token"], "account_token": ACCOUNT, "financial_account_token": null,
        "updated": request.now, "events": [],
        "status": "PENDING", "result": "APPROVED", "amounts": totals(0, 0),
        "acquirer_reference_number": null, "authorization_code": null,
        "avs": null, "cardholder_authentication": null, "merchant_authorization_amount": amount,
        "network": "VISA",
        "network_risk_score": null, "token_info": null, "tags": {},
        "pos": {
            "entry_mode": {"card": "NOT_PRESENT", "cardholder": "ELECTRONIC_ORDER", "pan": "ECOMMERCE", "pin_entered": false},
            "terminal": {
                "attended": false, "card_retention_capable": false, "on_premise": false,
                "operator": "CARDHOLDER",
                "partial_approval_capable": false, "pin_capability": "NOT_CAPABLE", "type": "ECOMMERCE",
            },
        },
    });
    records.put("transactions", &token, &merged(&shared, transaction))?;
    let asked = json!({
        "event_type": "card_authorization.approval_request", "status": "AUTHORIZATION",
        "cardholder_currency": "USD", "cash_amount": 0,
        "transaction_initiator": "CARDHOLDER", "name_validation": null,
        "avs": {"address": "", "zipcode": "", "address_on_file_match": "NOT_PRESENT"},
        "card": (["token", "last_four", "memo", "spend_limit", "spend_limit_duration", "state", "type"].into_iter().map(|it| (it, card[it].clone())).collect::<Value>()),
        "amounts": {"cardholder": converted(amount), "merchant": usd(amount), "hold": usd(amount), "settlement": null},
    });
    let limit = cents(&card["spend_limit"]);
    let declined = match card["state"].as_str() {
        Some("OPEN") => (limit > 0 && amount > limit).then_some("CARD_SPEND_LIMIT_EXCEEDED"),
        _ => Some("CARD_CLOSED"),
    };
    let message = signed(ASA_SECRET, &merged(&shared, asked), request)?;
    Ok(Reply::new(200, merged(&message, json!({"token": token, "declined": declined}))))
}

/// Adds `{type, amount, declined}` to a transaction.
pub fn add_event(records: &Records, request: &Request, token: &str) -> Handled {
    let mut transaction = find(records, "transactions", token)?;
    let amount = cents(&request.body["amount"]);
    let kind = request.body["type"].as_str().unwrap_or_default();
    let is_declined = request.body["declined"] == true;
    let total = |name: &str| -transaction["amounts"][name]["amount"].as_i64().unwrap_or(0);
    let (held, settled) = (total("hold"), total("settlement"));
    let (held, settled, status) = match kind {
        _ if is_declined => (0, settled, "DECLINED"),
        "AUTHORIZATION" | "AUTHORIZATION_ADVICE" => (amount, settled, "PENDING"),
        "CLEARING" => ((held - amount).max(0), settled + amount, "SETTLED"),
        "RETURN" => (held, settled - amount, "SETTLED"),
        "AUTHORIZATION_REVERSAL" if amount < held => (held - amount, settled, "PENDING"),
        "AUTHORIZATION_REVERSAL" => (0, settled, "VOIDED"),
        "AUTHORIZATION_EXPIRY" => (0, settled, "EXPIRED"),
        _ => return Err(error(400, "The simulator does not know this type of event.")),
    };
    let result = if is_declined { "DECLINED" } else { "APPROVED" };
    let is_debit = matches!(kind, "AUTHORIZATION" | "AUTHORIZATION_ADVICE" | "CLEARING");
    let event = json!({
        "token": uuid(), "type": kind, "result": result, "created": request.now, "amount": amount,
        "network_info": null,
        "detailed_results": [], "rule_results": [],
        "effective_polarity": if is_debit { "DEBIT" } else { "CREDIT" },
        "amounts": {"cardholder": converted(amount), "merchant": usd(amount), "settlement": null},
    });
    let events: Vec<&Value> =
        transaction["events"].as_array().into_iter().flatten().chain([&event]).collect();
    let status = if settled == 0 { status } else { "SETTLED" };
    let changes = json!({
        "events": events, "amounts": totals(held, settled), "status": status, "result": result,
        "updated": request.now,
    });
    transaction = merged(&transaction, changes);
    records.put("transactions", token, &transaction)?;

    let card_token = transaction["card_token"].as_str().unwrap_or_default();
    let card = find(records, "cards", card_token)?;
    if card["type"] == "SINGLE_USE" && kind == "AUTHORIZATION" && !is_declined && amount > 0 {
        records.put("cards", card_token, &merged(&card, json!({"state": "CLOSED"})))?;
    }
    let webhook =
        merged(&shown(records, transaction)?, json!({"event_type": "card_transaction.updated"}));
    Ok(Reply::new(200, signed(WEBHOOK_SECRET, &webhook, request)?))
}

fn signed(secret: &str, message: &Value, request: &Request) -> Result<Value, Reply> {
    let id = format!("msg_{}", random::token());
    let sent = request.now.as_second().to_string();
    let body = message.to_string();
    let signature =
        SigningKey::parse(secret).map_err(Reply::internal)?.sign(&id, &sent, body.as_bytes());
    Ok(json!({
        "headers": {"webhook-id": id, "webhook-timestamp": sent, "webhook-signature": signature},
        "body": body,
    }))
}

/// Debits are negative.
fn totals(held: i64, settled: i64) -> Value {
    json!({
        "hold": usd(-held), "settlement": usd(-settled), "cardholder": converted(-settled),
        "merchant": usd(-settled),
    })
}

fn usd(amount: i64) -> Value {
    json!({"amount": amount, "currency": "USD"})
}

fn converted(amount: i64) -> Value {
    merged(&usd(amount), json!({"conversion_rate": "1.000000"}))
}

fn cents(value: &Value) -> i64 {
    value.as_i64().unwrap_or(0).clamp(0, 1 << 40)
}

fn merged(base: &Value, more: Value) -> Value {
    let fields = [base, &more].into_iter().filter_map(Value::as_object).flatten();
    fields.map(|(key, value)| (key, value.clone())).collect()
}
