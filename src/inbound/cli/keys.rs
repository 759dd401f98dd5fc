//! Manages the audit log's keys and signatures: `keygen`, `checkpoint` and `seal`.

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf};

use anyhow::{Context as _, ensure};

use super::{
    Context,
    terminal::{self, operator, say},
    usage_error,
    verify::verify_ledger,
};
use crate::config::{Config, ConfigError};
use crate::domain::{Checkpoint, Draft, Keys, Signer, Trust};
use crate::ledger::{Ledger, LedgerError};
use crate::system::random;

#[derive(clap::Args)]
pub struct Keygen {
    /// Where the secret half goes
    #[arg(default_value = "signing.key")]
    file: PathBuf,
}

impl Keygen {
    pub fn run(self) -> anyhow::Result<()> {
        let secret = Signer::secret_text(random::bytes());
        let file = File::options().write(true).create_new(true).mode(0o600).open(&self.file);
        let shown = self.file.display();
        let mut file =
            file.with_context(|| format!("cannot create {shown}; a key is never overwritten"))?;
        writeln!(file, "{secret}").and_then(|()| file.sync_all())?;
        say!("{}", Signer::from_secret_text(&secret)?.public_key());
        terminal::warn(&format!(
            "Give that public key to your auditor. The secret half is in {shown}. In gateway.toml, add under [audit]:\n\nsigning_key = {{ file = {} }}",
            serde_json::json!(std::path::absolute(&self.file)?),
        ));
        Ok(())
    }
}

pub async fn checkpoint(context: &Context) -> anyhow::Result<()> {
    let (config, ledger) = context.ledger_to_write()?;
    say!("{}", sign_head(&config, &ledger).await?);
    Ok(())
}

/// Returns a checkpoint over the whole chain, and signs a new one only if the log has grown.
pub async fn sign_head(config: &Config, ledger: &Ledger) -> anyhow::Result<Checkpoint> {
    let fix = "run `countersign keygen`, and set `signing_key` under [audit]";
    let signer = config.checkpoint_signer()?.ok_or(usage_error("there is no signing key", fix))?;
    ledger.checkpoint(&signer, None).await?;
    ledger.queries.last_checkpoint().await?.context("the log has no entries to sign")
}

pub async fn seal(context: &Context) -> anyhow::Result<()> {
    let (config, ledger) = context.ledger_to_write()?;
    let keys = config.audit_keys()?;
    let unset =
        "there is no audit key to seal with; set COUNTERSIGN_AUDIT_KEY, or `key` under [audit]";
    ensure!(keys.current.is_some(), ConfigError(unset.to_owned()));
    match ledger.probe().await {
        Err(LedgerError::NotSealed) => {}
        Err(LedgerError::WrongKey) if !keys.former.is_empty() => {}
        probed => {
            probed?;
            say!("There is nothing to seal: this ledger is already under the key.");
            return Ok(());
        }
    }
    let is_in_use = ledger.queries.has_gateway_for(None).await?;
    ensure!(!is_in_use, "a gateway is running without this key; stop it, then seal");
    let trust = Trust::from(keys_in_force(&ledger, keys).await?);
    let head = verify_ledger(&ledger, trust).await.context("a broken chain is not sealed")?.head;
    let draft = Draft::default().with("by", config.policy.person(&operator()));
    ledger.seal(head.clone(), draft).await?;
    if let Some(checkpoint_signer) = config.checkpoint_signer()? {
        ledger.checkpoint(&checkpoint_signer, None).await?;
    }
    let (entries, hash) = (head.seq, head.hash);
    say!("Sealed {entries} entries, ending in {hash}. From now on, every writer needs this key.");
    Ok(())
}

/// Makes the key that this ledger uses the current one. An unkeyed ledger gets no keys.
pub async fn keys_in_force(ledger: &Ledger, keys: Keys) -> anyhow::Result<Keys> {
    let Some(id) = ledger.queries.key_id().await? else { return Ok(Keys::default()) };
    let missing =
        if keys.current.is_some() { LedgerError::WrongKey } else { LedgerError::KeyMissing };
    let current = keys.current.iter().chain(&keys.former).find(|key| key.id() == id);
    Ok(Keys { current: Some(current.ok_or(missing)?.clone()), ..keys })
}
