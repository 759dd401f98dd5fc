//! Carries notices from the outbox to a channel.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{Pause, repeat_forever};
use crate::domain::{OutgoingNotice, PartKind, clipped, visible};
use crate::gate::{Channel, Gate, Undeliverable};
use crate::ledger::{self, Holder, Ledger};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(18);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The longest that a service's own `Retry-After` is obeyed.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

impl Gate {
    /// Serves a channel for as long as this process is the one to do so.
    pub fn start_outbox_worker(self: &Arc<Self>, channel: Arc<dyn Channel>) {
        let (is_ours, mut turn) = watch::channel(!channel.is_exclusive());
        if channel.is_exclusive() {
            self.in_background(self.clone().contend_for(channel.name(), is_ours));
        }
        let (ledger, monitor, due) =
            (self.ledger.clone(), self.monitor.clone(), self.work_due.clone());
        let deliveries = self.deliveries.clone();
        let refresher = self.refresher.clone();
        let listener = self.listeners.iter().find(|it| it.channel() == channel.name()).cloned();
        self.in_background(async move {
            while turn.wait_for(|is_ours| *is_ours).await.is_ok() {
                let deliver =
                    repeat_forever("deliver notices", Pause::UntilDue(due.subscribe()), || {
                        deliveries.track_future(deliver_due(&ledger, channel.as_ref()))
                    });
                let receive = OptionFuture::from(listener.as_ref().map(|listener| {
                    let Ledger { queries, decisions, .. } = ledger.clone();
                    listener.listen(queries, decisions, refresher.clone(), monitor.clone())
                }));
                tokio::select! {
                    _ = async { tokio::join!(deliver, receive) } => {}
                    true = async { turn.wait_for(|is_ours| !is_ours).await.is_ok() } => {}
                }
                monitor.forget(PartKind::Socket, channel.name());
            }
        });
    }

    /// A process that cannot reach the ledger lets go, since another will take over from it.
    async fn contend_for(self: Arc<Self>, channel: &'static str, is_ours: watch::Sender<bool>) {
        // The ledger's latest answer, and when it was first given. Ours is renewed at each answer.
        let latest = watch::Sender::new((Holder::Us, Instant::now()));
        let step = async || {
            let (seen, since) = *latest.borrow();
            let is_old = since.elapsed() >= self.lease.length.0;
            let silent = Some(seen).filter(|it| is_old && *it != Holder::Us);
            let holder = self.ledger.hold_channel(channel, &self.lease, silent).await;
            if let Some(holder) =
                holder.as_ref().ok().filter(|it| **it == Holder::Us || **it != seen)
            {
                latest.send_replace((*holder, Instant::now()));
            }
            let holds = holder
                .as_ref()
                .map_or(seen == Holder::Us && !is_old && *is_ours.borrow(), |it| *it == Holder::Us);
            is_ours.send_replace(holds);
            self.held_channels.send_modify(|held| {
                _ = if holds { held.insert(channel) } else { held.remove(channel) }
            });
            holder.map(drop)
        };
        let pause = (self.ledger.poll_period() * 2).min(self.lease.length.0 / 3);
        repeat_forever("hold a channel", Pause::For(pause), step).await;
    }
}

/// Tries every notice that is due, until none is left or one fails.
pub async fn deliver_due(ledger: &Ledger, channel: &dyn Channel) -> ledger::Result<()> {
    while let Some(outgoing) = ledger.next_notice(channel.name()).await? {
        let attempt = timeout(DELIVERY_TIMEOUT, channel.deliver(&outgoing)).await;
        match attempt.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within 18s").into())) {
            Ok(receipt) => ledger.delivered(channel.name(), outgoing, receipt).await?,
            Err(failure) => return put_back(ledger, channel.name(), outgoing, failure).await,
        }
    }
    Ok(())
}

async fn put_back(
    ledger: &Ledger,
    channel: &str,
    outgoing: OutgoingNotice,
    failure: Undeliverable,
) -> ledger::Result<()> {
    // A service may quote the message back in its error.
    let cause = outgoing
        .code
        .iter()
        .fold(failure.cause, |cause, code| cause.replace(&code.reveal(), "[code]"));
    let cause = visible(&clipped(&cause, 300));
    tracing::warn!(channel, attempt = outgoing.attempt, "a notice was not delivered: {cause}");
    let backoff = Duration::from_millis(250 << outgoing.attempt.min(10)).min(LONGEST_BACKOFF);
    let pause = failure.retry_after.map(|pause| pause.min(LONGEST_PAUSE));
    ledger.retry_later(outgoing, cause, pause.unwrap_or(backoff)).await?;
    // A rate limit covers the whole channel, not just this notice.
    sleep(pause.unwrap_or_default()).await;
    Ok(())
}
