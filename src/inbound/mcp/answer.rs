//! Puts the gate's answers into the words and shapes that an agent gets.

use serde_json::{Value, json};

use crate::domain::{Access, Finding, Intent, Status, decisive, finding::Kind, visible};
use crate::gate::IntentView;

/// Builds an error result of the gateway's own. It has no `structuredContent`, which clients
/// would check against the tool's output schema.
pub fn error(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": true})
}

pub fn success(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}], "isError": false})
}

pub fn reasons(findings: &[Finding]) -> String {
    let mut messages: Vec<&str> = decisive(findings).map(Finding::agent_message).collect();
    messages.dedup();
    messages.iter().map(|message| format!("\n- {message}")).collect()
}

/// Answers a refused call that has no intent: a read, or a write in a flood of refusals.
pub fn refusal(access: Access, findings: &[Finding]) -> Value {
    let mut result = error(&format!("Countersign refused this {access}:{}", reasons(findings)));
    if access == Access::Write {
        result["_meta"]["countersign/intent"] =
            json!({"status": Status::Refused, "replayed": false});
    }
    result
}

/// Answers a write. A first, plain success is the upstream's own result with only `_meta` added.
pub fn about_call(view: &IntentView) -> Value {
    let intent = &view.intent;
    let is_plain = intent.status() == Status::Confirmed && !view.replayed && intent.note.is_none();
    match intent.question().filter(|_| intent.ended_by.is_none()) {
        Some(question) => with_intent(question.clone(), view),
        _ => shape(view, !is_plain),
    }
}

pub fn about_status(view: &IntentView) -> Value {
    shape(view, true)
}

fn shape(view: &IntentView, explain: bool) -> Value {
    let intent = &view.intent;
    let text = explanation(view);
    // Once a person has resolved the call, the upstream's result is out of date.
    let result =
        intent.result.clone().filter(|it| intent.ended_by.is_none() && it["content"].is_array());
    let Some(mut result) = result else { return with_intent(error(&text), view) };
    if let Some(content) = result["content"].as_array_mut().filter(|_| explain) {
        content.push(json!({"type": "text", "text": text}));
    }
    if !matches!(intent.status(), Status::Confirmed | Status::Pending) {
        result["isError"] = true.into();
        // Some clients check even an error's structured content against the output schema.
        result.as_object_mut().map(|fields| fields.remove("structuredContent"));
    }
    with_intent(result, view)
}

fn with_intent(mut result: Value, IntentView { intent, replayed, .. }: &IntentView) -> Value {
    result["_meta"]["countersign/intent"] = json!({
        "id": intent.id,
        "status": intent.status(),
        "hash": intent.request.hash,
        "replayed": replayed,
        "simulated": intent.request.is_simulated(),
    });
    result
}

fn explanation(view: &IntentView) -> String {
    let IntentView { intent, replayed, undelivered, is_halted } = view;
    let (id, status) = (&intent.id, intent.status());
    let mut lines = vec![format!("Countersign: {} (id {id}, status {status}).", intent.summary())];
    if matches!(status, Status::Refused | Status::AwaitingApproval) {
        lines.push(format!("Why:{}", reasons(&intent.findings)));
    }
    lines.extend(intent.note.as_deref().map(|note| format!("Note: {}", visible(note))));
    lines.push(intent.effect().to_owned());
    if intent.request.is_simulated() {
        lines.push("This is the simulator, so no money is real.".to_owned());
    }
    if !undelivered.is_empty() {
        let channels = undelivered.iter().map(|it| &*it.channel).collect::<Vec<_>>().join(", ");
        let is_failing = undelivered.iter().any(|it| it.last_error.is_some());
        let state = if is_failing {
            "sending it has failed, and is being retried"
        } else {
            "it is on its way"
        };
        lines.push(format!("The approvers' notice is not delivered yet ({channels}): {state}."));
    }
    if *is_halted {
        lines.push("Writes are halted, so it waits until they are resumed.".to_owned());
    }
    if *replayed {
        lines.push(
            "This is a replay of your earlier identical call, and nothing new was sent.".to_owned(),
        );
    }
    if *replayed && intent.status() == Status::Confirmed {
        let advice = "To make a real second payment, call again with a new idempotency_key; a person may have to approve it.";
        lines.push(advice.to_owned());
    }
    lines.extend(next_step(intent).map(|step| format!("Next: {step}")));
    lines.join("\n")
}

fn next_step(intent: &Intent) -> Option<String> {
    let check = format!("call countersign_status with id \"{}\" and wait_seconds", intent.id);
    let has = |kind| intent.findings.iter().any(|it| it.kind() == kind);
    Some(match intent.status() {
        Status::Confirmed => return None,
        Status::AwaitingApproval => format!(
            "do not send it again, or split it up. If a person approves it before {:.0}, the gateway \
             runs it for you. Tell the user that it awaits approval, and {check} for the result.",
            intent.expires_at
        ),
        Status::Approved | Status::Submitted | Status::Pending => format!("do not send it again; {check}."),
        Status::Unknown => format!(
            "do not send it again in any form, since that could pay twice. Tell the user that it is \
             being checked, and later {check}."
        ),
        Status::Refused if has(Kind::Halt) => "tell the user. It can be sent again once a person has resumed writes.".to_owned(),
        Status::Refused if has(Kind::KeyPaid) => "do not send it again in any form, since that could pay twice. Tell the user.".to_owned(),
        Status::Refused => "if the call is malformed, correct it. If a limit stopped it, do not split it up; tell the user.".to_owned(),
        Status::Denied => "do not try it again, or in another form. Tell the user.".to_owned(),
        Status::Failed | Status::Expired | Status::Cancelled => "it is safe to call again if it is still wanted.".to_owned(),
    })
}
