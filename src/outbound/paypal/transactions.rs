//! Reads the rows of PayPal's transaction search. Any field of a row can be missing.

use anyhow::Context;
use serde_json::Value;

use super::records::{id, money, time};
use crate::domain::{
    Outcome,
    call::facts::Sale,
    index::{Listed, Origin, Transaction, TransactionKind},
};
use crate::outbound::rest::{items, text};

/// A row can list many items, each with an invoice number.
const MAX_NAMES: usize = 12;

/// It is `None` for a row that is none of the shop's business with its customers, such as a hold.
pub fn listed(detail: &Value) -> anyhow::Result<Option<Listed>> {
    let info = &detail["transaction_info"];
    let is_debit = is_negative(&info["transaction_amount"]);
    let Some(kind) = kind_of(info["transaction_event_code"].as_str().unwrap_or_default(), is_debit)
    else {
        return Ok(None);
    };
    let is_payment = kind == TransactionKind::Payment;
    let outcome = match info["transaction_status"].as_str() {
        Some("P") => Outcome::Pending,
        Some("D") => Outcome::Failed,
        // A sale that was refunded in full has this letter too, and is still a sale.
        Some("V") if !is_payment => Outcome::Failed,
        _ => Outcome::Confirmed,
    };
    let amount = money(&info["transaction_amount"])?;
    let fee = money(&info["fee_amount"]).ok().filter(|fee| fee.currency() == amount.currency());
    let sign = if is_negative(&info["fee_amount"]) { 1 } else { -1 };
    let transaction = Transaction {
        id: id(&info["transaction_id"])?,
        kind,
        amount,
        fee: fee.map_or(0, |fee| sign * fee.minor()),
        outcome,
        at: time(&info["transaction_initiation_date"]).context("a row has no date")?,
        payment: id(&info["paypal_reference_id"]).ok().filter(|_| !is_payment),
        origin: origin(detail).filter(|_| is_payment),
    };
    let names = if is_payment { names(detail, &transaction) } else { Vec::new() };
    Ok(Some(Listed { transaction, names }))
}

fn is_negative(amount: &Value) -> bool {
    amount["value"].as_str().is_some_and(|value| value.starts_with('-'))
}

/// The same code with the other sign is about something that the shop has bought.
fn kind_of(code: &str, is_debit: bool) -> Option<TransactionKind> {
    Some(match (code, is_debit) {
        ("T0001", _) => return None,
        (code, false) if code.starts_with("T00") => TransactionKind::Payment,
        ("T1107", true) => TransactionKind::Refund,
        ("T1106", true) => TransactionKind::Reversal,
        ("T1201", true) => TransactionKind::Chargeback,
        ("T1202", false) => TransactionKind::ChargebackWon,
        ("T0106" | "T0114", true) => TransactionKind::Fee,
        ("T1108" | "T1109", false) => TransactionKind::FeeReturned,
        _ => return None,
    })
}

fn origin(detail: &Value) -> Option<Origin> {
    if let Ok(invoice) = id(&detail["cart_info"]["paypal_invoice_id"]) {
        return Some(Origin::Invoice(invoice));
    }
    let info = &detail["transaction_info"];
    let reference = id(&info["paypal_reference_id"]).ok()?;
    match info["paypal_reference_id_type"].as_str()? {
        "ODR" => Some(Origin::Order(reference)),
        "SUB" | "RP" => Some(Origin::Subscription(reference)),
        _ => None,
    }
}

fn names(detail: &Value, payment: &Transaction) -> Vec<String> {
    let info = &detail["transaction_info"];
    let on_items = items(&detail["cart_info"]["item_details"]).map(|item| &item["invoice_number"]);
    let numbers = [&info["invoice_id"], &info["custom_field"]].into_iter().chain(on_items);
    let mut names = buyer_of(detail);
    names.push(payment.id.clone());
    names.extend(payment.origin.iter().map(|origin| origin.id().to_owned()));
    for number in numbers.filter_map(|number| id(number).ok()) {
        if names.len() < MAX_NAMES && !names.contains(&number) {
            names.push(number);
        }
    }
    names
}

/// The buyer's email address and id.
pub fn buyer_of(detail: &Value) -> Vec<String> {
    let email = id(&detail["payer_info"]["email_address"]).ok();
    email.into_iter().chain(payer_id(detail)).collect()
}

pub fn payer_id(detail: &Value) -> Option<String> {
    let payer = id(&detail["payer_info"]["account_id"]);
    payer.or_else(|_| id(&detail["transaction_info"]["paypal_account_id"])).ok()
}

pub fn sale_in(detail: &Value) -> Sale {
    let (info, name) = (&detail["transaction_info"], &detail["payer_info"]["payer_name"]);
    let parts =
        Vec::from_iter([&name["given_name"], &name["surname"]].into_iter().filter_map(text));
    let item = &detail["cart_info"]["item_details"][0];
    Sale {
        name: text(&name["alternate_full_name"]).or(text(&parts.join(" ").into())),
        email: text(&detail["payer_info"]["email_address"]),
        items: text(&item["item_name"]).or(text(&info["transaction_subject"])),
        order: origin(detail).map(|origin| origin.id().to_owned()),
        invoice: text(&info["invoice_id"]).or(text(&item["invoice_number"])),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_row_is_read_in_paypals_own_forms() {
        let cases = [
            ("T0006", "1000.00", "V", Some("payment confirmed")),
            ("T0002", "1000", "S", Some("payment confirmed")),
            ("T0006", "-1000", "S", None),
            ("T1107", "-1000.00", "S", Some("refund confirmed")),
            ("T1107", "-1000", "V", Some("refund failed")),
            ("T1107", "1000", "S", None),
            ("T1110", "-1000", "P", None),
            ("T1201", "-1000", "S", Some("chargeback confirmed")),
        ];
        for (code, value, status, expected) in cases {
            let row = json!({"transaction_info": {
                "transaction_id": "R1", "transaction_initiation_date": "2026-03-01T10:00:00-0700",
                "transaction_event_code": code, "transaction_status": status,
                "transaction_amount": {"currency_code": "JPY", "value": value},
            }});
            let read = listed(&row).unwrap().map(|Listed { transaction: row, .. }| {
                assert_eq!(format!("{} {}", row.amount, row.at), "1000 JPY 2026-03-01T17:00:00Z");
                format!("{} {}", row.kind, row.outcome)
            });
            assert_eq!(read.as_deref(), expected, "{code} {value} {status}");
        }
    }
}
