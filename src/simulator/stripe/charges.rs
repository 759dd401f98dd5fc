//! Makes payments. Each is a payment intent with one charge.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request, disputes,
    wire::{self, error, save, text},
};
use crate::domain::Money;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sale {
    /// What follows `ch_` and `pi_`, if that is not to be random.
    id: Option<String>,
    payer: String,
    name: Option<String>,
    invoice: Option<String>,
    amount: Money,
    item: Option<String>,
    #[serde(default)]
    days_ago: u16,
    /// The buyer has no customer's record, and gave an address at the checkout.
    #[serde(default)]
    guest: bool,
    #[serde(default)]
    disputed: bool,
}

/// Adds one sale, and answers with the ids of its payment intent and its charge.
pub fn sell(records: &Records, sale: &Value, now: Timestamp) -> Handled {
    let sale = Sale::deserialize(sale).map_err(|why| error(400, None, &why.to_string()))?;
    let at = now - SignedDuration::from_hours(24 * i64::from(sale.days_ago));
    let [id, intent] = ["ch", "pi"].map(|kind| {
        sale.id.as_ref().map_or_else(|| wire::new_id(kind), |id| format!("{kind}_{id}"))
    });
    let currency = sale.amount.currency().code().to_lowercase();
    let mut charge = charge(&id, &intent, wire::units_of(sale.amount), &currency, at);
    let (email, digest) =
        (format!("{}@example.com", sale.payer), blake3::hash(sale.payer.as_bytes()).to_hex());
    charge["description"] = sale.item.into();
    charge["metadata"] = sale.invoice.map_or(json!({}), |number| json!({"invoice_number": number}));
    charge["payment_method_details"]["card"]["fingerprint"] = digest[14..30].into();
    if sale.guest {
        charge["billing_details"] = json!({"email": email, "name": sale.name});
    } else {
        charge["customer"] = format!("cus_Sim{}", &digest[..14]).into();
        let customer = json!({
            "id": charge["customer"], "object": "customer", "created": at.as_second(),
            "email": email, "name": sale.name, "livemode": false,
        });
        save(records, "customers", &customer)?;
    }
    pay(records, &charge)?;
    if sale.disputed {
        disputes::open(records, &id, now)?;
    }
    Ok(Reply::new(201, json!({"order": intent, "capture": id})))
}

pub fn pay_by_test_card(records: &Records, request: &Request) -> Handled {
    let form = &request.body;
    let amount = wire::integer(&form["amount"]).filter(|units| *units >= 50);
    let amount = amount
        .ok_or_else(|| error(400, Some("amount_too_small"), "Amount must be at least 50 cents"))?;
    if form["confirm"] != "true" || !text(&form["payment_method"]).starts_with("pm_card_") {
        return Err(error(
            400,
            None,
            "The simulator takes only a confirmed payment with a test card.",
        ));
    }
    let mut charge = charge(
        &wire::new_id("ch"),
        &wire::new_id("pi"),
        amount,
        text(&form["currency"]),
        request.now,
    );
    charge["description"] = form["description"].clone();
    pay(records, &charge).map(|intent| Reply::new(200, intent))
}

fn charge(id: &str, intent: &str, amount: i64, currency: &str, at: Timestamp) -> Value {
    json!({
        "id": id, "object": "charge", "payment_intent": intent, "created": at.as_second(),
        "amount": amount, "amount_captured": amount, "amount_refunded": 0, "currency": currency,
        "status": "succeeded", "paid": true, "captured": true, "refunded": false, "disputed": false,
        "customer": null, "receipt_email": null, "receipt_number": null, "metadata": {},
        "billing_details": {"email": null, "name": null}, "livemode": false,
        "payment_method_details": {"type": "card", "card": {"brand": "visa", "last4": "4242", "fingerprint": "SimTestCard4242"}},
    })
}

/// Stores a charge, and returns its payment intent.
fn pay(records: &Records, charge: &Value) -> Result<Value, Reply> {
    let mut intent = json!({
        "id": charge["payment_intent"], "object": "payment_intent", "status": "succeeded",
        "latest_charge": charge["id"], "amount_received": charge["amount_captured"],
    });
    for shared in
        ["amount", "currency", "created", "customer", "description", "metadata", "livemode"]
    {
        intent[shared] = charge[shared].clone();
    }
    save(records, "charges", charge)?;
    save(records, "payment_intents", &intent)?;
    Ok(intent)
}
