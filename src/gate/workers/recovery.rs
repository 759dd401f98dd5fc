//! Ends `unknown` and `pending` intents without a person, where that can be done safely.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, bail};
use tokio::{sync::Mutex, task::JoinHandle};

use crate::domain::{
    Delivery, Intent, IntentId, Lookup, Outcome, Reading, Request, Status, clipped, visible,
};
use crate::gate::{Answer, Exchange, Gate, Health, Upstream, UpstreamSettings, call::read};
use crate::ledger::{self, ReadPass};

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
        if !intent.is_unsettled() {
            return Ok(());
        }
        let Request { call, target, .. } = &intent.request;
        let provider_id = intent.provider_id.as_deref();
        if intent.status() == Status::Pending {
            let can_follow =
                |it: &str| upstream.provider().is_some() || profile.follow_spec(call, it).is_some();
            self.ledger.alert_if_stalled(id.clone(), provider_id.is_some_and(can_follow)).await?;
        }
        match (provider_id, target, upstream.provider()) {
            (Some(provider_id), ..) => {
                if let Some(reading) =
                    ending(upstream.as_ref(), &intent.request, provider_id).await?
                {
                    self.ledger.settle_by_record(id, provider_id, reading).await?;
                }
            }
            (None, Some(target), Some(provider))
                if profile.lookup(call) == Some(Lookup::Capture) =>
            {
                let facts = provider.facts(Lookup::Capture, target).await;
                if facts.refunds.is_none() && facts.some_refunds.is_empty() {
                    bail!("{}", facts.why_missing());
                }
                self.ledger.weigh_evidence(id, facts.listed_refunds().to_vec()).await?;
            }
            _ => {}
        }
        Ok(())
    }
}

/// Asks the provider's API, or else makes the read that the profile names. It is `None` while the
/// call has not ended.
async fn ending(
    upstream: &dyn Upstream,
    request: &Request,
    provider_id: &str,
) -> anyhow::Result<Option<Reading>> {
    let (UpstreamSettings { profile, account, .. }, call) = (upstream.settings(), &request.call);
    if let Some(provider) = upstream.provider() {
        let reading = provider.follow(profile.lookup(call), provider_id).await?;
        return Ok(Some(reading).filter(|it| it.outcome != Outcome::Pending));
    }
    let Some(spec) = profile.follow_spec(call, provider_id) else { return Ok(None) };
    let mut read_call = spec.read_for(call, provider_id);
    // An id is kept as text, and the read may want a number.
    let converted = upstream
        .catalog()
        .and_then(|it| it.tool(&read_call.tool)?.input().converted(&read_call.arguments));
    read_call.arguments = converted.unwrap_or(read_call.arguments);
    let mut request = Request::new(&request.agent, read_call, account.clone());
    request.access = profile.access(&request.call);
    let pass = ReadPass::for_follow_up(request)
        .context("the profile follows it with a call that is not a read")?;
    match read(upstream, pass, Exchange::unattended()).await {
        Answer::Read { delivery: Delivery::Answered(result), .. } if result["isError"] != true => {
            Ok(spec.ending(&result, provider_id))
        }
        Answer::Read { delivery, .. } => {
            bail!(
                "the read that follows it has failed: {}",
                visible(&clipped(&serde_json::json!(delivery).to_string(), 300))
            )
        }
        _ => bail!("the read that follows it was not made"),
    }
}
