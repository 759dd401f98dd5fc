//! Loads into a transaction's snapshot what decisions need.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;

use super::{
    store::{Query, Result, Rows, Statement, Tx},
    tables::{
        accounts, call_counts, challenges, chat_cards, codes, entries, floods, halts, intents,
        passkeys, pins, presences, restores, sets, terms, transactions, windows,
    },
};
use crate::domain::{Need, Policy, decide::snapshot::Found};

/// The queries for some needs, which can be sent together.
pub struct Load(Vec<(Need, Query<Found>)>);

impl Load {
    pub fn of(needs: impl IntoIterator<Item = Need>, policy: &Policy, now: Timestamp) -> Self {
        let distinct = HashSet::<Need>::from_iter(needs).into_iter();
        Self(distinct.filter_map(|need| query(&need, policy, now).map(|it| (need, it))).collect())
    }

    pub fn statements(&self) -> Vec<Statement> {
        self.0.iter().flat_map(|(_, query)| query.statements.clone()).collect()
    }

    /// Keeps all that can be read, and returns the first error. So one damaged row fails only the
    /// commands that need it.
    pub fn finish(self, tx: &mut Tx, rows: Rows) -> Result<()> {
        let mut rows = rows.into_iter();
        let mut outcome = Ok(());
        for (need, query) in self.0 {
            match (query.read)(rows.by_ref().take(query.statements.len()).collect()) {
                Ok(found) => tx.snapshot.insert(need, found),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}

/// Loads those of these that the snapshot lacks.
pub fn load(tx: &mut Tx, mut needs: Vec<Need>) -> Result<()> {
    needs.retain(|need| !tx.snapshot.has(need));
    for need in &needs {
        if let Need::Trail(id) = need {
            let trail = entries::trail(tx, id)?;
            tx.snapshot.insert(need.clone(), Found::Trail(trail));
        }
    }
    let load = Load::of(needs, tx.policy, tx.asked_at);
    let statements = load.statements();
    if statements.is_empty() {
        return Ok(());
    }
    let rows = tx.query_all(&statements)?;
    load.finish(tx, rows)
}

/// A trail has none, since it is streamed through the chain's later entries.
fn query(need: &Need, policy: &Policy, now: Timestamp) -> Option<Query<Found>> {
    Some(match need {
        Need::Trail(_) => return None,
        Need::Intents(selection) => intents::select(selection, policy, now)
            .map(|found| Found::Intents(found.into_iter().map(Arc::new).collect())),
        Need::LastEntry(id) => entries::last_of(id).map(Found::Entry),
        Need::Spending(window) => windows::spending(window, now).map(Found::Spending),
        Need::Holds { agent, environment } => {
            intents::holds(agent, *environment, now).map(Found::Holds)
        }
        Need::Calls(agent) => call_counts::this_minute(agent, now).map(Found::Calls),
        Need::Flood(agent) => floods::of(agent).map(Found::Flood),
        Need::Summaries => floods::with_summaries().map(Found::Summaries),
        Need::Halts => halts::all().map(Found::Halts),
        Need::Breakers => intents::breakers(policy, now).map(Found::Breakers),
        Need::AgentNames => halts::agent_names().map(Found::Names),
        Need::Presences => presences::all().map(Found::Presences),
        Need::Accounts => accounts::all().map(Found::Accounts),
        Need::LastRestore => restores::latest().map(Found::Time),
        Need::Pin { upstream, tool } => pins::accepted_digest(upstream, tool).map(Found::Pin),
        Need::KnownTerm(term) => terms::is_known(term).map(Found::Exists),
        Need::Codes(question) => codes::of(question).map(Found::Codes),
        Need::Challenge(nonce) => challenges::with_nonce(nonce).map(Found::Challenge),
        Need::Passkeys => passkeys::all().map(Found::Passkeys),
        Need::Set(key) => sets::with_key(key).map(Found::Set),
        Need::Booked { environment, id, kind } => {
            transactions::exists(*environment, id, *kind).map(Found::Exists)
        }
        Need::HasTransaction(intent) => transactions::exists_for(intent).map(Found::Exists),
        Need::BurstMessage(key) => chat_cards::exists(key).map(Found::Exists),
    })
}
