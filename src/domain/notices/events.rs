//! What the shop's own systems are told of a write, so that a help desk can answer the customer.

use serde_json::json;

use super::{EVENTS, Notice, announce};
use crate::domain::{
    call::Access,
    decide::decider::Decider,
    payment::intent::{Intent, Status},
};

/// Queues the event for the status that an intent has just taken, if that status has one.
pub fn tell_of(decider: &mut Decider, intent: &Intent) {
    let event = match intent.status() {
        Status::Approved | Status::Submitted => return,
        Status::AwaitingApproval => "held",
        _ => "outcome",
    };
    if decider.policy.has_events && intent.request.access == Access::Write {
        let notice = Notice::Outcome { body: body(event, intent) };
        announce::queue(decider, EVENTS, Some(&intent.id), &notice);
    }
}

fn body(event: &str, intent: &Intent) -> String {
    let request = &intent.request;
    let sale = intent.sale();
    let yeses = intent.approvals.iter().filter(|_| intent.approved_by().is_some());
    let approved_by = Vec::from_iter(yeses.map(|yes| &yes.by.name));
    // A note is a person's if a person has ended the call, and otherwise the provider's or our own.
    let cause = match intent.status() {
        _ if intent.ended_by.is_some() => None,
        Status::AwaitingApproval | Status::Refused => Some(intent.why()),
        _ => intent.note.clone(),
    };
    let body = json!({
        "event": event,
        "id": intent.id,
        "status": intent.status(),
        "at": intent.changed_at,
        "expires_at": intent.status().is_waiting().then_some(intent.expires_at),
        "kind": intent.payment_kind(),
        "amount": request.amount,
        "lowered_from": request.original.as_ref().map(|asked| asked.amount),
        "provider_id": intent.provider_id,
        "target": request.target,
        "order": sale.order,
        "invoice": sale.invoice,
        "customer": request.customer(),
        "email": sale.email.or(request.bound_to.clone().filter(|name| name.contains('@'))),
        "reference": request.reference,
        "idempotency_key": request.idempotency_key,
        "agent": request.agent,
        "upstream": request.call.upstream,
        "environment": request.account.environment,
        "tool": request.call.tool,
        "hash": request.hash,
        "decided_by": intent.ended_by.as_ref().or(approved_by.last().copied()),
        "approved_by": approved_by,
        "note": intent.note.as_ref().filter(|_| intent.ended_by.is_some()),
        "cause": cause,
    });
    body.to_string()
}
