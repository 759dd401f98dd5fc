//! Implements the four tools that the gateway adds. None of them can approve anything.

use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    answer::{self, error, reasons, success},
    client::{Client, LONGEST_WAIT_SECONDS},
    polls::Polls,
};
use crate::domain::{
    Intent, IntentId, Object, Preview, Status, Verdict, clipped, values::json::whole_number,
    visible,
};
use crate::gate::{
    Gate, GateError, ToolRequest,
    inspect::{CLIENT_ARGUMENTS, drop_ignored},
};
use crate::ledger::{Filter, KeyHolder};

const LISTED: u32 = 50;

type ToolResult = Result<Value, GateError>;

pub fn definitions() -> Vec<Value> {
    let id = json!({"type": "string", "description": "The intent's id, which starts with cs_."});
    let tool = |name: &str, description: &str, read_only, properties, required: &[&str]| {
        json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
            "annotations": {"readOnlyHint": read_only},
        })
    };
    let wait = json!({
        "type": "integer",
        "minimum": 0,
        "description": format!("How long to wait for it to end. Use the number that the call's answer gave. The most is {LONGEST_WAIT_SECONDS}."),
    });
    vec![
        tool(
            "countersign_status",
            "Shows where one of your write calls stands, and its result once it has run. Use it to follow a \
             held call, and always before retrying a write. If you do retry, reuse the same idempotency_key.",
            true,
            json!({"id": id, "wait_seconds": wait}),
            &["id"],
        ),
        tool(
            "countersign_list",
            "Lists your latest write calls with their ids, statuses and idempotency keys. If a call timed \
             out or you lost its id, look here before any retry: it may already have paid.",
            true,
            json!({
                "payment": {"type": "string", "description": "Only the calls on this payment or other record, by its id."},
                "status": {"type": "string", "enum": Status::ALL},
            }),
            &[],
        ),
        tool(
            "countersign_cancel",
            "Withdraws one of your calls that has not been sent yet.",
            false,
            json!({"id": id}),
            &["id"],
        ),
        tool(
            "countersign_check",
            "Says whether a call would pass, wait for a person or be refused, and why. Nothing is sent or reserved.",
            true,
            json!({
                "tool": {"type": "string", "description": "The tool's name."},
                "arguments": {"type": "object", "description": "The arguments that you would give it."},
            }),
            &["tool"],
        ),
    ]
}

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", deny_unknown_fields)]
enum OwnCall {
    #[serde(rename = "countersign_status")]
    Status { id: IntentId, wait_seconds: Option<u64> },
    #[serde(rename = "countersign_list")]
    List { payment: Option<String>, status: Option<Status> },
    #[serde(rename = "countersign_cancel")]
    Cancel { id: IntentId },
    #[serde(rename = "countersign_check")]
    Check { tool: String, arguments: Option<Object> },
}

/// One call of one of these tools.
pub struct OwnTools<'a> {
    pub gate: &'a Gate,
    pub polls: &'a Polls,
    pub holder: &'a KeyHolder,
    pub client: Client,
}

impl OwnTools<'_> {
    pub async fn call(self, name: &str, mut arguments: Object) -> ToolResult {
        let Self { gate, holder, .. } = self;
        let slot = gate.take_own_tool_slot(&holder.agent)?;
        drop_ignored(&mut arguments, &CLIENT_ARGUMENTS, |_| false);
        if let Some(wait) = arguments.get_mut("wait_seconds")
            && let Some(seconds) = whole_number(wait)
        {
            *wait = seconds.into();
        }
        // Parse from text with the name first, so that serde need not buffer the arguments' numbers.
        let text =
            format!(r#"{{"name":{},"arguments":{}}}"#, json!(name), Value::Object(arguments));
        match serde_json::from_str(&text) {
            Ok(OwnCall::Status { id, wait_seconds }) => {
                // If no waiting slot is free, answer at once, so that waits never block other calls.
                let waiting = wait_seconds
                    .and_then(|seconds| Some((seconds, gate.take_waiting_slot(&holder.agent)?)));
                let (seconds, _slot) = waiting.unwrap_or((0, slot));
                self.status(&id, seconds).await
            }
            Ok(OwnCall::List { payment, status }) => list(gate, holder, payment, status).await,
            Ok(OwnCall::Cancel { id }) => self.cancel(&id).await,
            Ok(OwnCall::Check { tool, arguments }) => {
                check(gate, holder, tool, arguments.unwrap_or_default()).await
            }
            Err(why) => {
                let why = why.to_string().replace("\nhelp: ", "; ");
                let why = why.split(" at line ").next().unwrap_or_default();
                Ok(error(&format!("Countersign: {}", visible(&clipped(why, 300)))))
            }
        }
    }

    async fn status(&self, id: &IntentId, wait_seconds: u64) -> ToolResult {
        let Self { gate, polls, holder, client } = *self;
        let deadline = Instant::now() + Duration::from_secs(wait_seconds.min(LONGEST_WAIT_SECONDS));
        if holder.customer.is_some() && own(gate, holder, id).await?.is_none() {
            return Ok(not_yours(id));
        }
        let mut news = gate.queries.news();
        // Only the status is polled, since an intent can be large.
        while Instant::now() < deadline
            && gate.queries.status(id, &holder.agent).await?.is_some_and(|it| !it.is_final())
        {
            let _ = timeout_at(deadline, news.next()).await;
        }
        let Some(intent) = own(gate, holder, id).await? else { return Ok(not_yours(id)) };
        let view = gate.view(intent, false).await;
        Ok(match view.intent.status() {
            Status::AwaitingApproval => answer::still_waiting(&view, client, polls.is_enough(id)),
            _ => answer::about_status(&view, client),
        })
    }

    async fn cancel(&self, id: &IntentId) -> ToolResult {
        if own(self.gate, self.holder, id).await?.is_none() {
            return Ok(not_yours(id));
        }
        let ruling = self.gate.cancel(id).await?;
        let mut result = self.status(id, 0).await?;
        result["isError"] = ruling.is_err().into();
        if let (Err(objection), Some(content)) = (ruling, result["content"].as_array_mut()) {
            let text = format!("It was not cancelled; {objection}.");
            content.insert(0, json!({"type": "text", "text": text}));
        }
        Ok(result)
    }
}

fn can_see(holder: &KeyHolder, intent: &Intent) -> bool {
    intent.request.agent == holder.agent
        && (holder.customer.is_none() || intent.request.is_bound_to(holder.customer.as_deref()))
}

/// An intent of another agent, or of another customer's conversation, looks the same as none at all.
pub async fn own(
    gate: &Gate,
    holder: &KeyHolder,
    id: &IntentId,
) -> Result<Option<Intent>, GateError> {
    Ok(gate.queries.intent(id).await?.filter(|intent| can_see(holder, intent)))
}

fn not_yours(id: &IntentId) -> Value {
    error(&format!("Countersign: you have no intent {id}. Use countersign_list to see yours."))
}

async fn list(
    gate: &Gate,
    holder: &KeyHolder,
    payment: Option<String>,
    status: Option<Status>,
) -> ToolResult {
    let target = payment.map(|id| clipped(id.trim(), 300).replace('\0', "").to_uppercase());
    let filter = Filter {
        target: target.filter(|id| !id.is_empty()),
        statuses: Vec::from_iter(status),
        agent: Some(holder.agent.clone()),
        bound_to: holder.customer.clone(),
        newest_first: true,
        limit: LISTED,
        ..Filter::default()
    };
    let row = |intent: &Intent| {
        let request = &intent.request;
        json!({
            "id": intent.id,
            "status": intent.status(),
            "tool": request.call.tool,
            "target": request.target,
            "amount": request.amount,
            "idempotency_key": request.idempotency_key,
            "reference": request.reference,
            "created_at": intent.created_at,
            "simulated": request.is_simulated(),
        })
    };
    let rows: Vec<Value> = gate
        .queries
        .intents(filter)
        .await?
        .intents
        .iter()
        .filter(|it| can_see(holder, it))
        .map(row)
        .collect();
    Ok(success(&json!({"intents": rows}).to_string()))
}

async fn check(gate: &Gate, holder: &KeyHolder, tool: String, arguments: Object) -> ToolResult {
    let request = ToolRequest { caller: holder.clone(), tool, arguments, input: Object::new() };
    let (verdict, text) = match gate.dry_run(request).await? {
        Preview::Replay(intent) => (
            "replay",
            format!("be answered as a replay of {}, which is {}.", intent.id, intent.status()),
        ),
        Preview::Decision(decision) => {
            let fate = match decision.verdict {
                Verdict::Allow => "pass",
                Verdict::Ask => "wait for a person",
                Verdict::Refuse => "be refused",
            };
            (decision.verdict.as_str(), format!("{fate}:{}", reasons(&decision.findings)))
        }
    };
    let mut result =
        success(&format!("Countersign: nothing was sent. Right now, this call would {text}"));
    result["_meta"]["countersign/verdict"] = verdict.into();
    Ok(result)
}
