//! Carries notices from the outbox to a channel.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::{Channel, Undeliverable};
use crate::ledger::{self, Ledger};

const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// The longest that a service's own `Retry-After` is obeyed.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// Tries every notice that is due, until none is left or one fails.
pub async fn deliver_due(ledger: &Ledger, channel: &dyn Channel) -> ledger::Result<()> {
    while let Some(parcel) = ledger.next_parcel(channel.name()).await? {
        let attempt = timeout(DELIVERY_TIMEOUT, channel.deliver(&parcel)).await;
        let Err(Undeliverable { cause, retry_after }) =
            attempt.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer within 15s").into()))
        else {
            ledger.delivered(channel.name(), parcel).await?;
            continue;
        };
        // A service may quote the message back in its error.
        let cause =
            parcel.code.iter().fold(cause, |cause, code| cause.replace(&code.reveal(), "[code]"));
        let cause = crate::text::visible(&crate::text::clipped(&cause, 300));
        tracing::warn!(
            channel = channel.name(),
            attempt = parcel.attempt,
            "a notice was not delivered: {cause}"
        );
        let backoff = Duration::from_millis(250 << parcel.attempt.min(10)).min(LONGEST_BACKOFF);
        let pause = retry_after.map(|pause| pause.min(LONGEST_PAUSE));
        ledger.retry_later(parcel, cause, pause.unwrap_or(backoff)).await?;
        // A rate limit covers the whole channel, not just this notice.
        sleep(pause.unwrap_or_default()).await;
        break;
    }
    Ok(())
}
