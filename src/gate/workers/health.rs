//! Watches this process's parts, shares what it finds through the ledger, and has faults announced.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use crate::domain::{Notice, OutgoingNotice, Part, PartKind, Problem, State};
use crate::gate::{Gate, Upstream};
use crate::ledger;
use crate::system::random;

const TICK: Duration = Duration::from_secs(1);
const PAUSE_WHILE_DOWN: Duration = Duration::from_secs(5);
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);

impl Gate {
    pub(super) fn start_watching(self: &Arc<Self>) {
        self.monitor.report(PartKind::Gateway, "", Ok(()));
        self.monitor.report(PartKind::Ledger, "", Ok(()));
        self.in_background(self.clone().watch_ledger());
        self.in_background(self.clone().tell_of_the_ledger());
        for upstream in self.upstreams.iter().filter(|it| it.provider().is_some()) {
            self.monitor.set(PartKind::Provider, &upstream.settings().name, State::Starting, None);
            self.in_background(self.clone().watch_provider(upstream.clone()));
        }
    }

    /// This process's own parts, as they are now.
    pub fn parts(&self) -> Vec<Part> {
        self.upstreams.iter().for_each(|upstream| self.monitor.observe(upstream.as_ref()));
        match &self.directory().mismatch {
            Some(mismatch) => {
                let problem = Problem::new(
                    format!("no call passes, because {mismatch}"),
                    "mend gateway.toml",
                );
                self.monitor.report(PartKind::Configuration, "rules", Err(problem));
            }
            None => self.monitor.forget(PartKind::Configuration, "rules"),
        }
        self.monitor.parts()
    }

    /// Writing the parts is also what shows that the ledger can still be written. While all is well,
    /// a remote one is written less often.
    async fn watch_ledger(self: Arc<Self>) {
        let (mut is_down, mut shared, mut shared_at) = (false, Vec::new(), Instant::now());
        loop {
            let (parts, is_in_doubt) =
                (self.parts(), self.ledger.take_failure().is_some() || is_down);
            let is_old = shared_at.elapsed() >= self.ledger.poll_period() * 5;
            if is_in_doubt || is_old || parts != shared || parts.iter().any(Part::is_faulty) {
                let checked = self.share_health(&parts, is_in_doubt).await;
                (is_down, shared, shared_at) = (checked.is_err(), parts, Instant::now());
                self.monitor.report(PartKind::Ledger, "", checked.map_err(|error| error.problem()));
            }
            sleep(TICK).await;
        }
    }

    async fn share_health(&self, parts: &[Part], is_in_doubt: bool) -> ledger::Result<()> {
        // After a failure, a small write that gets through does not show that a call's would.
        if is_in_doubt {
            self.ledger.probe().await?;
        }
        self.ledger.report_parts(&self.lease, parts).await?;
        self.ledger.announce_health().await
    }

    async fn watch_provider(self: Arc<Self>, upstream: Arc<dyn Upstream>) {
        let Some(provider) = upstream.provider() else { return };
        loop {
            let outcome = provider.ping().await;
            let pause = if outcome.is_ok() { TICK } else { PAUSE_WHILE_DOWN };
            self.monitor.report(PartKind::Provider, &upstream.settings().name, outcome);
            sleep(pause).await;
        }
    }

    /// The outbox is in the ledger, so the ledger's own faults go straight to the channels.
    async fn tell_of_the_ledger(self: Arc<Self>) {
        let (mut is_told, mut channels) = (false, Vec::new());
        loop {
            sleep(TICK).await;
            let Some(ledger) = self.monitor.part(PartKind::Ledger, "") else { continue };
            let notice = match (ledger.is_faulty(), is_told) {
                (true, false) if ledger.is_to_be_announced(Timestamp::now()) => {
                    Notice::fault_in(&ledger)
                }
                (false, true) => Notice::return_of(&ledger.title()),
                (false, false) => {
                    // Of several gateways, only the one that held a chat connection posts there.
                    let held = self.held_channels.borrow().clone();
                    channels = self
                        .channels
                        .iter()
                        .filter(|it| !it.is_exclusive() || held.contains(it.name()))
                        .collect();
                    continue;
                }
                _ => continue,
            };
            is_told = ledger.is_faulty();
            let outgoing = OutgoingNotice::new(random::token(), notice);
            for channel in &channels {
                // There is nowhere to keep a notice that fails, and the log has the fault already.
                let _ = timeout(DELIVERY_TIMEOUT, channel.deliver(&outgoing)).await;
            }
        }
    }
}
