//! Fills a new simulator with a sample shop's records.

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, orders,
    wire::{self, text},
};
use crate::domain::Money;

const SEED: &str = include_str!("../../../fixtures/paypal/seed.json");
const PAYER_ID_LETTERS: &[u8; 32] = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZ";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sale {
    #[serde(default = "wire::new_id")]
    order: String,
    #[serde(default = "wire::new_id")]
    capture: String,
    payer: String,
    /// The buyer's own name. Without it they have none.
    name: Option<String>,
    invoice: Option<String>,
    amount: Money,
    #[serde(default)]
    item: String,
    #[serde(default)]
    days_ago: u16,
    /// The buyer has approved it, and the shop has yet to capture it.
    #[serde(default)]
    unpaid: bool,
    /// A card or Venmo, as PayPal shows it. Such an order has no `payer`.
    payment_source: Option<Value>,
}

pub fn all(records: &Records) -> Result<(), Reply> {
    let seed: Value = serde_json::from_str(SEED).map_err(Reply::internal)?;
    for (kind, items) in seed.as_object().into_iter().flatten() {
        for item in items.as_array().into_iter().flatten() {
            match kind.as_str() {
                "sales" => order(records, item, Timestamp::now()).map(drop),
                "disputes" => records.put(kind, text(&item["dispute_id"]), item),
                _ => wire::save(records, kind, item),
            }?;
        }
    }
    Ok(())
}

/// Adds one sale, and answers with the ids of its order and its capture.
pub fn order(records: &Records, sale: &Value, now: Timestamp) -> Handled {
    let sale = Sale::deserialize(sale)
        .map_err(|error| wire::error(400, "INVALID_REQUEST", &error.to_string()))?;
    let at = now - SignedDuration::from_hours(24 * i64::from(sale.days_ago));
    let letter = |byte: &u8| char::from(PAYER_ID_LETTERS[usize::from(byte % 32)]);
    let payer_id: String =
        blake3::hash(sale.payer.as_bytes()).as_bytes()[..13].iter().map(letter).collect();
    let mut order = json!({
        "id": sale.order,
        "intent": "CAPTURE",
        "status": "APPROVED",
        "create_time": wire::time(at),
        "payer": {"payer_id": payer_id, "email_address": format!("{}@example.com", sale.payer)},
        "purchase_units": [{"reference_id": "default", "description": sale.item, "amount": wire::amount_json(sale.amount)}],
    });
    if let Some(name) = &sale.name {
        let (given, surname) = name.split_once(' ').unwrap_or((name, ""));
        order["payer"]["name"] = json!({"given_name": given, "surname": surname});
    }
    if let Some(invoice) = sale.invoice {
        order["purchase_units"][0]["invoice_id"] = invoice.into();
    }
    if let (Some(source), Some(fields)) = (sale.payment_source, order.as_object_mut()) {
        fields.remove("payer");
        fields.insert("payment_source".to_owned(), source);
    }
    if sale.unpaid {
        wire::save(records, "orders", &order)?;
    } else {
        orders::capture(records, &mut order, &sale.capture, "COMPLETED", at)?;
    }
    Ok(Reply::new(201, json!({"order": sale.order, "capture": sale.capture})))
}
