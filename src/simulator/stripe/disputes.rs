//! Opens and closes chargebacks, as a card's issuer would.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    Handled, Records, Reply,
    wire::{self, error, find, save, units},
};

const FEE: i64 = 1500;
const SECONDS_TO_RESPOND: i64 = 10 * 24 * 3600;

/// The money and a fee leave the balance at once.
pub fn open(records: &Records, charge: &str, now: Timestamp) -> Handled {
    let mut charge = find(records, "charges", charge)?;
    let amount = units(&charge["amount_captured"]) - units(&charge["amount_refunded"]);
    let dispute = json!({
        "id": wire::new_id("du"), "object": "dispute", "parent": charge["id"], "charge": charge["id"],
        "payment_intent": charge["payment_intent"], "amount": amount, "currency": charge["currency"],
        "created": now.as_second(), "status": "needs_response", "reason": "product_not_received",
        "is_charge_refundable": false, "livemode": false,
        "evidence_details": {"due_by": now.as_second() + SECONDS_TO_RESPOND},
        "balance_transactions": [adjustment(&charge["currency"], -amount, FEE, now)],
    });
    charge["disputed"] = true.into();
    save(records, "charges", &charge)?;
    save(records, "disputes", &dispute)?;
    Ok(Reply::new(201, dispute))
}

/// The charge's `disputed` stays true.
pub fn close(records: &Records, id: &str, status: &str, now: Timestamp) -> Handled {
    let mut dispute = find(records, "disputes", id)?;
    match status {
        "lost" => {}
        "won" => {
            let back = adjustment(&dispute["currency"], units(&dispute["amount"]), 0, now);
            dispute["balance_transactions"] = json!([dispute["balance_transactions"][0], back]);
            dispute["is_charge_refundable"] = true.into();
        }
        _ => return Err(error(400, None, "A dispute ends as won or lost.")),
    }
    dispute["status"] = status.into();
    save(records, "disputes", &dispute)?;
    Ok(Reply::new(200, dispute))
}

fn adjustment(currency: &Value, amount: i64, fee: i64, at: Timestamp) -> Value {
    json!({
        "id": wire::new_id("txn"), "object": "balance_transaction", "type": "adjustment",
        "amount": amount, "fee": fee, "net": amount - fee, "currency": currency, "created": at.as_second(),
    })
}
