//! Signs the chain's head at intervals, and once more at the end.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::domain::{CheckpointSigner, Period};
use crate::gate::{Gate, LAST_DELIVERY, deliver_due};
use crate::ledger::{self, LedgerError};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

impl Gate {
    pub fn start_signing(self: &Arc<Self>, checkpoint_signer: CheckpointSigner, every: Period) {
        let ledger = self.ledger.clone();
        self.in_background(async move {
            loop {
                match ledger
                    .checkpoint(&checkpoint_signer, Some(every.before(Timestamp::now())))
                    .await
                {
                    Ok(_) => {}
                    Err(LedgerError::Damaged(cause)) => {
                        tracing::error!("the audit log cannot be signed: {cause}");
                        let _ = ledger.report_unsigned(cause).await;
                        sleep(every.0.max(LONGEST_PAUSE)).await;
                    }
                    Err(error) => tracing::warn!("the audit log cannot be signed yet: {error}"),
                }
                sleep((every.0 / 4).min(LONGEST_PAUSE)).await;
            }
        });
    }

    /// Signs the log at a stop. The last gateway also delivers the checkpoint, since no other will.
    pub async fn sign_off(&self) -> ledger::Result<()> {
        let Some(checkpoint_signer) = &self.checkpoint_signer else { return Ok(()) };
        self.ledger.checkpoint(checkpoint_signer, None).await?;
        if !self.queries.has_gateway_for(None).await? {
            let deliveries =
                self.channels.iter().map(|channel| deliver_due(&self.ledger, channel.as_ref()));
            let _ = timeout(LAST_DELIVERY, join_all(deliveries)).await;
        }
        Ok(())
    }
}
