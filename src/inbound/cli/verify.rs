//! `verify-log` checks the audit chain in the ledger, in an export or in a bundle.

use std::path::PathBuf;

use anyhow::ensure;
use serde_json::{Value, json};

use super::{
    Context,
    arguments::text_or_file,
    bundle,
    log_file::{Lines, Outcome, erasures, signatures},
    progress::Progress,
    terminal::{json_line, say},
};
use crate::config::{Source, audit_key_from_environment};
use crate::domain::{
    Break, Checkpoint, Keys, Problem, PublicKey, Trust, Verified, Verifier, Zone, passkey::Roster,
};
use crate::ledger::Ledger;

#[derive(clap::Args)]
pub struct VerifyLog {
    /// A file written by `log --json` or `evidence` [default: the ledger]
    file: Option<PathBuf>,
    /// A key that signs checkpoints, or a file that holds it. Repeat it for more than one
    #[arg(long, value_name = "KEY", value_parser = text_or_file::<PublicKey>)]
    public_key: Vec<PublicKey>,
    /// A checkpoint kept elsewhere, or a file that holds it. The log must still lead to it
    #[arg(long, value_name = "LINE", requires = "public_key", value_parser = text_or_file::<Checkpoint>)]
    checkpoint: Option<Checkpoint>,
    /// A head printed earlier. The chain must still contain it, which shows that its tail was not cut
    #[arg(long, value_name = "HASH")]
    head: Option<String>,
    /// A file of names and passkeys' fingerprints, got by another way. No other key may have signed
    #[arg(long, value_name = "FILE", value_parser = roster)]
    passkeys: Option<Roster>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn roster(path: &str) -> Result<Roster, Problem> {
    Source::read(path.as_ref())?.text.parse()
}

impl VerifyLog {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let is_json = self.json;
        let verified = self.verify(context).await;
        match &verified {
            Ok(outcome) if is_json => say!("{}", json_line(&outcome.json)),
            Ok(outcome) => say!("{}", outcome.text),
            Err(error) if is_json => {
                let seq = error.downcast_ref::<Break>().map(|broken| broken.seq);
                let report = json!({"ok": false, "broken_at": seq, "cause": error.to_string()});
                say!("{}", json_line(&report));
            }
            Err(_) => {}
        }
        verified.map(drop)
    }

    async fn verify(self, context: &Context) -> anyhow::Result<Outcome> {
        let Self { file, public_key: public_keys, checkpoint, head, passkeys, .. } = self;
        let mut trust = Trust { keys: Keys::default(), public_keys, checkpoint, head, passkeys };
        let mut lines = file.as_deref().map(Lines::open).transpose()?;
        let first = lines.as_mut().map(|lines| lines.next(1)).transpose()?.flatten();
        let header = first.as_ref().filter(|line| line.get("bundle").is_some());
        if let (Some(header), Some(lines)) = (header, &mut lines) {
            return bundle::verify(header, lines, &trust, &context.zone());
        }
        // An auditor may have the exported file and nothing else.
        trust.keys = match lines {
            Some(_) if !trust.public_keys.is_empty() => Keys::default(),
            Some(_) if !context.config.exists() => {
                Keys { current: audit_key_from_environment()?, former: Vec::new() }
            }
            _ => context.load()?.audit_keys()?,
        };
        let has_key = trust.keys.current.is_some();
        let verified = match lines {
            Some(lines) => verify_file(first, lines, trust)?,
            None => verify_own_ledger(context, trust).await?,
        };
        Ok(outcome(&verified, has_key, &context.zone()))
    }
}

fn outcome(verified: &Verified, has_key: bool, zone: &Zone) -> Outcome {
    let Verified { head, signed, erased, unchecked, anchor, passkeys, .. } = verified;
    let keyed = head.is_keyed();
    // Only a head that was checked is worth keeping for later.
    let sure = signed.as_ref().filter(|_| !has_key).map_or(head, |checkpoint| &checkpoint.head);
    let (checked, kind) = (head.seq - unchecked, if keyed { "keyed" } else { "not keyed" });
    let signature = |Checkpoint { head, at, key, .. }: &Checkpoint| {
        format!("The first {} were signed at {} by {key}.", head.seq, zone.show(*at))
    };
    let rest = "more came after the last checkpoint, and no signature vouches for them";
    let tail = match anchor {
        Some(seq) => format!("Nothing up to entry {seq} was cut. Later entries could have been."),
        None => {
            "Its tail could have been cut. To rule that out, give --checkpoint or --head.".into()
        }
    };
    let lines = [
        Some(format!("The log verifies: {checked} entries, {kind}.")),
        signed.as_ref().map(signature),
        (*unchecked > 0).then(|| format!("NOT CHECKED: {unchecked} {rest}.")),
        erasures(*erased),
        signatures(passkeys),
        Some(tail),
        Some(format!("Head: {}", sure.hash)),
    ];
    let signed = signed.as_ref().map(|it| it.head.seq);
    Outcome {
        text: lines.into_iter().flatten().collect::<Vec<_>>().join("\n"),
        json: json!({
            "ok": true, "entries": head.seq, "head": sure.hash, "not_cut_through": anchor,
            "keyed": keyed, "signed": signed, "unchecked": unchecked, "erased": erased,
            "passkeys": passkeys,
        }),
    }
}

/// Beside the chain, this checks the state that decisions are read from.
async fn verify_own_ledger(context: &Context, trust: Trust) -> anyhow::Result<Verified> {
    let ledger = context.ledger_to_read().await?;
    let verified = verify_ledger(&ledger, trust).await?;
    if !ledger.queries.is_read_only().await?
        && let Some(lost) = context.lost_head(&context.load()?.location()?, &ledger).await?
    {
        let why = format!(
            "the ledger lacks the entry {} that this machine saw, so it was cut short or replaced by another copy",
            lost.seq
        );
        return Err(Break::new(lost.seq.min(verified.head.seq + 1), why).into());
    }
    ledger.queries.verify_state().await?;
    Ok(verified)
}

pub async fn verify_ledger(ledger: &Ledger, trust: Trust) -> anyhow::Result<Verified> {
    // Read the head before the entries, because a running gateway may add more meanwhile.
    let recorded = ledger.queries.head().await?;
    let has_entries = recorded.seq > 0 || ledger.queries.entries(None).next().await?.is_some();
    ensure!(has_entries, "the log has no entries yet");
    let (mut verifier, mut entries) = (Verifier::new(trust), ledger.queries.entries(None));
    let mut has_recorded = recorded.seq == 0;
    let mut progress = Progress::new("Entries verified", Some(recorded.seq));
    while let Some(entry) = entries.next().await? {
        verifier.push_stored(&entry)?;
        progress.reach(entry.seq);
        has_recorded |= *verifier.head() == recorded;
    }
    let (last, latest) = (verifier.head().seq, ledger.queries.head().await?.seq);
    let why = "the ledger's own record of its last entry is not in the chain";
    ensure!(has_recorded, Break::new(last.min(recorded.seq - 1) + 1, why));
    let why = "it lies beyond the ledger's own record of its last entry";
    ensure!(last <= latest, Break::new(latest + 1, why));
    Ok(verifier.finish()?)
}

fn verify_file(
    mut next: Option<Value>,
    mut lines: Lines,
    trust: Trust,
) -> anyhow::Result<Verified> {
    let is_partial = next.as_ref().is_some_and(|first| first["seq"].as_i64() > Some(1));
    let why = "the file does not start with it. If it was exported with a filter, export all of it, or use `evidence`";
    ensure!(!is_partial, Break::new(1, why));
    let mut verifier = Verifier::new(trust);
    let mut progress = Progress::new("Entries verified", None);
    while let Some(line) = next {
        verifier.push(line)?;
        progress.reach(verifier.head().seq);
        next = lines.next(verifier.head().seq + 1)?;
    }
    Ok(verifier.finish()?)
}
