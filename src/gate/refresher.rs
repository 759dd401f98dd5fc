//! Asks the provider again about calls that wait, when a person is about to look at them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use tokio::{
    sync::Semaphore,
    time::{Instant, timeout},
};

use super::{Provider, UpstreamSettings};
use crate::domain::{Actor, Facts, Intent, IntentId, Period, Request, Ruling, Status};
use crate::ledger::{self, Decisions, Ledger, Queries};

/// A page or a command waits this long. What is not done by then goes on in the background.
pub const REFRESH_WAIT: Duration = Duration::from_secs(3);
/// A page that stays open has its facts renewed this often.
const OLD: Period = Period::seconds(5 * 60);
const SALE_SOUGHT_FOR: Period = Period::hours(7 * 24);
const MAX_ROUNDS_AT_ONCE: usize = 16;
const LOOK_UPS_PER_ROUND: usize = 4;

#[derive(Clone)]
pub struct Refresher {
    queries: Queries,
    decisions: Decisions,
    providers: Arc<[(UpstreamSettings, Arc<dyn Provider>)]>,
    rounds: Arc<Semaphore>,
    /// When each call was last tried in the background, so that a provider which is down gets rest.
    tried: Arc<Mutex<HashMap<IntentId, Instant>>>,
}

impl Refresher {
    pub fn new(ledger: &Ledger, providers: Vec<(UpstreamSettings, Arc<dyn Provider>)>) -> Self {
        Self {
            queries: ledger.queries.clone(),
            decisions: ledger.decisions.clone(),
            providers: providers.into(),
            rounds: Arc::new(Semaphore::new(MAX_ROUNDS_AT_ONCE)),
            tried: Arc::default(),
        }
    }

    /// Facts that cannot be had now stay as they were, with their time. The re-check covers them.
    pub async fn refresh(&self, ids: &[IntentId], wait: Duration) {
        let Ok(round) = self.rounds.clone().try_acquire_owned() else { return };
        let (refresher, ids) = (self.clone(), ids.to_vec());
        let work = tokio::spawn(async move {
            let _round = round;
            let intents = refresher.queries.these(&ids).await.unwrap_or_default();
            let each = async |intent| {
                if let Err(error) = refresher.look_up(intent).await {
                    tracing::warn!("cannot store fresh facts: {error}");
                }
            };
            stream::iter(intents).for_each_concurrent(LOOK_UPS_PER_ROUND, each).await;
        });
        let _ = timeout(wait, work).await;
    }

    /// Starts to renew the facts that have grown old, and does not wait.
    pub async fn refresh_old(&self, intents: &[Intent]) {
        let is_old = |intent: &&Intent| {
            let as_of = intent.request.facts.as_ref().and_then(|facts| facts.as_of);
            as_of.is_some_and(|at| OLD.after(at) < Timestamp::now())
        };
        let mut due = Vec::from_iter(intents.iter().filter(is_old).map(|it| it.id.clone()));
        {
            let mut tried = self.tried.lock().unwrap_or_else(PoisonError::into_inner);
            tried.retain(|_, at| at.elapsed() < OLD.0);
            due.retain(|id| !tried.contains_key(id));
            tried.extend(due.iter().map(|id| (id.clone(), Instant::now())));
        }
        if !due.is_empty() {
            self.refresh(&due, Duration::ZERO).await;
        }
    }

    /// Has an expired call asked again, with the facts as they are now.
    pub async fn ask_again(&self, id: IntentId, by: Actor) -> ledger::Result<Ruling> {
        let mut facts = None;
        // A stranger must not be able to make the gateway call the provider.
        if self.queries.policy().may_decide(&by, None).is_ok()
            && let Some(intent) = self.queries.intent(&id).await?
            && intent.status() == Status::Expired
        {
            facts = self.facts_about(&intent.request).await;
        }
        self.decisions.ask_again(id, by, facts).await
    }

    /// Gives the calls that were decided while the provider was down their customer and invoice.
    pub async fn fill_in_sales(&self) -> ledger::Result<()> {
        let is_recent = |it: &Intent| Timestamp::now() < SALE_SOUGHT_FOR.after(it.changed_at);
        for intent in self.queries.lacking_their_sale().await?.into_iter().filter(is_recent) {
            let facts = self.facts_about(&intent.request).await;
            if let Some(facts) = facts.filter(|it| it.gap.is_none() || it.sale.is_some()) {
                self.decisions.fill_in_sale(intent.id, facts).await?;
            }
        }
        Ok(())
    }

    async fn look_up(&self, intent: Intent) -> ledger::Result<()> {
        if intent.status() == Status::AwaitingApproval
            && let Some(facts) = self.facts_about(&intent.request).await
            && facts.gap.is_none()
        {
            self.decisions.take_fresh_facts(intent.id, facts).await?;
        }
        Ok(())
    }

    async fn facts_about(&self, request: &Request) -> Option<Facts> {
        let serves = |(settings, _): &&(UpstreamSettings, _)| {
            settings.name == request.call.upstream && settings.account == request.account
        };
        let (settings, provider) = self.providers.iter().find(serves)?;
        let lookup = settings.profile.lookup(&request.call)?;
        Some(provider.facts(lookup, request.target.as_ref()?).await)
    }
}
