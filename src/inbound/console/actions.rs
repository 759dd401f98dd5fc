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
    overview,
    page::Shown,
    queue,
};
use crate::config::is_plain_name;
use crate::domain::{Code, IntentId, sentence};
use crate::ledger::{Approve, Objection, Ruling, no_such_agent};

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
    let (agent, by) = (user.form.get("agent"), user.decider()?);
    // The form for one agent says so, and must not halt everyone if its name is left blank.
    let name = agent.or(user.form.get("one").map(|_| ""));
    let ruling = match name.filter(|name| name.is_empty() || !is_plain_name(name)) {
        Some(name) => Err(no_such_agent(name, &console.queries.agent_names().await?)),
        None => console.decisions.halt(agent.map(str::to_owned), by).await?,
    };
    after_switch(&console, &user, ruling).await
}

pub async fn resume(console: Shared, user: User) -> Shown {
    let (agent, code) =
        (user.form.get("agent").map(str::to_owned), user.form.get("code").map(Code::from_typed));
    after_switch(&console, &user, console.decisions.resume(agent, user.decider()?, code).await?)
        .await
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

async fn after_switch(console: &Console, user: &SignedIn, ruling: Ruling<String>) -> Shown {
    match ruling {
        Ok(_) | Err(Objection::CodeSent) => Ok(Redirect::to("/console/overview").into_response()),
        Err(objection) => {
            let page =
                overview::page(console, user, Some(sentence(&objection.to_string()))).await?;
            Ok((status_of(&objection), page).into_response())
        }
    }
}

fn status_of(objection: &Objection) -> StatusCode {
    match objection {
        Objection::NotAllowed(_) => StatusCode::FORBIDDEN,
        _ => StatusCode::CONFLICT,
    }
}
