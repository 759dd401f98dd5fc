//! `evidence` writes a bundle of audit entries that can be verified offline.

use std::collections::HashSet;

use anyhow::{Context as _, bail};
use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{
    Context,
    arguments::{Moment, text_or_file, time_on},
    keys,
    progress::Progress,
    show::intent_named,
    terminal::{json_line, stream},
};
use crate::domain::{
    BUNDLE_FORMAT, BundleVerifier, Checkpoint, Draft, Entry, Event, Header, IntentId, Subject,
    Tree, Trust,
};
use crate::inbound::console::evidence_page;
use crate::ledger::{Ledger, LedgerError};

#[derive(clap::Args)]
pub struct Evidence {
    /// The intent that the bundle is about, or the provider's id for the refund that it made
    #[arg(required_unless_present = "since", conflicts_with_all = ["since", "until"])]
    id: Option<String>,
    /// Write one page that a person can read and print, with the bundle inside it
    #[arg(long, conflicts_with = "since")]
    html: bool,
    /// Or the start of a period: 2026-12-01, 2026-12-01T09:00, or 24h for so long ago
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// The period's end, which is not part of it [default: now]
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Rest the bundle on this checkpoint, which the auditor holds [default: a new one]
    #[arg(long, value_name = "LINE", value_parser = text_or_file::<Checkpoint>)]
    checkpoint: Option<Checkpoint>,
}

/// These fields of an entry decide whether it goes into the bundle.
#[derive(Deserialize)]
struct Outline {
    at: Timestamp,
    event: Event,
    policy: String,
    earlier: Option<i64>,
    digests: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Erasure {
    #[serde(default)]
    entries: Vec<i64>,
}

/// The bundle includes the entries of these intents and policies, even from outside its period.
#[derive(Default)]
struct Wanted {
    intents: HashSet<String>,
    policies: HashSet<String>,
    /// The entries so far that it includes and that lack their attachments.
    erased: HashSet<i64>,
}

impl Evidence {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (ledger, checkpoint) = match self.checkpoint.clone() {
            Some(checkpoint) => (context.ledger_to_read().await?, checkpoint),
            None => {
                let (config, ledger) = context.ledger_to_write()?;
                // A period ends at the checkpoint. An idle log gets no new one, so add an entry.
                if self.since.is_some() && config.checkpoint_signer()?.is_some() {
                    match ledger.record(Event::PeriodRequested, Draft::default()).await {
                        Ok(()) | Err(LedgerError::Retired(_)) => {}
                        Err(error) => return Err(error.into()),
                    }
                }
                let checkpoint = keys::sign_head(&config, &ledger).await?;
                (ledger, checkpoint)
            }
        };
        let id = match &self.id {
            Some(typed) => Some(intent_named(&ledger, typed).await?),
            None => None,
        };
        let (about, wanted) = self.survey(&ledger, id.as_ref(), &checkpoint).await?;
        let header = Header { bundle: BUNDLE_FORMAT, checkpoint, about };
        let Some(id) = id.filter(|_| self.html) else {
            return write(&ledger, &header, wanted, |line| stream(&json_line(line))).await;
        };
        let (mut lines, mut story) = (Vec::new(), Vec::new());
        let keep = |line: &Value| {
            lines.push(json_line(line));
            story.extend((line["intent"] == id.as_str()).then(|| line.clone()));
            Ok(())
        };
        write(&ledger, &header, wanted, keep).await?;
        stream(&evidence_page(&header, &story, &lines, &ledger.policy().time_zone)?)
    }

    async fn survey(
        &self,
        ledger: &Ledger,
        id: Option<&IntentId>,
        checkpoint: &Checkpoint,
    ) -> anyhow::Result<(Subject, Wanted)> {
        let zone = &ledger.policy().time_zone;
        let since = time_on(&self.since, zone)?.unwrap_or(Timestamp::MIN);
        let until = time_on(&self.until, zone)?.unwrap_or(Timestamp::MAX);
        let (mut wanted, mut range, size) = (Wanted::default(), None, checkpoint.head.seq);
        let mut entries = ledger.queries.entries(id);
        let mut progress = Progress::new("Entries searched", Some(size));
        while let Some(entry) = entries.next().await?.filter(|entry| entry.seq <= size) {
            progress.reach(entry.seq);
            let Outline { at, policy, earlier, digests, .. } = serde_json::from_str(&entry.body)?;
            if at >= since && (at < until || range.is_some()) {
                let (first, last) = range.get_or_insert((entry.seq, entry.seq));
                *last = if at < until { entry.seq } else { *last };
                // Include all of an intent's entries if it began before the period, or if it was
                // erased, because only its last entry can show that pruning it was allowed.
                let began_before = earlier.is_some_and(|earlier| earlier < *first);
                let is_erased = digests.is_some() && entry.attached.is_none();
                if at < until && (began_before || is_erased) {
                    wanted.intents.extend(entry.intent);
                }
                wanted.policies.insert(policy);
            }
        }
        let covered = format!("the checkpoint covers the log up to {}", zone.show(checkpoint.at));
        let about = match (id, range) {
            (Some(id), None) => {
                bail!("no entry is about {id}; check the id, and note that {covered}")
            }
            (None, None) => {
                bail!("no entry lies in this period; check the times, and note that {covered}")
            }
            (Some(id), _) => Subject::Intent(id.clone()),
            (None, Some((first, last))) => {
                Subject::Period { since, until: until.min(checkpoint.at), first, last }
            }
        };
        wanted.intents.extend(id.map(IntentId::to_string));
        Ok((about, wanted))
    }
}

/// Verifies each line as it goes, so that a bundle which would not verify ends in an error.
async fn write(
    ledger: &Ledger,
    header: &Header,
    mut wanted: Wanted,
    mut out: impl FnMut(&Value) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let size = header.checkpoint.head.seq;
    let trust = Trust { public_keys: vec![header.checkpoint.key], ..Trust::default() };
    let mut verifier = BundleVerifier::new(header.clone(), &trust)?;
    out(&json!(header))?;
    let mut emit = |line: Value| {
        out(&line)?;
        anyhow::Ok(verifier.push(line)?)
    };
    let (mut entries, mut omitted) = (ledger.queries.entries(None), Tree::default());
    let mut progress = Progress::beside_output(size);
    while let Some(entry) = entries.next().await?.filter(|entry| entry.seq <= size) {
        progress.reach(entry.seq);
        let is_wanted = wanted.includes(&entry, &header.about)?;
        wanted.erased.extend((is_wanted && entry.attached.is_none()).then_some(entry.seq));
        if is_wanted || header.about.is_edge(entry.seq) {
            omitted.skip().iter().try_for_each(|subtree| emit(json!({"omitted": subtree})))?;
            emit(Entry { attached: entry.attached.filter(|_| is_wanted), ..entry }.to_json()?)?;
        } else {
            omitted.push(entry.leaf());
        }
    }
    omitted.skip().iter().try_for_each(|subtree| emit(json!({"omitted": subtree})))?;
    let why = "this bundle will not verify. Run `countersign verify-log`; after a `prune` or an `erase`, use a later checkpoint";
    verifier.finish().map(drop).context(why)
}

impl Wanted {
    fn includes(&self, entry: &Entry, about: &Subject) -> serde_json::Result<bool> {
        if matches!(about, Subject::Period { first, last, .. } if (*first..=*last).contains(&entry.seq))
        {
            return Ok(true);
        }
        if let Some(id) = &entry.intent {
            return Ok(self.intents.contains(id));
        }
        let Outline { event, policy, .. } = serde_json::from_str(&entry.body)?;
        // An included intent may have begun before the period, under an earlier policy.
        let is_needed = self.policies.contains(&policy)
            || matches!(about, Subject::Period { first, .. } if entry.seq < *first && !self.intents.is_empty());
        let explains_a_gap = event == Event::Erased && {
            let Erasure { entries } = serde_json::from_str(&entry.body)?;
            entries.iter().any(|seq| self.erased.contains(seq))
        };
        Ok(event == Event::Pruned || explains_a_gap || (event == Event::Policy && is_needed))
    }
}
