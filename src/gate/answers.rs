//! Books upstreams' answers, and keeps one that the ledger cannot take yet, even over a restart.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::Gate;
use crate::domain::{Delivery, Intent, IntentId, Money, Profile, Report, Request};
use crate::ledger;

const RETRY: Duration = Duration::from_secs(1);

/// What came of one request for an intent.
#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub intent: IntentId,
    pub attempt: u32,
    pub delivery: Delivery,
    /// The amount in the provider's own record of the payment, if that was read.
    #[serde(default)]
    pub recorded_amount: Option<Money>,
}

impl Gate {
    /// An answer that cannot be written now is tried again while the process runs, and is left in a
    /// file for the next one.
    pub(super) async fn settle(
        &self,
        reply: Reply,
        request: &Request,
        profile: &Profile,
    ) -> ledger::Result<Intent> {
        let report = reply.report(request, profile);
        let settled = self.ledger.settle(reply.intent.clone(), report.clone()).await;
        if let Err(error) = &settled {
            tracing::error!(intent = %reply.intent, outcome = %report.outcome(), "cannot record an answer yet: {error}");
            let file = self.spool.as_ref().map(|folder| reply.save_in(folder)).transpose();
            let file =
                file.inspect_err(|error| tracing::error!("nor can it be kept in a file: {error}"));
            self.keep_trying(reply.intent, report, file.ok().flatten());
        }
        settled
    }

    /// Books the answers that earlier processes have left in files.
    pub(super) async fn settle_spooled(&self) -> ledger::Result<()> {
        let files = self.spool.iter().flat_map(fs::read_dir).flatten().flatten();
        for file in Vec::from_iter(files.map(|it| it.path())) {
            let Ok(reply) = serde_json::from_slice::<Reply>(&fs::read(&file).unwrap_or_default())
            else {
                continue;
            };
            let Some(Intent { request, .. }) = self.queries.intent(&reply.intent).await? else {
                continue;
            };
            if let Some(upstream) = self.upstream(&request.call.upstream) {
                let report = reply.report(&request, &upstream.settings().profile);
                self.ledger.settle(reply.intent, report).await?;
                let _ = fs::remove_file(file);
            }
        }
        Ok(())
    }

    fn keep_trying(&self, id: IntentId, report: Report, file: Option<PathBuf>) {
        let ledger = self.ledger.clone();
        self.in_background(async move {
            while ledger.settle(id.clone(), report.clone()).await.is_err() {
                sleep(RETRY).await;
            }
            // If the file stays, booking it once more changes nothing.
            let _ = file.map(fs::remove_file);
        });
    }
}

impl Reply {
    fn report(&self, request: &Request, profile: &Profile) -> Report {
        let report = Report::of_delivery(request, profile, self.delivery.clone());
        let amount = report.amount.or(self.recorded_amount);
        Report { attempt: Some(self.attempt), amount, ..report }
    }

    fn save_in(&self, folder: &Path) -> anyhow::Result<PathBuf> {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let file = NamedTempFile::with_prefix_in(format!("{}-", self.intent), folder)?;
        fs::write(&file, serde_json::to_vec(self)?)?;
        file.as_file().sync_all()?;
        Ok(file.keep()?.1)
    }
}
