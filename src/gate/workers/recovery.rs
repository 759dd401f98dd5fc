//! Ends `unknown` and `pending` intents without a person, where that can be done safely.

use std::{collections::HashMap, sync::Arc};

use anyhow::Context;
use tokio::{sync::Mutex, task::JoinHandle};

use crate::domain::{Intent, IntentId, Lookup, Outcome, Report, Status};
use crate::gate::{Exchange, Gate, Health, Upstream, UpstreamSettings};
use crate::ledger;

const MAX_UNDER_WAY: usize = 4;

impl Gate {
    pub async fn recover_due(
        self: Arc<Self>,
        upstream: Arc<dyn Upstream>,
        under_way: Arc<Mutex<HashMap<IntentId, JoinHandle<()>>>>,
    ) -> ledger::Result<()> {
        let (settings, mut under_way) = (upstream.settings(), under_way.lock().await);
        under_way.retain(|_, task| !task.is_finished());
        while under_way.len() < MAX_UNDER_WAY
            && upstream.health() == Health::Ready
            && !self.is_stopping()
        {
            let Some(intent) =
                self.ledger.next_unsettled(settings.name.clone(), settings.account.clone()).await?
            else {
                break;
            };
            let (gate, upstream, id) = (self.clone(), upstream.clone(), intent.id.clone());
            // This process does not add a resend to a slow one of its own.
            under_way.entry(id.clone()).or_insert_with(|| {
                self.calls.spawn(async move {
                    if let Err(error) = gate.recover(upstream, intent).await {
                        tracing::warn!(intent = %id, "it is still unsettled: {error:#}");
                    }
                })
            });
        }
        Ok(())
    }

    async fn recover(
        self: &Arc<Self>,
        upstream: Arc<dyn Upstream>,
        mut intent: Intent,
    ) -> anyhow::Result<()> {
        let (UpstreamSettings { profile, account, .. }, id) =
            (upstream.settings(), intent.id.clone());
        let claimant = self.claimant(upstream.as_ref());
        if profile.is_safe_to_resend(&intent.request.call)
            && intent.status() == Status::Unknown
            && let Some((permit, deadline)) =
                self.ledger.claim_resend(id.clone(), account.clone(), claimant).await?
        {
            intent = self.send_and_settle(upstream.clone(), permit, Exchange::unattended()).await?;
            self.ledger.end_resend(id.clone(), deadline).await?;
        }
        let lookup = profile.lookup(&intent.request.call);
        let Some(provider) = upstream.provider().filter(|_| intent.is_unsettled()) else {
            return Ok(());
        };
        match (&intent.provider_id, &intent.request.target) {
            (Some(provider_id), _) => {
                let reading = provider.follow(lookup, provider_id).await?;
                if reading.outcome != Outcome::Pending {
                    self.ledger.settle(id, Report::of_record(provider_id, reading)).await?;
                }
            }
            (None, Some(target)) if lookup == Some(Lookup::Capture) => {
                let facts = provider.facts(Lookup::Capture, target).await;
                let listed = facts.refunds.clone().context(facts.why_missing().to_owned())?;
                self.ledger.weigh_evidence(id, listed).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
