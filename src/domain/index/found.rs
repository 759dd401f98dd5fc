//! What an agent is told of a payment that it has found.

use serde_json::{Value, json};

use crate::domain::{
    call::{Request, facts::Facts, finding::Kind},
    payment::intent::{Intent, Status, complete_facts},
    values::json::without_blanks,
};

/// `search` is the agent's own call, and `calls` are the gateway's on this payment and its disputes.
pub fn describe(search: &Request, id: &str, facts: Facts, calls: &[Intent]) -> Value {
    let mut request = Request { target: Some(id.to_owned()), facts: Some(facts), ..search.clone() };
    complete_facts(&mut request, calls);
    let facts = request.facts.unwrap_or_default();
    let sale = facts.sale.clone().unwrap_or_default();
    let disputes = facts.disputes.iter().map(|dispute| {
        json!({
            "dispute_id": dispute.id,
            "is_open": dispute.is_open,
            "reason": dispute.reason,
            "stage": dispute.stage,
            "respond_by": dispute.respond_by,
            "paid_back": dispute.paid_back,
        })
    });
    // A claim that the gateway has accepted is among its calls.
    let is_ours = |id: &str| {
        calls.iter().any(|it| it.status().counts() && it.request.target.as_deref() == Some(id))
    };
    let outside = Vec::from_iter(facts.outside.iter().filter(|refund| !is_ours(&refund.id)));
    // A call from the conversation of someone else says nothing of this payment.
    let is_foreign =
        |it: &Intent| it.findings.iter().any(|finding| finding.kind() == Kind::Foreign);
    let calls = calls
        .iter()
        .filter(|intent| !is_foreign(intent))
        .map(|intent| describe_call(search, intent));
    let mut payment = without_blanks(json!({
        "payment_id": id,
        "status": facts.status,
        "amount": facts.captured,
        "paid_at": facts.captured_at,
        "items": sale.items,
        "order": sale.order,
        "invoice": sale.invoice,
        "customer_name": sale.name,
        "customer_email": sale.email,
        "refunded": facts.refunded,
        "left": facts.left(),
        "left_at_most": facts.most_left().filter(|_| facts.left().is_none()),
        "refunded_outside_the_gateway": outside,
        "could_not_be_read": facts.gap,
    }));
    payment["disputes"] = disputes.map(without_blanks).collect();
    payment["calls"] = calls.map(without_blanks).collect();
    payment
}

/// The id of another agent's call, or of another conversation's, would be of no use to this one.
fn describe_call(search: &Request, intent: &Intent) -> Value {
    let request = &intent.request;
    let is_own = request.agent == search.agent
        && (search.bound_to.is_none() || request.bound_to == search.bound_to);
    json!({
        "id": is_own.then_some(&intent.id),
        "tool": request.call.tool,
        "status": intent.status(),
        "amount": request.amount,
        "lowered_from": request.original.as_ref().map(|asked| asked.amount),
        "at": intent.created_at,
        "provider_id": intent.provider_id.as_ref().filter(|_| intent.status() != Status::Failed),
        "reference": request.reference.as_ref().filter(|_| is_own),
        "note": intent.note,
    })
}
