//! Reads from an order who bought what.

use serde_json::Value;

use super::records::id;
use crate::domain::{call::facts::Sale, clipped, sha256};
use crate::outbound::rest::{MAX_TEXT_CHARS, items, text};

/// With a capture, this is about that capture's own unit of the order.
pub fn sale_in(order: &Value, capture: Option<&Value>) -> Sale {
    let source = &order["payment_source"];
    let is_meant = |unit: &&Value| capture.is_none_or(|capture| has_capture(unit, capture));
    let units = Vec::from_iter(items(&order["purchase_units"]).filter(is_meant));
    let unit = units.first().copied().unwrap_or(&Value::Null);
    let people = [&order["payer"], &source["paypal"], &source["venmo"], &source["card"]];
    let joined = |parts: Vec<String>, between| {
        Some(clipped(&parts.join(between), MAX_TEXT_CHARS)).filter(|it| !it.is_empty())
    };
    let name_of = |it: &Value| {
        joined(
            [&it["name"], &it["name"]["given_name"], &it["name"]["surname"]]
                .into_iter()
                .filter_map(text)
                .collect(),
            " ",
        )
    };
    let item = |it: &Value| match text(&it["quantity"]).filter(|count| count != "1") {
        Some(count) => Some(format!("{count} × {}", text(&it["name"])?)),
        None => text(&it["name"]),
    };
    let bought = units.iter().flat_map(|unit| items(&unit["items"])).filter_map(item);
    Sale {
        name: people.into_iter().find_map(name_of).or(text(&unit["shipping"]["name"]["full_name"])),
        email: people.into_iter().find_map(|it| text(&it["email_address"])),
        items: joined(bought.collect(), ", ").or(text(&unit["description"])),
        order: text(&order["id"]),
        invoice: text(&unit["invoice_id"]),
    }
}

pub fn has_capture(unit: &Value, capture: &Value) -> bool {
    items(&unit["payments"]["captures"]).any(|listed| listed["id"] == capture["id"])
}

/// Returns the payer's id. Their email address is never used, since this outlives `prune`.
/// A card is known by a digest of what PayPal shows of it, since only the order that saves a card
/// has its customer's id.
pub fn payer(order: &Value) -> Option<String> {
    let source = &order["payment_source"];
    let cards = [&source["card"], &source["apple_pay"]["card"], &source["google_pay"]["card"]];
    let card = cards.into_iter().find(|card| card.is_object()).unwrap_or(&Value::Null);
    let accounts = [
        &order["payer"]["payer_id"],
        &source["paypal"]["account_id"],
        &source["venmo"]["account_id"],
    ];
    let by_card = || {
        let shown =
            format!("{} {} {}", card["brand"], card["last_digits"].as_str()?, card["expiry"]);
        Some(format!("card:{}", &sha256(shown.as_bytes())[7..23]))
    };
    let saved = || id(&card["attributes"]["vault"]["customer"]["id"]).ok();
    accounts.into_iter().find_map(|account| id(account).ok()).or_else(by_card).or_else(saved)
}
