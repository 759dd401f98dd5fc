//! Makes refunds, ends them later, and holds an agent's for Stripe's own approval.

use serde_json::{Value, json};

use super::{
    Handled, Records, Reply, Request,
    wire::{self, error, find, is_on, save, text, units},
};

const REASONS: [&str; 3] = ["duplicate", "fraudulent", "requested_by_customer"];
const PARAMETERS: [&str; 5] = ["charge", "payment_intent", "amount", "reason", "metadata"];

/// With no amount, it refunds all that is left.
pub fn create(records: &Records, parameters: &Value, request: &Request) -> Handled {
    let mut names = parameters.as_object().into_iter().flat_map(|all| all.keys());
    if let Some(name) =
        names.find(|name| !PARAMETERS.contains(&name.split('[').next().unwrap_or(name)))
    {
        return Err(error(
            400,
            Some("parameter_unknown"),
            &format!("Received unknown parameter: {name}"),
        ));
    }
    if !parameters["reason"].is_null() && !REASONS.contains(&text(&parameters["reason"])) {
        return Err(error(
            400,
            None,
            &format!("Invalid reason: must be one of {}", REASONS.join(", ")),
        ));
    }
    let charge = charge_in(records, parameters)?;
    let id = text(&charge["id"]);
    let left = units(&charge["amount_captured"]) - refunded(records, id, false)?;
    let amount = match &parameters["amount"] {
        Value::Null => left,
        amount => wire::integer(amount).filter(|units| *units > 0).ok_or_else(|| {
            error(400, Some("parameter_invalid_integer"), "Invalid positive integer")
        })?,
    };
    if records.children("disputes", id)?.iter().any(|it| it["is_charge_refundable"] == false) {
        return Err(error(
            400,
            Some("charge_disputed"),
            &format!("Charge {id} has been charged back; cannot issue a refund."),
        ));
    }
    if left == 0 {
        return Err(error(
            400,
            Some("charge_already_refunded"),
            &format!("Charge {id} has already been refunded."),
        ));
    }
    if amount > left {
        let message = format!(
            "Refund amount ({amount}) is greater than unrefunded amount on charge ({left})"
        );
        return Err(error(400, None, &message));
    }
    let refund = json!({
        "id": wire::new_id("re"), "object": "refund", "parent": id, "charge": id,
        "payment_intent": charge["payment_intent"], "amount": amount, "currency": charge["currency"],
        "created": request.now.as_second(), "reason": parameters["reason"],
        "metadata": parameters.get("metadata").unwrap_or(&json!({})),
        "status": if request.leave_pending { "pending" } else { "succeeded" },
    });
    store(records, refund)
}

/// Even a refund that has succeeded can fail.
pub fn end(records: &Records, id: &str, status: &str) -> Handled {
    let mut refund = find(records, "refunds", id)?;
    refund["status"] = status.into();
    if status == "failed" {
        refund["failure_reason"] = "expired_or_canceled_card".into();
    }
    store(records, refund)
}

/// The request must outlast the error that announces it, so this is not an `Err`.
pub fn hold(records: &Records, request: &Request) -> Handled {
    let id = wire::new_id("apreq");
    let held = json!({"id": id, "object": "v2.core.approval_request", "status": "requires_review"});
    save(records, "approvals", &held)?;
    records.put("held_parameters", &id, &request.body)?;
    let message = format!("This action requires approval. Approval Request {id} has been created.");
    let mut reply = error(400, Some("approval_required"), &message);
    reply.body["error"]["approval_request"] = held;
    Ok(reply)
}

/// Stripe makes the refund by itself once it is approved.
pub fn end_approval(records: &Records, request: &Request, id: &str, status: &str) -> Handled {
    let mut approval = find(records, "approvals", id)?;
    approval["status"] = status.into();
    if status.ends_with("succeeded") {
        let refund = create(records, &find(records, "held_parameters", id)?, request)?.body;
        approval["status_details"] = json!({status: {"result": {"id": refund["id"]}}});
    }
    save(records, "approvals", &approval)?;
    Ok(Reply::new(200, approval))
}

fn charge_in(records: &Records, parameters: &Value) -> Result<Value, Reply> {
    match (parameters["charge"].as_str(), parameters["payment_intent"].as_str()) {
        (Some(charge), _) => find(records, "charges", charge),
        (None, Some(intent)) => find(
            records,
            "charges",
            text(&find(records, "payment_intents", intent)?["latest_charge"]),
        ),
        (None, None) => Err(error(400, None, "Missing required param: charge or payment_intent.")),
    }
}

/// Whether Stripe's total falls when a refund fails is not known, so a setting offers both.
fn store(records: &Records, refund: Value) -> Handled {
    save(records, "refunds", &refund)?;
    let id = text(&refund["charge"]);
    let mut charge = find(records, "charges", id)?;
    let total = refunded(records, id, is_on(records, "counts_failed_refunds")?)?;
    charge["amount_refunded"] = total.into();
    charge["refunded"] = (total >= units(&charge["amount_captured"])).into();
    save(records, "charges", &charge)?;
    Ok(Reply::new(200, refund))
}

fn refunded(records: &Records, charge: &str, with_failed: bool) -> Result<i64, Reply> {
    let counts =
        |refund: &&Value| with_failed || !["failed", "canceled"].contains(&text(&refund["status"]));
    Ok(records
        .children("refunds", charge)?
        .iter()
        .filter(counts)
        .map(|it| units(&it["amount"]))
        .sum())
}
