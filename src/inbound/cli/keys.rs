//! Manages the audit log's keys and signatures: `keygen`, `checkpoint` and `seal`.

use std::{fs::File, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf};

use anyhow::{Context as _, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};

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
    /// Where the secret goes [default: signing.key, audit.key or webhook.key]
    file: Option<PathBuf>,
    /// Make the audit key, which live needs
    #[arg(long)]
    audit: bool,
    /// Make a secret that signs a webhook's messages
    #[arg(long, conflicts_with = "audit")]
    webhook: bool,
}

impl Keygen {
    pub fn run(self) -> anyhow::Result<()> {
        if self.audit {
            let file = self.store("audit.key", &hex::encode(random::bytes::<32>()))?;
            terminal::warn(&format!(
                "The key is made. Keep a copy, since the log cannot be verified without it. In gateway.toml, add:\n\n\
                 [audit]\nkey = {{ file = {file} }}\n\nIf the ledger has been used, then run `countersign seal`."
            ));
            return Ok(());
        }
        if self.webhook {
            let secret = format!("whsec_{}", BASE64_STANDARD.encode(random::bytes::<32>()));
            let file = self.store("webhook.key", &secret)?;
            terminal::warn(&format!(
                "The secret is made. Give it to the receiver, and add this beside the webhook's url:\n\nsecret = {{ file = {file} }}"
            ));
            return Ok(());
        }
        let secret = Signer::secret_text(random::bytes());
        let file = self.store("signing.key", &secret)?;
        say!("{}", Signer::from_secret_text(&secret)?.public_key());
        terminal::warn(&format!(
            "Give that public key to your auditor. In gateway.toml, add the secret half under [audit]:\n\nsigning_key = {{ file = {file} }}"
        ));
        Ok(())
    }

    /// Writes a file that only its owner can read, and returns its path in quotes.
    fn store(&self, usual_name: &str, secret: &str) -> anyhow::Result<serde_json::Value> {
        let path = self.file.clone().unwrap_or(usual_name.into());
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        let mut file = file.with_context(|| {
            format!("cannot create {}; a key is never overwritten", path.display())
        })?;
        writeln!(file, "{secret}").and_then(|()| file.sync_all())?;
        Ok(serde_json::json!(std::path::absolute(path)?))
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
