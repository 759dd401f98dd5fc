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
    /// A card's buyer gave an address that PayPal's search shows, although the order does not.
    #[serde(default)]
    named_in_search: bool,
    /// It is a renewal of this subscription, or pays this invoice, and has no order.
    subscription: Option<String>,
    paypal_invoice: Option<String>,
    /// It was authorized first, and captured later.
    #[serde(default)]
    authorized: bool,
    /// The order's further units, each with a capture of its own.
    #[serde(default)]
    more_units: Vec<Unit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Unit {
    amount: Money,
    item: String,
    invoice: Option<String>,
}

pub fn all(records: &Records) -> Result<(), Reply> {
    let seed: Value = serde_json::from_str(SEED).map_err(Reply::internal)?;
    let mut kinds = Vec::from_iter(seed.as_object().into_iter().flatten());
    // A sale can pay an invoice or renew a subscription, so those come first.
    kinds.sort_by_key(|(kind, _)| *kind == "sales");
    for (kind, items) in kinds {
        for item in items.as_array().into_iter().flatten() {
            match kind.as_str() {
                "sales" => order(records, item, Timestamp::now()).map(drop),
                "disputes" => {
                    let mut dispute = item.clone();
                    let due = Timestamp::now() + SignedDuration::from_hours(10 * 24);
                    dispute["seller_response_due_date"] = wire::time(due).into();
                    records.put(kind, text(&item["dispute_id"]), &dispute)
                }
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
    let payer = payer(&sale);
    if sale.subscription.is_some() || sale.paypal_invoice.is_some() {
        pay_without_order(records, &sale, &payer, at)?;
        return Ok(Reply::new(201, json!({"capture": sale.capture})));
    }
    let first = Unit { amount: sale.amount, item: sale.item, invoice: sale.invoice };
    let units = std::iter::once(first).chain(sale.more_units).enumerate().map(|(index, unit)| {
        let name = if index == 0 { "default".to_owned() } else { format!("unit-{index}") };
        let mut json = json!({"reference_id": name, "description": unit.item, "amount": wire::amount_json(unit.amount)});
        if let Some(invoice) = unit.invoice {
            json["invoice_id"] = invoice.into();
        }
        json
    });
    let mut order = json!({
        "id": sale.order,
        "intent": if sale.authorized { "AUTHORIZE" } else { "CAPTURE" },
        "status": "APPROVED",
        "create_time": wire::time(at),
        "purchase_units": Vec::from_iter(units),
    });
    match sale.payment_source {
        Some(source) => order["payment_source"] = source,
        None => order["payer"] = payer.clone(),
    }
    if sale.named_in_search {
        records.put("buyers", &sale.capture, &json!({"payer": payer}))?;
    }
    if sale.unpaid {
        wire::save(records, "orders", &order)?;
    } else {
        orders::capture(records, &mut order, &sale.capture, "COMPLETED", at)?;
    }
    Ok(Reply::new(201, json!({"order": sale.order, "capture": sale.capture})))
}

fn payer(sale: &Sale) -> Value {
    let letter = |byte: &u8| char::from(PAYER_ID_LETTERS[usize::from(byte % 32)]);
    let id: String =
        blake3::hash(sale.payer.as_bytes()).as_bytes()[..13].iter().map(letter).collect();
    let mut payer = json!({"payer_id": id, "email_address": format!("{}@example.com", sale.payer)});
    if let Some(name) = &sale.name {
        let (given, surname) = name.split_once(' ').unwrap_or((name, ""));
        payer["name"] = json!({"given_name": given, "surname": surname});
    }
    payer
}

/// As at PayPal, such a capture does not say who paid or for what. `buyers` keeps that for the search.
fn pay_without_order(
    records: &Records,
    sale: &Sale,
    payer: &Value,
    at: Timestamp,
) -> Result<(), Reply> {
    let amount = wire::amount_json(sale.amount);
    let capture = json!({"id": sale.capture, "status": "COMPLETED", "amount": amount, "final_capture": true, "create_time": wire::time(at)});
    wire::save(records, "captures", &capture)?;
    let buyer = json!({
        "id": sale.capture,
        "parent": sale.subscription.as_ref().or(sale.paypal_invoice.as_ref()),
        "payer": payer,
        "unit": {"description": sale.item, "invoice_id": sale.invoice},
    });
    wire::save(records, "buyers", &buyer)?;
    if let Some(id) = &sale.subscription {
        let known = records.get("subscriptions", id)?;
        let mut subscription = known.unwrap_or(json!({"id": id, "status": "ACTIVE"}));
        subscription["subscriber"] = payer.clone();
        wire::save(records, "subscriptions", &subscription)?;
    }
    if let Some(id) = &sale.paypal_invoice {
        let mut invoice =
            records.get("invoices", id)?.unwrap_or(json!({"id": id, "amount": amount}));
        let payment = json!({"type": "PAYPAL", "payment_id": sale.capture, "method": "PAYPAL", "amount": amount});
        invoice["status"] = "PAID".into();
        invoice["payments"] = json!({"paid_amount": amount, "transactions": [payment]});
        wire::save(records, "invoices", &invoice)?;
    }
    Ok(())
}
