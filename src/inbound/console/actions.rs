//! Handles an approver's actions. The ledger decides whether they are allowed.

use axum::{extract::Path, http::StatusCode};

use super::{
    Shared, User,
    intent_page::parse_id,
    page::{ErrorPage, Shown},
    queue,
    reply::Reply,
};
use crate::config::is_plain_name;
use crate::domain::{
    Approve, Assent, Deny, Intent, IntentId, Money, Objection, Outcome, Question, Request, Ruling,
    Status, set_key,
};
use crate::gate::{REFRESH_WAIT, batch_report};

const OVERVIEW: &str = "/console/overview";

/// If the form has no code, the ledger sends a fresh one to the channels.
pub async fn approve(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let (id, by) = (parse_id(&id)?, user.decider()?);
    let (name, amount) = (console.queries.policy().person(&by).name, user.form.owned("amount"));
    let assent = user.form.code().map_or(Assent::None, Assent::Code);
    if matches!(assent, Assent::None) {
        console.refresher.refresh(std::slice::from_ref(&id), REFRESH_WAIT).await;
    }
    let mut ruling =
        console.decisions.approve_one(&id, Approve { by, assent, amount: amount.clone() }).await?;
    // A second tap finds the first one's work done. A tap for another amount must hear what was approved.
    if let Err(Objection::WrongStatus(status, _)) = &ruling
        && (*status == Status::Approved || status.counts())
        && let Some(intent) = console.queries.intent(&id).await?
        && intent.approvals.iter().any(|it| it.by.name == name)
        && is_for(&intent, amount.as_deref())
    {
        ruling = Ok(intent);
    }
    about(&id, ruling).to(&user)
}

fn is_for(intent: &Intent, typed: Option<&str>) -> bool {
    let Request { amount, original, .. } = &intent.request;
    match typed.zip(*amount) {
        Some((typed, amount)) => {
            Money::from_typed(typed, amount.currency()).is_ok_and(|it| it == amount)
        }
        None => original.is_none(),
    }
}

pub async fn deny(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let id = parse_id(&id)?;
    about(&id, console.decisions.deny(&id, denial(&user)?).await?).to(&user)
}

pub async fn resolve(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let (id, by, code) = (parse_id(&id)?, user.decider()?, user.form.code());
    let outcome = match user.form.get("outcome") {
        Some("confirmed") => Outcome::Confirmed,
        Some("failed") => Outcome::Failed,
        _ => {
            return Err(ErrorPage::new(StatusCode::BAD_REQUEST, "Say whether it was paid or not."));
        }
    };
    about(&id, console.decisions.resolve(&id, outcome, by, code, user.form.owned("note")).await?)
        .to(&user)
}

pub async fn ask_again(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let id = parse_id(&id)?;
    let ruling = console.refresher.ask_again(id.clone(), user.decider()?).await?;
    let shown = ruling.as_ref().map_or(id, |asked| asked.id.clone());
    Reply::of(format!("/console/intents/{shown}"), ruling).to(&user)
}

pub async fn go_away(console: Shared, user: User) -> Shown {
    let ruling = console.decisions.go_away(user.decider()?, user.form.owned("until")).await?;
    Reply::of(OVERVIEW.to_owned(), ruling).to(&user)
}

pub async fn come_back(console: Shared, user: User) -> Shown {
    Reply::of(OVERVIEW.to_owned(), console.decisions.come_back(user.decider()?).await?).to(&user)
}

/// If the form has no code, the ledger sends one that is bound to exactly this set.
pub async fn approve_set(console: Shared, user: User) -> Shown {
    let (by, ids) = (user.decider()?, user.form.ids("id"));
    let page = queue::set_address(&ids);
    let Some(code) = user.form.code() else {
        console.refresher.refresh(&ids, REFRESH_WAIT).await;
        let asked = console.decisions.request_set(ids, by).await?;
        return Reply::of(page, asked.and(Err::<(), _>(Objection::CodeSent))).to(&user);
    };
    let approve = Approve { by, assent: Assent::Code(code), amount: None };
    match console.decisions.approve(Question::ApproveSet(set_key(&ids)), approve).await? {
        Ok(ruling) => {
            Reply::report(page, &batch_report(&console.queries, &ruling).await?.0).to(&user)
        }
        refused => Reply::of(page, refused).to(&user),
    }
}

pub async fn deny_set(console: Shared, user: User) -> Shown {
    let (deny, ids) = (denial(&user)?, user.form.ids("id"));
    Reply::report(queue::set_address(&ids), &console.decisions.deny_all(&ids, deny).await?.0)
        .to(&user)
}

pub async fn halt(console: Shared, user: User) -> Shown {
    let (agent, by) = (user.form.get("agent"), user.decider()?);
    // The form for one agent says so, and must not halt everyone if its name is left blank.
    let name = agent.or(user.form.get("one").map(|_| ""));
    let ruling = match name.filter(|name| name.is_empty() || !is_plain_name(name)) {
        Some(name) => Err(Objection::no_such_agent(name, &console.queries.agent_names().await?)),
        None => console.decisions.halt(agent.map(str::to_owned), by).await?,
    };
    Reply::of(OVERVIEW.to_owned(), ruling).to(&user)
}

/// The form names the halt that it stood beside, so that it cannot lift a later one.
pub async fn resume(console: Shared, user: User) -> Shown {
    let (agent, imposed_at) = (user.form.owned("agent"), user.form.value("at").parse().ok());
    let ruling =
        console.decisions.resume(agent, imposed_at, user.decider()?, user.form.code()).await?;
    Reply::of(OVERVIEW.to_owned(), ruling).to(&user)
}

pub async fn clear_breaker(console: Shared, user: User) -> Shown {
    let agent = user.form.value("agent").to_owned();
    let ruling = console.decisions.clear_breaker(agent, user.decider()?, user.form.code()).await?;
    Reply::of(OVERVIEW.to_owned(), ruling).to(&user)
}

fn denial(user: &User) -> Result<Deny, ErrorPage> {
    let is_suspicious = user.form.get("suspicious").is_some();
    Ok(Deny { by: user.decider()?, note: user.form.owned("note"), is_suspicious })
}

fn about(id: &IntentId, ruling: Ruling) -> Reply {
    Reply::of(format!("/console/queue?keep={id}#{id}"), ruling)
}
