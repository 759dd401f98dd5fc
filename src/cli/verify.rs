//! `verify-log` and `seal`.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, bail, ensure};
use serde_json::json;

use super::{
    Context,
    log::Entries,
    terminal::{json_line, operator, say},
};
use crate::{
    audit::{AuditKey, Break, Draft, Head, Verifier},
    config::{ConfigError, audit_key_from_environment},
    ledger::Ledger,
};

const MAX_LINE_BYTES: u64 = 128 << 20;

#[derive(clap::Args)]
pub struct VerifyLog {
    /// A file written by `log --json` [default: the ledger]
    file: Option<PathBuf>,
    /// A head printed earlier. The chain must still contain it, which shows that its tail was not cut
    #[arg(long, value_name = "HASH")]
    head: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl VerifyLog {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        // An auditor may have the exported file and nothing else.
        let is_alone = self.file.is_some() && !context.config.exists();
        let key =
            if is_alone { audit_key_from_environment()? } else { context.load()?.audit_key()? };
        let (keyed, mut wanted) = (key.is_some(), self.head.as_deref().map(str::trim));
        let mut seen =
            |head: &Head| wanted = wanted.filter(|wanted| !wanted.eq_ignore_ascii_case(&head.hash));
        let verified = match &self.file {
            Some(file) => verify_file(file, key, &mut seen),
            None => verify_ledger(&context.ledger_to_read()?, key, &mut seen).await,
        };
        let verified = verified.and_then(|head| {
            let why =
                "no entry has the hash given with --head, so the log was cut short or rebuilt";
            ensure!(wanted.is_none(), Break::new(head.seq + 1, why));
            Ok(head)
        });
        match (&verified, self.json) {
            (Ok(head), true) => say!(
                "{}",
                json_line(
                    &json!({"ok": true, "entries": head.seq, "head": head.hash, "keyed": keyed})
                )
            ),
            (Ok(head), false) => {
                say!(
                    "The log verifies: {} entries, {}.\nHead: {}",
                    head.seq,
                    if keyed { "keyed" } else { "not keyed" },
                    head.hash
                );
            }
            (Err(error), true) => {
                let seq = error.downcast_ref::<Break>().map(|broken| broken.seq);
                say!(
                    "{}",
                    json_line(&json!({"ok": false, "broken_at": seq, "cause": error.to_string()}))
                );
            }
            (Err(_), false) => {}
        }
        verified.map(drop)
    }
}

pub async fn seal(context: &Context) -> anyhow::Result<()> {
    let (config, ledger) = context.ledger_to_write()?;
    if config.audit_key()?.is_none() {
        bail!(ConfigError(
            "there is no audit key to seal with; set COUNTERSIGN_AUDIT_KEY, or `key` under [audit]"
                .to_owned()
        ));
    }
    let head = ledger.head().await?;
    if head.seq == 0 || head.is_keyed() {
        ledger.probe().await?;
        say!("There is nothing to seal: this ledger has no unkeyed history.");
        return Ok(());
    }
    ensure!(
        !ledger.has_gateway_for(None).await?,
        "a gateway is running without the key; stop it, then seal"
    );
    let head =
        verify_ledger(&ledger, None, &mut |_| {}).await.context("a broken chain is not sealed")?;
    ledger
        .seal(head.clone(), Draft::default().with("by", config.policy.person(&operator())))
        .await?;
    say!(
        "Sealed {} entries, ending in {}. From now on, every writer needs the key.",
        head.seq,
        head.hash
    );
    Ok(())
}

async fn verify_ledger(
    ledger: &Ledger,
    key: Option<AuditKey>,
    seen: &mut impl FnMut(&Head),
) -> anyhow::Result<Head> {
    // Read first: a running gateway may add entries while we go.
    let recorded = ledger.head().await?;
    let (mut verifier, mut entries) = (Verifier::new(key), Entries::new(ledger, None));
    let mut has_recorded = recorded.seq == 0;
    while let Some(entry) = entries.next().await? {
        verifier.push_stored(&entry)?;
        seen(verifier.head());
        has_recorded |= *verifier.head() == recorded;
    }
    let (last, latest) = (verifier.head().seq, ledger.head().await?.seq);
    ensure!(
        has_recorded,
        Break::new(
            last.min(recorded.seq - 1) + 1,
            "the ledger's own record of its last entry is not in the chain"
        )
    );
    ensure!(
        last <= latest,
        Break::new(latest + 1, "it lies beyond the ledger's own record of its last entry")
    );
    Ok(verifier.finish()?)
}

fn verify_file(
    path: &Path,
    key: Option<AuditKey>,
    seen: &mut impl FnMut(&Head),
) -> anyhow::Result<Head> {
    let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    // Windows shells save redirected output as UTF-16, or with a BOM.
    let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .utf8_passthru(true)
        .build(file);
    let (mut reader, mut verifier, mut line) =
        (BufReader::new(decoded), Verifier::new(key), Vec::new());
    while (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        if !line.trim_ascii().is_empty() {
            let why = |error| {
                format!("its line is not JSON ({error}); export with `countersign log --json`")
            };
            verifier.push(
                serde_json::from_slice(&line)
                    .map_err(|error| Break::new(verifier.head().seq + 1, why(error)))?,
            )?;
            seen(verifier.head());
        }
        line.clear();
    }
    Ok(verifier.finish()?)
}
