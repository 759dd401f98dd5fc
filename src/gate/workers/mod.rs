//! The work that goes on with no agent: the lease, the sweep, and approved calls.

mod checkpoints;
mod digest;
mod health;
mod index;
pub mod outbox;
mod recovery;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, watch},
    time::sleep,
};

use super::{Exchange, Gate, Health, Upstream, UpstreamSettings, inspect};
use crate::domain::{Period, call::pin::without_moving_defaults};
use crate::ledger;

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// How many approved calls one upstream is sent at once.
const APPROVED_IN_FLIGHT: u32 = 8;

const SALES_PAUSE: Duration = Duration::from_secs(5 * 60);
const UPKEEP: Duration = Duration::from_secs(1);
/// An approval made under another policy may come from an edit that this process is about to see.
const RELOAD_GRACE: Period = Period::seconds(2);

/// What a job waits for between its rounds.
pub enum Pause {
    For(Duration),
    UntilDue(watch::Receiver<()>),
}

impl Gate {
    pub fn start_workers(self: &Arc<Self>, checkpoint_every: Period) {
        self.start_watching();
        self.channels.iter().for_each(|channel| self.start_outbox_worker(channel.clone()));
        if let Some(signer) = self.checkpoint_signer.clone() {
            self.start_signing(signer, checkpoint_every);
        }
        self.in_background(self.clone().look_for_work());
        self.repeat("renew the lease", Pause::For(self.lease.length.0 / 4), Self::renew_lease);
        self.repeat("sweep", self.until_due(), |gate| async move { gate.ledger.sweep().await });
        self.repeat("fill in sales", Pause::For(SALES_PAUSE), |gate| async move {
            gate.refresher.fill_in_sales().await
        });
        // An edit of the policy counts as a change too.
        self.repeat(
            "greet new approvers",
            Pause::UntilDue(self.changes.subscribe()),
            |gate| async move { gate.ledger.greet_approvers().await },
        );
        for upstream in self.upstreams.clone() {
            let slots = Arc::new(Semaphore::new(APPROVED_IN_FLIGHT as usize));
            self.in_background(self.clone().keep_index(upstream.clone()));
            let kept = upstream.clone();
            self.in_background(repeat_forever(
                "do a provider's upkeep",
                Pause::For(UPKEEP.max(self.ledger.poll_period() * 5)),
                move || {
                    let upstream = kept.clone();
                    async move {
                        let Some(provider) = upstream.provider() else { return Ok(()) };
                        provider.upkeep().await
                    }
                },
            ));
            let (listed, changed) = (upstream.clone(), Pause::UntilDue(self.changes.subscribe()));
            self.repeat("check the tools' pins", changed, move |gate| {
                let upstream = listed.clone();
                async move { gate.observe_tools(upstream.as_ref()).await }
            });
            let (unsettled, under_way) = (upstream.clone(), Arc::default());
            self.repeat("recover calls", self.until_due(), move |gate| {
                gate.recover_due(unsettled.clone(), Arc::clone(&under_way))
            });
            self.repeat("run approved calls", self.until_due(), move |gate| {
                gate.run_approved(upstream.clone(), slots.clone())
            });
        }
    }

    /// One poll serves all the jobs. If it fails, each finds and reports the fault itself.
    async fn look_for_work(self: Arc<Self>) {
        let mut news = self.ledger.news();
        loop {
            if self.ledger.has_work().await.unwrap_or(true) {
                self.work_due.send_replace(());
            }
            news.next().await;
        }
    }

    fn until_due(&self) -> Pause {
        Pause::UntilDue(self.work_due.subscribe())
    }

    pub async fn renew_lease(self: Arc<Self>) -> ledger::Result<()> {
        self.ledger.renew(&self.lease).await
    }

    /// Runs `step` until the gateway stops.
    pub fn repeat<Step>(
        self: &Arc<Self>,
        what: &'static str,
        pause: Pause,
        step: impl Fn(Arc<Self>) -> Step + Send + 'static,
    ) where
        Step: Future<Output = ledger::Result<()>> + Send + 'static,
    {
        let gate = self.clone();
        self.in_background(repeat_forever(what, pause, move || step(gate.clone())));
    }

    /// Holds each new list of tools against its pins, before any call is decided under it. The list
    /// is then kept for the next start.
    pub async fn observe_tools(&self, upstream: &dyn Upstream) -> ledger::Result<()> {
        let Some(catalog) = upstream.catalog() else { return Ok(()) };
        let UpstreamSettings { name, pins, .. } = upstream.settings();
        let observe = async || {
            if *pins {
                let pins = catalog.tools.iter().map(|tool| tool.pin.clone()).collect();
                self.ledger.observe_tools(name, pins).await?;
            }
            let tools = catalog.tools.iter().map(|tool| without_moving_defaults(&tool.definition));
            self.ledger.keep_listing(name, tools.collect()).await
        };
        catalog.observed.get_or_try_init(observe).await.map(drop)
    }

    pub async fn run_approved(
        self: Arc<Self>,
        upstream: Arc<dyn Upstream>,
        slots: Arc<Semaphore>,
    ) -> ledger::Result<()> {
        // A claim uses up the approval, so none is made while the call could not be sent.
        if upstream.health() != Health::Ready || self.directory().mismatch.is_some() {
            return Ok(());
        }
        self.observe_tools(upstream.as_ref()).await?;
        let UpstreamSettings { name, account, .. } = upstream.settings().clone();
        for intent in self.ledger.approved(name, account, APPROVED_IN_FLIGHT).await? {
            let is_foreign =
                intent.approvals.iter().any(|it| it.policy != self.ledger.policy().digest);
            let known_as_of = self.policy_checked.borrow().unwrap_or_else(Timestamp::now);
            // An approval from further ahead was made before the clock was put back.
            let grace = Period::seconds(60).before(intent.changed_at)
                ..RELOAD_GRACE.after(intent.changed_at);
            if is_foreign && grace.contains(&known_as_of) {
                continue;
            }
            let Ok(slot) = slots.clone().try_acquire_owned() else { break };
            if self.is_stopping() {
                break;
            }
            let (gate, upstream) = (self.clone(), upstream.clone());
            let (claimed, wait_for_claim) = tokio::sync::oneshot::channel();
            self.calls.spawn(async move {
                let mut fresh = inspect::stored(&intent, upstream.as_ref());
                inspect::look_up(&mut fresh, upstream.as_ref()).await;
                let claim =
                    gate.ledger.claim(intent.id, fresh, gate.claimant(upstream.as_ref())).await;
                let _ = claimed.send(claim.as_ref().map(drop).map_err(Clone::clone));
                let is_claimed = matches!(claim, Ok(Some(_)));
                if let Ok(Some(permit)) = claim {
                    // A failure to record the answer is logged and retried inside.
                    let _ = gate.send_and_settle(upstream, permit, Exchange::unattended()).await;
                }
                // Another approved call may be waiting for this slot.
                drop(slot);
                if is_claimed {
                    gate.work_due.send_replace(());
                }
            });
            // Claims go in the order of their approvals.
            wait_for_claim.await.unwrap_or(Ok(()))?;
        }
        Ok(())
    }
}

/// Runs `step` again and again. A lasting failure is logged once.
pub async fn repeat_forever<Step, Failure>(what: &str, mut pause: Pause, step: impl Fn() -> Step)
where
    Step: Future<Output = Result<(), Failure>>,
    Failure: std::fmt::Display,
{
    let mut failing = false;
    loop {
        let result = step().await;
        match (&result, failing) {
            (Err(error), false) => tracing::error!("cannot {what}: {error:#}"),
            (Ok(()), true) => tracing::info!("able to {what} again"),
            _ => {}
        }
        failing = result.is_err();
        match &mut pause {
            _ if failing => sleep(PAUSE_AFTER_ERROR).await,
            Pause::For(time) => sleep(*time).await,
            Pause::UntilDue(due) => drop(due.changed().await),
        }
    }
}
