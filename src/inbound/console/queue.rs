//! Shows the queue page: the calls that wait for a person or have an unknown outcome.

use askama::Template;
use jiff::Timestamp;

use super::{
    Shared, User,
    intent::{IntentPanel, Row},
    page::{Frame, Shown, render},
};
use crate::domain::{IntentId, Status};
use crate::ledger::{self, Filter};

const SHOWN: u32 = 25;

#[derive(Template)]
#[template(path = "queue.html")]
struct Page {
    frame: Frame,
    held: Vec<IntentPanel>,
    unknown: Vec<IntentPanel>,
    /// The person has just decided on this intent.
    decided: Option<Row>,
}

pub async fn show(console: Shared, user: User) -> Shown {
    let panels = async |status| -> ledger::Result<Vec<IntentPanel>> {
        let filter = Filter { statuses: vec![status], limit: SHOWN, ..Filter::default() };
        let page = console.queries.intents(filter).await?;
        let current = page.intents.iter().filter(|intent| !intent.is_overdue(Timestamp::now()));
        let policy = console.queries.policy();
        Ok(current.map(|it| IntentPanel::of(it, &user, &policy)).collect())
    };
    let id = user.form.get("decided").and_then(|id| id.parse::<IntentId>().ok());
    let mut decided = None;
    if let Some(id) = &id {
        decided = console.queries.intent(id).await?.as_ref().map(Row::of);
    }
    render(&Page {
        frame: console.frame(&user, "Queue", address(id.as_ref())).await?,
        held: panels(Status::AwaitingApproval).await?,
        unknown: panels(Status::Unknown).await?,
        decided,
    })
}

pub fn address(decided: Option<&IntentId>) -> String {
    format!("/console/queue{}", decided.map(|id| format!("?decided={id}")).unwrap_or_default())
}
