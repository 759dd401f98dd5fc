//! Shows a held call as an MCP task. A task has no state of its own: it is a view of its intent, and
//! has that intent's id. Nothing in here can approve.

use rmcp::model::{CreateTaskResult, DetailedTask, ErrorData, Task, TaskPayload, TaskStatus};
use serde_json::{Value, json};

use super::{Result, answer, client::Client, internal_error, own_tools, revision::for_revision};
use crate::domain::{Intent, Status};
use crate::gate::{Gate, IntentView};
use crate::ledger::KeyHolder;

const POLL_MILLIS: u64 = 2000;

/// The task that answers a call, if that call was held and has not ended.
pub fn created(gate: &Gate, client: Client, view: &IntentView) -> Option<Value> {
    let intent = &view.intent;
    let is_offered =
        client.takes_tasks && gate.queries.policy().tasks.are_for(&intent.request.agent);
    (is_offered && intent.was_held() && !intent.status().is_final())
        .then(|| answer::with_intent(json!(CreateTaskResult::new(task(view))), view))
}

pub async fn get(
    gate: &Gate,
    holder: &KeyHolder,
    client: Client,
    id: &str,
) -> Result<DetailedTask> {
    let view = gate.view(find(gate, holder, id).await?, false).await;
    let payload = match view.intent.status() {
        Status::Cancelled => TaskPayload::Cancelled,
        // Any end would invite a retry, so a call whose outcome is unknown is still working.
        status if !status.is_final() => TaskPayload::Working,
        _ => {
            let result = for_revision(answer::about_call(gate, &view, client), true)?;
            TaskPayload::Completed { result: result.as_object().cloned().unwrap_or_default() }
        }
    };
    Ok(DetailedTask::new(task(&view), payload))
}

/// The protocol wants this acknowledged even when it is too late. The task's message then says so.
pub async fn cancel(gate: &Gate, holder: &KeyHolder, id: &str) -> Result<()> {
    let intent = find(gate, holder, id).await?;
    gate.cancel(&intent.id).await.map(drop).map_err(internal_error)
}

/// Another agent's task, or another customer's, gets the same error as one that does not exist.
pub async fn find(gate: &Gate, holder: &KeyHolder, id: &str) -> Result<Intent> {
    let _slot = gate.take_own_tool_slot(&holder.agent).map_err(internal_error)?;
    let intent = match id.parse() {
        Ok(id) => own_tools::own(gate, holder, &id).await.map_err(internal_error)?,
        Err(_) => None,
    };
    intent
        .filter(Intent::was_held)
        .ok_or_else(|| ErrorData::invalid_params("there is no such task", None))
}

/// It has no time to live, since the ledger keeps every intent.
fn task(view: &IntentView) -> Task {
    let intent = &view.intent;
    let advice = match intent.status() {
        status if status.is_waiting() => " Do not send it again.",
        status if !status.is_final() => " It has been sent, so it can no longer be cancelled.",
        _ => "",
    };
    let [created, changed] = [intent.created_at, intent.changed_at].map(|at| format!("{at:.3}"));
    Task::new(intent.id.as_str(), TaskStatus::Working, created, changed)
        .with_status_message(format!("{}.{advice}", intent.summary()))
        .with_poll_interval_ms(POLL_MILLIS)
}
