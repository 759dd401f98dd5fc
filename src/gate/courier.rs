//! Carries notices from the outbox to a channel.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Channel, Gate, POLL, Undeliverable, background::keep_doing};
use crate::{
    ledger::{self, Ledger},
    notice::Parcel,
    text::{clipped, visible},
};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The longest that a service's own `Retry-After` is obeyed.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

impl Gate {
    /// Serves a channel for as long as this process is the one to do so.
    pub(super) fn start_courier(self: &Arc<Self>, channel: Arc<dyn Channel>) {
        let (is_ours, mut turn) = watch::channel(!channel.is_exclusive());
        if channel.is_exclusive() {
            let name = channel.name();
            self.repeat("hold a channel", POLL * 2, move |gate| {
                let is_ours = is_ours.clone();
                async move {
                    is_ours.send_replace(gate.ledger.hold_channel(name, &gate.lease).await?);
                    Ok(())
                }
            });
        }
        let ledger = self.ledger.clone();
        self.in_background(async move {
            while turn.wait_for(|is_ours| *is_ours).await.is_ok() {
                let deliver =
                    keep_doing("deliver notices", POLL, || deliver_due(&ledger, channel.as_ref()));
                tokio::select! {
                    _ = async { tokio::join!(deliver, channel.attend(ledger.clone())) } => {}
                    true = async { turn.wait_for(|is_ours| !is_ours).await.is_ok() } => {}
                }
            }
        });
    }
}

/// Tries every notice that is due, until none is left or one fails.
pub async fn deliver_due(ledger: &Ledger, channel: &dyn Channel) -> ledger::Result<()> {
    while let Some(parcel) = ledger.next_parcel(channel.name()).await? {
        let attempt = timeout(DELIVERY_TIMEOUT, channel.deliver(&parcel)).await;
        match attempt.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within 15s").into())) {
            Ok(receipt) => ledger.delivered(channel.name(), parcel, receipt).await?,
            Err(failure) => return put_back(ledger, channel.name(), parcel, failure).await,
        }
    }
    Ok(())
}

async fn put_back(
    ledger: &Ledger,
    channel: &str,
    parcel: Parcel,
    failure: Undeliverable,
) -> ledger::Result<()> {
    // A service may quote the message back in its error.
    let cause = parcel
        .code
        .iter()
        .fold(failure.cause, |cause, code| cause.replace(&code.reveal(), "[code]"));
    let cause = visible(&clipped(&cause, 300));
    tracing::warn!(channel, attempt = parcel.attempt, "a notice was not delivered: {cause}");
    let backoff = Duration::from_millis(250 << parcel.attempt.min(10)).min(LONGEST_BACKOFF);
    let pause = failure.retry_after.map(|pause| pause.min(LONGEST_PAUSE));
    ledger.retry_later(parcel, cause, pause.unwrap_or(backoff)).await?;
    // A rate limit covers the whole channel, not just this notice.
    sleep(pause.unwrap_or_default()).await;
    Ok(())
}
