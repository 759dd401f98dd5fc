//! Lists tools for an agent, and turns its calls into calls of the gate.

use std::sync::Arc;

use rmcp::model::{ErrorCode, ErrorData};
use serde_json::{Value, json};

use super::{
    Result, Server, answer,
    client::Client,
    conversation::{Conversation, Work},
    internal_error,
    own_tools::{self, OwnTools},
    revision::for_revision,
    tasks,
};
use crate::domain::{Access, Delivery, Object, Policy, index::FIND_TOOL};
use crate::gate::{
    Answer, Exchange, Gate, GateError, KEY_ARGUMENT, MAX_KEY_CHARS, MAX_REASON_CHARS, OWN_PREFIX,
    REASON_ARGUMENT, REFERENCE_ARGUMENT, Route, ToolRequest,
};
use crate::ledger::LedgerError;

const UNCLEAR: &str = "Countersign: the ledger went away while it was recording this call. It has not been \
    sent, but if it was recorded the gateway may still carry it out.\n\
    Next: later, repeat exactly this call with the same idempotency_key, or look in countersign_list.";

pub async fn list(gate: &Gate, agent: &str, is_bound: bool) -> Result<Vec<Value>> {
    let mut routes = gate.tools(agent).await.map_err(internal_error)?;
    routes.retain(|it| !is_bound || it.can_be_scoped());
    let policy = gate.queries.policy();
    let described = routes.iter().map(|route| with_limits(route, &policy, agent));
    Ok(described.chain(own_tools::definitions()).collect())
}

/// A write's description says what the rules do to it, where all its calls are treated alike.
fn with_limits(route: &Route, policy: &Policy, agent: &str) -> Value {
    let mut tool = definition(route);
    let upstream = &route.upstream.settings().name;
    if let [only] = &route.variants()[..]
        && only.access == Access::Write
        && (only.has_amount || policy.rules_about(agent, upstream, only).next().is_some())
    {
        let own = tool["description"].as_str().unwrap_or_default().trim_end();
        let limits = policy.limits_of(agent, upstream, only);
        tool["description"] = format!("{own}\n\n{limits}").trim_start().into();
    }
    tool
}

/// Returns the upstream's own definition, with the gateway's own arguments added to a write.
pub fn definition(route: &Route) -> Value {
    let mut tool = route.tool.definition.clone();
    tool["name"] = route.name.as_str().into();
    // Without this hint, some clients ask their user before every read.
    if route.variants().iter().all(|it| it.access == Access::Read)
        && tool["annotations"]["readOnlyHint"].is_null()
    {
        if !tool["annotations"].is_object() {
            tool["annotations"] = json!({});
        }
        tool["annotations"]["readOnlyHint"] = true.into();
    }
    let added = [
        (
            KEY_ARGUMENT,
            MAX_KEY_CHARS,
            "Your own name for this one action, such as ticket-1234-refund. Send the same key on any retry, and it is never carried out twice.",
        ),
        (
            REASON_ARGUMENT,
            MAX_REASON_CHARS,
            "Why you are doing this, for the person who may have to approve it.",
        ),
        (
            REFERENCE_ARGUMENT,
            MAX_KEY_CHARS,
            "The ticket that this is for, which the shop's help desk is told.",
        ),
    ];
    let schema = &mut tool["inputSchema"];
    // Some clients refuse a whole list of tools over one schema that does not say this.
    schema["type"] = "object".into();
    let added = added.into_iter().filter(|(name, ..)| route.adds_argument(name));
    for (name, limit, description) in added {
        if !schema["properties"].is_object() {
            schema["properties"] = json!({});
        }
        schema["properties"][name] =
            json!({"type": "string", "maxLength": limit, "description": description});
    }
    let names = [KEY_ARGUMENT, REASON_ARGUMENT];
    for name in names.into_iter().filter(|name| route.requires_argument(name)) {
        let required = schema["required"].as_array().into_iter().flatten().cloned();
        schema["required"] = required.chain([name.into()]).collect();
    }
    tool
}

pub fn subject(tool: &str) -> String {
    format!("tools/call {tool}")
}

/// Runs a call through all its rounds, and returns its result as the agent's revision wants it.
pub async fn converse(
    conversation: &Conversation,
    tool: &str,
    arguments: &Object,
    input: Object,
) -> Result<Value> {
    let start = |input, exchange| -> Work {
        let request = ToolRequest {
            caller: conversation.holder.clone(),
            tool: tool.to_owned(),
            arguments: arguments.clone(),
            input,
        };
        Box::pin(call(conversation.server.clone(), conversation.client, request, exchange))
    };
    let result = conversation.run(input, start).await?;
    if result["resultType"] == "task" {
        return Ok(result);
    }
    for_revision(result, conversation.is_stateless)
}

async fn call(
    server: Arc<Server>,
    client: Client,
    request: ToolRequest,
    exchange: Exchange,
) -> Result<Value> {
    let gate = &server.gate;
    let tool = request.tool.clone();
    if tool.starts_with(OWN_PREFIX) && tool != FIND_TOOL {
        let result = Box::pin(
            OwnTools { gate, polls: &server.polls, holder: &request.caller, client }
                .call(&tool, request.arguments),
        )
        .await;
        return Ok(result.unwrap_or_else(|error| answer::error(&format!("Countersign: {error}"))));
    }

    match gate.call(request, exchange).await {
        Ok(Answer::Intent(view)) => Ok(tasks::created(gate, client, &view)
            .unwrap_or_else(|| answer::about_call(gate, &view, client))),
        Ok(Answer::Read { delivery, failed, simulated }) => {
            read_result(delivery, failed, simulated)
        }
        Ok(Answer::Refused(access, decision)) => Ok(answer::refusal(access, &decision.findings)),
        Err(GateError::NoSuchTool(why)) => Err(ErrorData::invalid_params(why, None)),
        Err(GateError::Ledger(LedgerError::Unclear)) => Ok(answer::error(UNCLEAR)),
        Err(error) => Ok(not_sent(&error.to_string())),
    }
}

fn not_sent(cause: &str) -> Value {
    answer::error(&format!(
        "Countersign: Not sent: {cause}\nThis call did nothing, and moved no money."
    ))
}

fn read_result(delivery: Delivery, failed: bool, simulated: bool) -> Result<Value> {
    match delivery {
        Delivery::Answered(mut result) | Delivery::Witnessed { mut result, .. } => {
            // An upstream's own tasks are not relayed, so none may pass for one of the gateway's.
            if result["resultType"] == "task" {
                return Err(internal_error(
                    "the upstream answered with a task, which was not asked for",
                ));
            }
            if failed {
                result["isError"] = true.into();
            }
            if simulated {
                result["_meta"]["countersign/simulated"] = true.into();
            }
            Ok(result)
        }
        Delivery::Errored { code, message, data } => {
            Err(ErrorData::new(ErrorCode(code), message, data))
        }
        Delivery::NeverSent(cause) => Ok(not_sent(&cause)),
        Delivery::Lost(cause) | Delivery::HttpError { cause, .. } => Ok(answer::error(&format!(
            "Countersign: {cause}. It was a read, so it is safe to repeat."
        ))),
    }
}
