//! Ends `unknown` and `pending` intents without a person, where that can be done safely.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Exchange, Gate, Health, Upstream};
use crate::{
    facts::Lookup,
    intent::{Intent, Outcome, Status},
    ledger::{self, Report},
};

impl Gate {
    pub(super) async fn recover_due(
        self: Arc<Self>,
        upstream: Arc<dyn Upstream>,
        slots: Arc<Semaphore>,
    ) -> ledger::Result<()> {
        let settings = upstream.settings();
        while upstream.health() == Health::Ready && !self.slots.is_closed() {
            let Ok(slot) = slots.clone().try_acquire_owned() else { break };
            let Some(intent) = self.ledger.next_unsettled(&settings.name, &settings.realm).await?
            else {
                break;
            };
            let (gate, upstream) = (self.clone(), upstream.clone());
            self.calls.spawn(async move {
                let (id, _slot) = (intent.id.clone(), slot);
                if let Err(error) = gate.recover(upstream, intent).await {
                    tracing::warn!(intent = %id, "it is still unsettled: {error:#}");
                }
            });
        }
        Ok(())
    }

    async fn recover(
        self: &Arc<Self>,
        upstream: Arc<dyn Upstream>,
        mut intent: Intent,
    ) -> anyhow::Result<()> {
        let settings = upstream.settings();
        if settings.profile.is_safe_to_resend(&intent.request.call)
            && let Some(permit) =
                self.ledger.claim_resend(&intent.id, self.claimant(upstream.as_ref())).await?
        {
            intent = self.carry_out(upstream.clone(), permit, Exchange::unattended()).await?;
        }
        let lookup = settings.profile.lookup(&intent.request.call);
        let Some(provider) = upstream.provider() else { return Ok(()) };
        match (intent.status, &intent.provider_id, &intent.request.target) {
            (Status::Pending, Some(provider_id), _) => {
                let reading = provider.follow(lookup, provider_id).await?;
                if reading.outcome != Outcome::Pending {
                    self.ledger.settle(&intent.id, Report { reading, result: None }).await?;
                }
            }
            (Status::Unknown, _, Some(target)) if lookup == Some(Lookup::Capture) => {
                let facts = provider.facts(Lookup::Capture, target).await;
                let listed = facts
                    .refunds
                    .clone()
                    .ok_or_else(|| anyhow::anyhow!("{}", facts.why_missing()))?;
                self.ledger.weigh_evidence(&intent.id, listed).await?;
            }
            _ => {}
        }
        Ok(())
    }
}
