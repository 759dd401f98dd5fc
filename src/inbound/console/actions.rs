//! What a signed-in approver can do. The ledger decides whether they may.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Path, State},
    http::StatusCode,
    response::{IntoResponse, Redirect},
};

use super::{
    Console,
    guard::Visit,
    intent::{self, parse_id},
    page::{Shown, Trouble},
    queue,
};
use crate::config::is_plain_name;
use crate::domain::{code::Code, intent::IntentId, text::sentence};
use crate::ledger::{Approve, Objection, Ruling};

/// With no code, a fresh one goes to the channels.
pub async fn approve(
    State(console): State<Arc<Console>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<String>,
) -> Shown {
    let (id, code) = (parse_id(&id)?, visit.form.get("code").map(Code::from_typed));
    let ruling =
        console.ledger.approve(&id, Approve { by: visit.decider()?, code, round: None }).await?;
    after_ruling(&console, &visit, &id, ruling).await
}

pub async fn deny(
    State(console): State<Arc<Console>>,
    Extension(visit): Extension<Visit>,
    Path(id): Path<String>,
) -> Shown {
    let (id, note) = (parse_id(&id)?, visit.form.get("note").map(str::to_owned));
    let ruling = console.ledger.deny(&id, visit.decider()?, note).await?;
    after_ruling(&console, &visit, &id, ruling).await
}

pub async fn halt(
    State(console): State<Arc<Console>>,
    Extension(visit): Extension<Visit>,
) -> Shown {
    after_switch(console.ledger.halt(agent(&visit)?, visit.decider()?).await?)
}

pub async fn resume(
    State(console): State<Arc<Console>>,
    Extension(visit): Extension<Visit>,
) -> Shown {
    let code = visit.form.get("code").map(Code::from_typed);
    after_switch(console.ledger.resume(agent(&visit)?, visit.decider()?, code).await?)
}

async fn after_ruling(console: &Console, visit: &Visit, id: &IntentId, ruling: Ruling) -> Shown {
    let (status, message) = match ruling {
        Ok(_) => return Ok(Redirect::to(&queue::address(Some(id))).into_response()),
        Err(Objection::CodeSent) => (
            StatusCode::ACCEPTED,
            "A fresh code is on its way to the approvers' channels.".to_owned(),
        ),
        Err(objection) => (status_of(&objection), sentence(&objection.to_string())),
    };
    Ok((status, intent::page(console, visit, id, Some(message)).await?).into_response())
}

fn after_switch(result: Result<String, Objection>) -> Shown {
    match result {
        Ok(_) | Err(Objection::CodeSent) => Ok(Redirect::to("/console/overview").into_response()),
        Err(objection) => {
            Err(Trouble::new(status_of(&objection), sentence(&objection.to_string())))
        }
    }
}

fn status_of(objection: &Objection) -> StatusCode {
    if matches!(objection, Objection::Unfit(_)) {
        StatusCode::FORBIDDEN
    } else {
        StatusCode::CONFLICT
    }
}

fn agent(visit: &Visit) -> Result<Option<String>, Trouble> {
    match visit.form.get("agent") {
        Some(name) if !is_plain_name(name) => Err(Trouble::new(
            StatusCode::BAD_REQUEST,
            "An agent's name has up to 64 letters, digits, _ and -.",
        )),
        name => Ok(name.map(str::to_owned)),
    }
}
