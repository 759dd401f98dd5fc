//! Reads the values that all of PayPal's records share.

use anyhow::{Context, bail};
use jiff::Timestamp;
use serde_json::Value;

use crate::domain::{Money, Outcome, clipped, visible};

pub const CAPTURES: &str = "/v2/payments/captures";
pub const REFUNDS: &str = "/v2/payments/refunds";
pub const ORDERS: &str = "/v2/checkout/orders";
pub const DISPUTES: &str = "/v1/customer/disputes";
pub const INVOICES: &str = "/v2/invoicing/invoices";
pub const SUBSCRIPTIONS: &str = "/v1/billing/subscriptions";

pub fn outcome(status: &Value) -> anyhow::Result<Outcome> {
    match status.as_str() {
        Some("COMPLETED" | "PARTIALLY_REFUNDED" | "REFUNDED") => Ok(Outcome::Confirmed),
        Some("PENDING") => Ok(Outcome::Pending),
        Some("FAILED" | "CANCELLED" | "DECLINED") => Ok(Outcome::Failed),
        _ => bail!("PayPal gave a status that is not known"),
    }
}

/// Reports show money that left as negative, and can pad a whole currency with zeros. Payouts
/// have another name for the currency.
pub fn money(amount: &Value) -> anyhow::Result<Money> {
    let value = amount["value"].as_str().unwrap_or_default().trim_start_matches('-');
    let value =
        if value.contains('.') { value.trim_end_matches('0').trim_end_matches('.') } else { value };
    let currency = amount["currency_code"].as_str().or(amount["currency"].as_str());
    let money = currency.unwrap_or_default().parse().and_then(|it| Money::from_decimal(value, it));
    money.ok().context("PayPal gave an amount that cannot be read")
}

pub fn time(value: &Value) -> anyhow::Result<Timestamp> {
    let time = value.as_str().and_then(|text| text.parse().ok());
    time.context("PayPal gave a time that cannot be read")
}

pub fn id(value: &Value) -> anyhow::Result<String> {
    value.as_str().map(|id| visible(&clipped(id, 255))).context("PayPal gave a record with no id")
}

pub fn order_of(capture: &Value) -> Option<&str> {
    capture["supplementary_data"]["related_ids"]["order_id"].as_str()
}
