//! Shows the page about one intent: its panel, its timeline and the upstream's answer.

use askama::Template;
use axum::{extract::Path, http::StatusCode};

use super::{
    Shared, User,
    intent::IntentPanel,
    page::{ErrorPage, Frame, Shown, render},
    timeline::{self, Step},
};
use crate::domain::{IntentId, pretty_json};
use crate::ledger::LedgerError;

const MAX_STEPS: usize = 200;

#[derive(Template)]
#[template(path = "intent.html")]
struct Page {
    frame: Frame,
    panel: IntentPanel,
    steps: Vec<Step>,
    is_cut: bool,
    result: Option<String>,
}

pub fn parse_id(id: &str) -> Result<IntentId, ErrorPage> {
    id.parse().map_err(|_| not_found())
}

fn not_found() -> ErrorPage {
    ErrorPage::new(StatusCode::NOT_FOUND, "There is no such intent.")
}

pub async fn show(console: Shared, user: User, Path(id): Path<String>) -> Shown {
    let id = &parse_id(&id)?;
    let load = || async { Ok(Vec::from_iter(console.queries.intent(id).await?)) };
    let intent = console.with_fresh_facts(&user, load).await?.pop().ok_or_else(not_found)?;
    let (mut reader, mut entries) = (console.queries.entries(Some(id)), Vec::new());
    while let Some(entry) = reader.next().await?.filter(|_| entries.len() <= MAX_STEPS) {
        entries.push(entry.to_json().map_err(LedgerError::from)?);
    }
    let (policy, codes) = (console.queries.policy(), console.queries.open_codes().await?);
    let steps = timeline::steps(&entries, &policy.time_zone);
    let frame = console.frame(&user, "History", format!("/console/intents/{id}")).await?;
    render(&Page {
        panel: IntentPanel::to_decide(&intent, &user, &policy, &frame.halts, &codes),
        frame,
        is_cut: steps.len() > MAX_STEPS,
        steps,
        result: intent.result.as_ref().map(pretty_json),
    })
}
