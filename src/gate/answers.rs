//! Books upstreams' answers, and keeps one that the ledger cannot take yet, even over a restart.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::Gate;
use crate::domain::{Intent, Profile, Request};
use crate::ledger::{self, Spent};

const RETRY: Duration = Duration::from_secs(1);

impl Gate {
    /// An answer that cannot be written now is tried again while the process runs, and is left in a
    /// file for the next one.
    pub(super) async fn settle(
        &self,
        spent: Spent,
        request: &Request,
        profile: &Arc<Profile>,
    ) -> ledger::Result<Intent> {
        let settled = self.ledger.settle(&spent, request, profile).await;
        if let Err(error) = &settled {
            let outcome = spent.report(request, profile).outcome();
            tracing::error!(intent = %spent.intent(), %outcome, "cannot record an answer yet: {error}");
            let file = self.spool.as_ref().map(|folder| save_in(folder, &spent)).transpose();
            let file =
                file.inspect_err(|error| tracing::error!("nor can it be kept in a file: {error}"));
            self.keep_trying(spent, request.clone(), profile.clone(), file.ok().flatten());
        }
        settled
    }

    /// Books the answers that earlier processes have left in files.
    pub(super) async fn settle_spooled(&self) -> ledger::Result<()> {
        let files = self.spool.iter().flat_map(fs::read_dir).flatten().flatten();
        for file in Vec::from_iter(files.map(|entry| entry.path())) {
            let Ok(spent) = serde_json::from_slice::<Spent>(&fs::read(&file).unwrap_or_default())
            else {
                continue;
            };
            let Some(Intent { request, .. }) = self.queries.intent(spent.intent()).await? else {
                continue;
            };
            if let Some(upstream) = self.upstream(&request.call.upstream) {
                self.ledger.settle(&spent, &request, &upstream.settings().profile).await?;
                let _ = fs::remove_file(file);
            }
        }
        Ok(())
    }

    fn keep_trying(
        &self,
        spent: Spent,
        request: Request,
        profile: Arc<Profile>,
        file: Option<PathBuf>,
    ) {
        let ledger = self.ledger.clone();
        self.in_background(async move {
            while ledger.settle(&spent, &request, &profile).await.is_err() {
                sleep(RETRY).await;
            }
            // If the file stays, booking it once more changes nothing.
            let _ = file.map(fs::remove_file);
        });
    }
}

fn save_in(folder: &Path, spent: &Spent) -> anyhow::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let file = NamedTempFile::with_prefix_in(format!("{}-", spent.intent()), folder)?;
    fs::write(&file, serde_json::to_vec(spent)?)?;
    file.as_file().sync_all()?;
    Ok(file.keep()?.1)
}
