//! Simulates PayPal's invoices.

use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request,
    wire::{self, find, not_found, require, text},
};

pub fn route(records: &Records, request: &Request, path: &[&str]) -> Handled {
    let link = |id: &str| wire::link(request, &format!("/v2/invoicing/invoices/{id}"));
    match (request.method.as_str(), path) {
        ("GET", []) => Ok(wire::page(request, "items", records.all("invoices")?, 20)),
        ("GET", [id]) => Ok(Reply::new(200, find(records, "invoices", id)?)),
        ("POST", []) => {
            let id = format!("INV2-{}", wire::new_id());
            wire::save(records, "invoices", &wire::new_record(request, &id, "DRAFT")?)?;
            Ok(Reply::new(201, link(&id)))
        }
        ("POST", [id, action]) => {
            let mut invoice = find(records, "invoices", id)?;
            let (from, to, reply): (&[&str], _, _) = match *action {
                "send" => (&["DRAFT", "SENT"], "SENT", Reply::new(200, link(id))),
                "remind" => (&["SENT"], "SENT", Reply::new(204, Value::Null)),
                "cancel" => (&["SENT"], "CANCELLED", Reply::new(204, Value::Null)),
                "generate-qr-code" => {
                    let message = "The simulator draws no QR code.";
                    return Ok(Reply::new(200, json!({"message": message, "links": [link(id)]})));
                }
                _ => return Err(not_found()),
            };
            let is_allowed = from.contains(&text(&invoice["status"]));
            require(is_allowed, "INVALID_INVOICE_STATUS", "The invoice's status rules this out.")?;
            invoice["status"] = to.into();
            wire::save(records, "invoices", &invoice)?;
            Ok(reply)
        }
        _ => Err(not_found()),
    }
}
