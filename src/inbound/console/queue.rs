//! Shows the queue page: the calls that wait for a person or have an unknown outcome.

use std::sync::Arc;

use askama::Template;
use axum::{Extension, extract::State};
use jiff::Timestamp;

use super::{
    Console,
    guard::SignedIn,
    intent::{IntentPanel, Row},
    page::{Frame, Shown, render},
};
use crate::domain::{IntentId, Status};
use crate::ledger::{self, Filter};

const SHOWN: u32 = 25;
/// Longer arguments are left out, because every open tab keeps fetching this page.
const MAX_ARGUMENT_BYTES: usize = 16 << 10;

#[derive(Template)]
#[template(path = "queue.html")]
struct Page {
    frame: Frame,
    held: Vec<IntentPanel>,
    unknown: Vec<IntentPanel>,
    /// The person has just decided on this intent.
    decided: Option<Row>,
}

pub async fn show(
    State(console): State<Arc<Console>>,
    Extension(user): Extension<SignedIn>,
) -> Shown {
    let panels = async |status| -> ledger::Result<Vec<IntentPanel>> {
        let page = console
            .queries
            .intents(Filter { statuses: vec![status], limit: SHOWN, ..Filter::default() })
            .await?;
        let current = page.intents.iter().filter(|intent| !intent.is_overdue(Timestamp::now()));
        let policy = console.queries.policy();
        Ok(current
            .map(|intent| IntentPanel::of(intent, &user, &policy, MAX_ARGUMENT_BYTES))
            .collect())
    };
    let (id, mut decided) =
        (user.form.get("decided").and_then(|id| id.parse::<IntentId>().ok()), None);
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
