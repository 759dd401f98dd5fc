//! Puts the gate's answers into the words and shapes that an agent gets.

use serde_json::{Value, json};

use super::client::Client;
use crate::domain::{
    Access, Finding, Intent, Reading, Status, call::finding::Kind, decisive, visible,
};
use crate::gate::{Gate, IntentView};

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

/// Answers a write. A first success that has moved no money is the upstream's own result, with only
/// `_meta` added.
pub fn about_call(gate: &Gate, view: &IntentView, client: Client) -> Value {
    let intent = &view.intent;
    if let Some(question) = intent.question().filter(|_| intent.ended_by.is_none()) {
        return with_intent(question.clone(), view);
    }
    let is_plain = intent.status() == Status::Confirmed
        && !view.replayed
        && intent.note.is_none()
        && !intent.request.moves_money;
    let text = explanation(view, client);
    let mut result = shape(view, &text, !is_plain);
    // A payment that was found in the provider's records has no result to replay. Only a tool that
    // must return structured content cannot then be answered as a success.
    if intent.status() == Status::Confirmed
        && intent.result.is_none()
        && gate.may_return(&intent.request.call, &Value::Null)
    {
        result["isError"] = false.into();
    }
    // A client that shows only the structured part must not take a replay for a second success, or a
    // lowered payment for a whole one.
    if (view.replayed || intent.request.original.is_some())
        && let Some(structured) = result.get_mut("structuredContent")
    {
        let mut marked = structured.clone();
        mark(&mut marked, view, &text);
        if marked.is_object() && gate.may_return(&intent.request.call, &marked) {
            *structured = marked;
        } else if view.replayed {
            make_error(&mut result);
        }
    }
    result
}

/// Some frameworks end a run at a tool's second error in a row, which polling would soon reach.
pub fn about_status(view: &IntentView, client: Client) -> Value {
    let text = explanation(view, client);
    let mut result = shape(view, &text, true);
    result.get_mut("structuredContent").into_iter().for_each(|it| mark(it, view, &text));
    if !view.intent.status().is_final() || view.intent.has_run() {
        result["isError"] = false.into();
    }
    result
}

/// The status of a call that still waits for a person, in one line. Its agent has had the reasons.
pub fn still_waiting(view: &IntentView, client: Client, is_enough: bool) -> Value {
    let next = match is_enough {
        true => "Stop checking. Tell the user that a person will decide, and that it then runs by \
                 itself. Check again when they come back."
            .to_owned(),
        false => format!("Check again with wait_seconds {}.", client.wait_seconds),
    };
    let late = undelivered(view).map(|line| format!(" {line}")).unwrap_or_default();
    with_intent(success(&format!("Countersign: Still awaiting_approval.{late} {next}")), view)
}

fn mark(structured: &mut Value, view: &IntentView, text: &str) {
    if let Value::Object(fields) = structured {
        let status = view.intent.status();
        fields.insert(
            "countersign".to_owned(),
            json!({"status": status, "replayed": view.replayed, "text": text}),
        );
    }
}

/// Some clients check even an error's structured content against the output schema.
fn make_error(result: &mut Value) {
    result["isError"] = true.into();
    result.as_object_mut().map(|fields| fields.remove("structuredContent"));
}

fn shape(view: &IntentView, text: &str, explain: bool) -> Value {
    let intent = &view.intent;
    // Once a person has resolved the call, the upstream's result is out of date.
    let result =
        intent.result.clone().filter(|it| intent.ended_by.is_none() && it["content"].is_array());
    let Some(mut result) = result else { return with_intent(error(text), view) };
    if let Some(content) = result["content"].as_array_mut().filter(|_| explain) {
        content.push(json!({"type": "text", "text": text}));
    }
    if !matches!(intent.status(), Status::Confirmed | Status::Pending) {
        make_error(&mut result);
    }
    with_intent(result, view)
}

pub fn with_intent(mut result: Value, IntentView { intent, replayed, .. }: &IntentView) -> Value {
    result["_meta"]["countersign/intent"] = json!({
        "id": intent.id,
        "status": intent.status(),
        "hash": intent.request.hash,
        "replayed": replayed,
        "simulated": intent.request.is_simulated(),
    });
    if let Some(original) = &intent.request.original {
        let meta = &mut result["_meta"]["countersign/intent"];
        (meta["amount"], meta["lowered_from"]) =
            (json!(intent.request.amount), json!(original.amount));
    }
    result
}

fn undelivered(IntentView { undelivered, .. }: &IntentView) -> Option<String> {
    let channels = Vec::from_iter(undelivered.iter().map(|it| &*it.channel)).join(", ");
    let state = match undelivered.iter().any(|it| it.last_error.is_some()) {
        true => "sending it has failed, and is being retried",
        false => "it is on its way",
    };
    let line = format!("The approvers' notice is not delivered yet ({channels}): {state}.");
    (!undelivered.is_empty()).then_some(line)
}

fn explanation(view: &IntentView, client: Client) -> String {
    let IntentView { intent, replayed, is_halted, reading, .. } = view;
    let (id, status) = (&intent.id, intent.status());
    let mut lines = vec![format!("Countersign: {} (id {id}, status {status}).", intent.summary())];
    lines.extend(
        intent.request.amount.filter(|_| intent.has_run()).map(|sum| format!("Amount: {sum}.")),
    );
    if matches!(status, Status::Refused | Status::AwaitingApproval) {
        lines.push(format!("Why:{}", reasons(&intent.findings)));
    }
    lines.extend(intent.note.as_deref().map(|note| format!("Note: {}", visible(note))));
    lines.extend(
        intent
            .lowering()
            .map(|it| format!("{it} Tell the user that amount, and do not ask for the rest.")),
    );
    lines.push(intent.effect().to_owned());
    if intent.request.is_simulated() {
        lines.push("This is the simulator, so no money is real.".to_owned());
    }
    lines.extend(undelivered(view));
    if *is_halted {
        lines.push("Writes are halted, so it waits until they are resumed.".to_owned());
    }
    if *replayed {
        lines.push(
            "This is a replay of your earlier identical call, and nothing new was sent.".to_owned(),
        );
    }
    if *replayed && intent.status() == Status::Confirmed && intent.request.original.is_none() {
        let advice = "To make a real second payment, call again with a new idempotency_key; a person may have to approve it.";
        lines.push(advice.to_owned());
    }
    lines.extend(next_step(intent, reading.as_ref(), client).map(|step| format!("Next: {step}")));
    lines.join("\n")
}

fn next_step(intent: &Intent, reading: Option<&Reading>, client: Client) -> Option<String> {
    if let Some(advice) = reading.and_then(|it| it.advice.clone()) {
        return Some(advice);
    }
    let check = format!(
        "call countersign_status with id \"{}\" and wait_seconds {}",
        intent.successor.as_ref().unwrap_or(&intent.id),
        client.wait_seconds
    );
    let has = |kind| intent.findings.iter().any(|it| it.kind() == kind);
    Some(match intent.status() {
        Status::Confirmed => return None,
        Status::AwaitingApproval => format!(
            "do not send it again, and do not split it into smaller calls. If a person approves it \
             before {:.0}, the gateway runs it for you. \
             Tell the user that it awaits approval, and {check} for the result.",
            intent.expires_at
        ),
        Status::Approved | Status::Submitted | Status::Pending => format!("do not send it again; {check}."),
        Status::Unknown => format!(
            "do not send it again in any form, since that could pay twice. Tell the user that it is \
             being checked, and later {check}."
        ),
        Status::Refused if decisive(&intent.findings).all(|it| it.kind() == Kind::Halt) => "tell the user. It can be sent again once a person has resumed writes.".to_owned(),
        Status::Refused if has(Kind::KeyPaid) => "do not send it again in any form, since that could pay twice. Tell the user.".to_owned(),
        Status::Refused if has(Kind::TooManyHeld) => "tell the user that it cannot be taken yet, and send it again later. Leave the calls that wait as they are.".to_owned(),
        Status::Refused => "if the call is malformed, correct it. If a limit stopped it, do not split it up; tell the user.".to_owned(),
        Status::Denied => "do not try it again in any form. Tell the user.".to_owned(),
        Status::Expired if intent.successor.is_some() => format!("do not send it again; {check}."),
        Status::Failed if intent.ended_by.is_some() => "if it is still wanted, call again; a person will have to approve it.".to_owned(),
        Status::Failed if intent.provider_id.is_some() || reading.is_some_and(|it| !it.is_transient) => {
            "the provider turned it down, so the same call would fail again. If it was wrong, correct it; \
             otherwise tell the user.".to_owned()
        }
        Status::Failed | Status::Expired | Status::Cancelled => "it is safe to call again if it is still wanted.".to_owned(),
    })
}
