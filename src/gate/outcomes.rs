//! Waits a short while for approved calls to run, so that whoever approved them hears the result.

use std::time::Duration;

use crate::domain::{Approved, Intent, IntentId, Status, approval::set};
use crate::ledger::{self, Queries};
use tokio::time::Instant;

/// It goes on for as long as calls keep ending, but no longer than a chat service waits for a reply.
const QUIET: Duration = Duration::from_secs(5);
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub async fn until_run(queries: &Queries, ids: &[IntentId]) -> ledger::Result<Vec<Intent>> {
    let (began, mut progress) = (Instant::now(), (usize::MAX, Instant::now()));
    let mut news = queries.news();
    let can_run = queries.has_gateway_for(None).await?
        && queries.halts().await?.iter().all(|it| it.agent.is_some());
    loop {
        let intents = queries.these(ids).await?;
        let running = intents
            .iter()
            .filter(|it| matches!(it.status(), Status::Approved | Status::Submitted))
            .count();
        if running < progress.0 {
            progress = (running, Instant::now());
        }
        if running == 0
            || !can_run
            || progress.1.elapsed() > QUIET
            || began.elapsed() > LONGEST_WAIT
        {
            return Ok(intents);
        }
        news.next().await;
    }
}

/// Says which of a set ran and which did not, a line each, and whether all of them did.
pub async fn batch_report(
    queries: &Queries,
    ruling: &Approved,
) -> ledger::Result<(Vec<String>, bool)> {
    let ids = Vec::from_iter(ruling.intents.iter().map(|intent| intent.id.clone()));
    let intents = until_run(queries, &ids).await?;
    let mut lines = set::results(&intents);
    let others =
        queries.these(&Vec::from_iter(ruling.left_out.iter().map(|(id, _)| id.clone()))).await?;
    for (id, why) in &ruling.left_out {
        let title = others.iter().find(|it| it.id == *id).map(|it| format!("{}, ", it.title()));
        lines.push(format!("{}{id} was left out: {why}.", title.unwrap_or_default()));
    }
    let is_whole = lines.len() == 1;
    Ok((lines, is_whole))
}
