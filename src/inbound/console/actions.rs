//! Handles an approver's actions. The ledger decides whether they are allowed.

use axum::{
    extract::Path,
    http::StatusCode,
    response::{IntoResponse, Redirect},
};

use super::{
    Console, Shared, User,
    guard::SignedIn,
    intent::{self, parse_id},
    page::{ErrorPage, Shown},
    queue,
};
use crate::config::is_plain_name;
use crate::domain::{Code, IntentId, sentence};
use crate::ledger::{Approve, Objection, Ruling};

/// If the form has no code, the ledger sends a fresh one to the channels.
pub async fn approve(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let (id, code) = (parse_id(&id)?, user.form.get("code").map(Code::from_typed));
    let ruling =
        console.decisions.approve(&id, Approve { by: user.decider()?, code, round: None }).await?;
    after_ruling(&console, &user, &id, ruling).await
}

pub async fn deny(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let (id, note) = (parse_id(&id)?, user.form.get("note").map(str::to_owned));
    let ruling = console.decisions.deny(&id, user.decider()?, note).await?;
    after_ruling(&console, &user, &id, ruling).await
}

pub async fn halt(console: Shared, user: User) -> Shown {
    after_switch(console.decisions.halt(agent(&user)?, user.decider()?).await?)
}

pub async fn resume(console: Shared, user: User) -> Shown {
    let code = user.form.get("code").map(Code::from_typed);
    after_switch(console.decisions.resume(agent(&user)?, user.decider()?, code).await?)
}

async fn after_ruling(console: &Console, user: &SignedIn, id: &IntentId, ruling: Ruling) -> Shown {
    let (status, message) = match ruling {
        Ok(_) => return Ok(Redirect::to(&queue::address(Some(id))).into_response()),
        Err(Objection::CodeSent) => (
            StatusCode::ACCEPTED,
            "A fresh code is on its way to the approvers' channels.".to_owned(),
        ),
        Err(objection) => (status_of(&objection), sentence(&objection.to_string())),
    };
    Ok((status, intent::page(console, user, id, Some(message)).await?).into_response())
}

fn after_switch(result: Result<String, Objection>) -> Shown {
    match result {
        Ok(_) | Err(Objection::CodeSent) => Ok(Redirect::to("/console/overview").into_response()),
        Err(objection) => {
            Err(ErrorPage::new(status_of(&objection), sentence(&objection.to_string())))
        }
    }
}

fn status_of(objection: &Objection) -> StatusCode {
    match objection {
        Objection::NotAllowed(_) => StatusCode::FORBIDDEN,
        _ => StatusCode::CONFLICT,
    }
}

fn agent(user: &SignedIn) -> Result<Option<String>, ErrorPage> {
    let name = user.form.get("agent");
    if !name.is_none_or(is_plain_name) {
        let why = "An agent's name has up to 64 letters, digits, _ and -.";
        return Err(ErrorPage::new(StatusCode::BAD_REQUEST, why));
    }
    Ok(name.map(str::to_owned))
}
