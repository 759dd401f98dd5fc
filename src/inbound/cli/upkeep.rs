//! Maintains the ledger: `prune`, `backup` and `migrate-store`.

use std::path::PathBuf;

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::{
    Context,
    arguments::Moment,
    keys::keys_in_force,
    progress::{Progress, while_working},
    terminal::{confirm, is_interactive, json_line, operator, say},
    usage_error,
    verify::verify_ledger,
};
use crate::config::Config;
use crate::domain::{Trust, payment::restore::WAY_ON};
use crate::ledger::{self, Ledger, Location, MoveOptions, Opening, Pruned};

#[derive(clap::Args)]
pub struct Prune {
    /// Erase for calls that ended before this time: 2026-06-01, or 180d for so long ago
    #[arg(long, value_name = "TIME")]
    before: Moment,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    consent: Consent,
}

/// The options of a command that cannot be undone.
#[derive(clap::Args)]
pub struct Consent {
    /// Show what it would do, and change nothing
    #[arg(long, conflicts_with = "yes")]
    pub dry_run: bool,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
}

impl Consent {
    /// This is false for a dry run, and an error if the answer is no.
    pub async fn is_given(&self, question: &str) -> anyhow::Result<bool> {
        if self.dry_run {
            say!("This was a dry run, and nothing has changed.");
        } else if !self.yes {
            let fix = "run it on one, or add --yes";
            ensure!(
                is_interactive(),
                usage_error("this asks first, and there is no terminal", fix)
            );
            ensure!(
                confirm(question).await?,
                "nothing has changed, since the answer was not the word yes"
            );
        }
        Ok(!self.dry_run)
    }
}

#[derive(clap::Args)]
pub struct Backup {
    /// The SQLite file to write. It must not exist yet
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct MigrateStore {
    /// The SQLite ledger, or a backup. It goes into the empty store that gateway.toml names
    file: PathBuf,
}

impl Prune {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = context.ledger_to_write()?;
        let zone = &config.policy.time_zone;
        let in_doubt =
            usage_error("m could mean minutes or months here", "write days, as in 180d, or 30min");
        ensure!(!self.before.is_in_bare_minutes(), in_doubt);
        let before = self.before.on(zone)?;
        let fix = "give one that has passed, such as 180d";
        ensure!(before <= Timestamp::now(), usage_error("this time is in the future", fix));
        // A scheduled job has no terminal, and is not asked.
        if self.consent.dry_run || (is_interactive() && !self.consent.yes) {
            let prunable = while_working("Seconds spent counting", ledger.queries.prunable(before));
            self.print(&prunable.await?, "to erase", &zone.show(before))?;
            if (self.json && self.consent.dry_run)
                || !self.consent.is_given("Erase them for good?").await?
            {
                return Ok(());
            }
        }
        verify_before_erasure(&config, &ledger).await?;
        let mut progress = Progress::new("Entries pruned", None);
        let pruned = ledger.prune(before, operator(), |seq| progress.reach(seq)).await?;
        drop(progress);
        finish_erasure(&config, &ledger).await?;
        self.print(&pruned, "erased", &zone.show(before))
    }

    fn print(&self, pruned: &Pruned, what: &str, before: &str) -> anyhow::Result<()> {
        if self.json {
            say!("{}", json_line(pruned));
        } else {
            say!("Intents {what}: {}", pruned.intents);
            say!("Entries' attachments {what}: {}", pruned.entries);
            say!("Intents kept, since they had not ended by {before}: {}", pruned.kept);
        }
        Ok(())
    }
}

/// The entry that allows an erasure would otherwise cover up earlier tampering.
pub async fn verify_before_erasure(config: &Config, ledger: &Ledger) -> anyhow::Result<()> {
    config.checkpoint_signer()?;
    let verified = verify_ledger(ledger, config.audit_keys()?.into()).await;
    verified.map(drop).context("a broken chain is not pruned or erased")
}

/// Signs the entries that allow an erasure, and overwrites the copies in SQLite's write-ahead log.
pub async fn finish_erasure(config: &Config, ledger: &Ledger) -> anyhow::Result<()> {
    if let Some(checkpoint_signer) = config.checkpoint_signer()? {
        ledger.checkpoint(&checkpoint_signer, None).await?;
    }
    let location = config.location()?;
    let tidied = spawn_blocking(move || location.tidy()).await?;
    tidied.context("it is erased, but copies linger in SQLite's write-ahead log")
}

impl Backup {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (from, shown) = (context.load()?.location()?, self.file.display());
        ensure!(!self.file.exists(), "{shown} already exists; choose another name");
        // Write under another name first, so that a file of this name is always a whole backup.
        let folder = std::path::absolute(&self.file)?.with_file_name("");
        let draft = tempfile::tempdir_in(&folder)
            .with_context(|| format!("cannot write in {}", folder.display()))?;
        let copy = draft.path().join("ledger");
        let to = Location::File(copy.clone());
        let entries =
            spawn_blocking(move || ledger::back_up(&from, &to, &mut counting())).await??;
        std::fs::rename(copy, &self.file).with_context(|| format!("cannot write {shown}"))?;
        std::fs::File::open(folder)?.sync_all()?;
        say!("Wrote {shown}, a SQLite ledger of {entries} entries.");
        Ok(())
    }
}

impl MigrateStore {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, shown) = (context.load()?, self.file.display());
        let (from, to) = (Location::File(self.file.clone()), config.location()?);
        ensure!(self.file.is_file(), "there is no file {shown}");
        let file = self.file.canonicalize().ok();
        if matches!(&to, Location::File(path) if path.canonicalize().ok() == file) {
            let fix = "set `url` under [store] to the new store first";
            bail!(usage_error("gateway.toml names this same file", fix));
        }
        let (source, _thread) =
            Ledger::open(from.clone(), Opening::default(), config.policy.clone())?;
        let keys = keys_in_force(&source, config.audit_keys()?).await?;
        let verified = verify_ledger(&source, keys.clone().into()).await;
        let head = verified.context("a broken chain is not moved")?.head;
        let place = to.to_string();
        let key = keys.current.clone();
        let lost_head = match context.lost_head(&to, &source).await? {
            None => context.lost_head(&from, &source).await?,
            lost => lost,
        };
        let options = MoveOptions { by: operator(), key, policy: config.policy.clone(), lost_head };
        let copy = move || ledger::move_ledger(&from, &to, options, &mut counting());
        let was_stale = spawn_blocking(copy).await??;
        let trust = Trust { head: Some(head.hash.clone()), ..keys.into() };
        verify_ledger(&context.ledger_to_read().await?, trust).await?;
        say!(
            "Copied {} entries to {place}, where they verify.\n{shown} can still be read, and takes no writes.",
            head.seq
        );
        if was_stale {
            say!(
                "It knows nothing of what happened after it was made, so writes are HALTED. {WAY_ON}."
            );
        }
        if source.queries.key_id().await? != config.audit_key()?.map(|key| key.id()) {
            say!("It is older than the audit key, so run `countersign seal` first.");
        }
        Ok(())
    }
}

fn counting() -> impl FnMut() {
    let mut progress = Progress::new("Rows copied", None);
    move || progress.advance()
}
