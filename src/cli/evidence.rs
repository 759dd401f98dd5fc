//! `evidence`: writing a bundle, and telling what a verified one proves.

use std::collections::HashSet;

use anyhow::{Context as _, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Context, keys,
    log::moment,
    progress::Progress,
    show,
    terminal::{json_line, say},
    verify::{Lines, Outcome, text_or_file},
};
use crate::{
    audit::{
        BUNDLE_FORMAT, BundleVerifier, Checkpoint, Entry, Header, PRUNED, Proven, Subject, Tree,
        Trust,
    },
    config::ConfigError,
    intent::IntentId,
    ledger::Ledger,
    problem::Problem,
};

/// More of one intent's entries than this are verified, and not printed.
const MAX_TOLD: usize = 1000;

#[derive(clap::Args)]
pub struct Evidence {
    /// The intent that the bundle is about
    #[arg(required_unless_present = "since", conflicts_with_all = ["since", "until"])]
    id: Option<IntentId>,
    /// Or the start of a period: 2026-12-01, 2026-12-01T09:00Z, or 24h for so long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Timestamp>,
    /// The period's end, which is not part of it [default: now]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<Timestamp>,
    /// Rest the bundle on this checkpoint, which the auditor holds [default: a new one]
    #[arg(long, value_name = "LINE", value_parser = text_or_file::<Checkpoint>)]
    checkpoint: Option<Checkpoint>,
}

/// The fields by which entries are chosen.
#[derive(Deserialize)]
struct Outline {
    at: Timestamp,
    event: String,
    policy: String,
    earlier: Option<i64>,
}

/// What a bundle shows besides a period's own entries.
#[derive(Default)]
struct Wanted {
    intents: HashSet<String>,
    policies: HashSet<String>,
}

impl Evidence {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (ledger, checkpoint) = match self.checkpoint.clone() {
            Some(checkpoint) => (context.ledger_to_read()?, checkpoint),
            None => {
                let (config, ledger) = context.ledger_to_write()?;
                let checkpoint = keys::sign_head(&config, &ledger).await?;
                (ledger, checkpoint)
            }
        };
        let (about, wanted) = self.survey(&ledger, &checkpoint).await?;
        write(&ledger, Header { bundle: BUNDLE_FORMAT, checkpoint, about }, &wanted).await
    }

    async fn survey(
        &self,
        ledger: &Ledger,
        checkpoint: &Checkpoint,
    ) -> anyhow::Result<(Subject, Wanted)> {
        let (since, until) =
            (self.since.unwrap_or(Timestamp::MIN), self.until.unwrap_or(Timestamp::MAX));
        let (mut entries, mut wanted, mut range) =
            (ledger.entries(self.id.as_ref()), Wanted::default(), None);
        let mut progress = Progress::new("Entries searched", Some(checkpoint.head.seq));
        while let Some(entry) =
            entries.next().await?.filter(|entry| entry.seq <= checkpoint.head.seq)
        {
            progress.reach(entry.seq);
            let Outline { at, policy, earlier, .. } = serde_json::from_str(&entry.body)?;
            if at >= since && (at < until || range.is_some()) {
                let (first, last) = range.get_or_insert((entry.seq, entry.seq));
                *last = if at < until { entry.seq } else { *last };
                // An intent that began before the period brings its earlier entries along.
                let began_before = at < until && earlier.is_some_and(|earlier| earlier < *first);
                wanted.intents.extend(entry.intent.filter(|_| began_before));
                wanted.policies.insert(policy);
            }
        }
        let covered = format!("the checkpoint covers the log up to {:.0}", checkpoint.at);
        let about = match (&self.id, range) {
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
        wanted.intents.extend(self.id.as_ref().map(IntentId::to_string));
        Ok((about, wanted))
    }
}

/// Verifies each line as it goes, so that a bundle which would not verify ends in an error.
async fn write(ledger: &Ledger, header: Header, wanted: &Wanted) -> anyhow::Result<()> {
    let (size, trust) = (
        header.checkpoint.head.seq,
        Trust { public_keys: vec![header.checkpoint.key], ..Trust::default() },
    );
    let mut verifier = BundleVerifier::new(header.clone(), &trust)?;
    say!("{}", json_line(&header));
    let mut emit = |line: Value| {
        say!("{}", json_line(&line));
        anyhow::Ok(verifier.push(line)?)
    };
    let (mut entries, mut omitted) = (ledger.entries(None), Tree::default());
    let mut progress = Progress::beside_output("Entries read", Some(size));
    while let Some(entry) = entries.next().await?.filter(|entry| entry.seq <= size) {
        progress.iter_mut().for_each(|progress| progress.reach(entry.seq));
        let is_wanted = wanted.includes(&entry, &header.about)?;
        if is_wanted || header.about.is_edge(entry.seq) {
            omitted.skip().iter().try_for_each(|subtree| emit(json!({"omitted": subtree})))?;
            emit(Entry { attached: entry.attached.filter(|_| is_wanted), ..entry }.to_json()?)?;
        } else {
            omitted.push(entry.leaf());
        }
    }
    omitted.skip().iter().try_for_each(|subtree| emit(json!({"omitted": subtree})))?;
    let why = "this bundle will not verify. Run `countersign verify-log`; after a `prune`, use a later checkpoint";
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
        // The intents that a period brings along may be older than its own policies.
        let is_needed = self.policies.contains(&policy)
            || matches!(about, Subject::Period { first, .. } if entry.seq < *first && !self.intents.is_empty());
        Ok(event == PRUNED || (event == "policy" && is_needed))
    }
}

pub fn verify(header: &Value, lines: &mut Lines, trust: &Trust) -> anyhow::Result<Outcome> {
    ensure!(
        header["bundle"] == BUNDLE_FORMAT,
        "this bundle is in a newer format; upgrade Countersign to verify it"
    );
    if trust.public_keys.is_empty() || trust.head.is_some() {
        let fix =
            "give --public-key, with the key that you were handed when it was made, and no --head";
        bail!(ConfigError::from(Problem::new("a bundle is verified by its signature", fix)));
    }
    let header: Header = serde_json::from_str(&header.to_string())
        .context("the bundle's first line does not verify")?;
    let id = if let Subject::Intent(id) = &header.about { Some(id.clone()) } else { None };
    let (mut verifier, mut story) = (BundleVerifier::new(header, trust)?, Vec::new());
    let mut progress = Progress::new("Entries verified", None);
    while let Some(line) = lines.next(verifier.next_seq())? {
        if id.as_ref().is_some_and(|id| line["intent"] == id.as_str()) && story.len() <= MAX_TOLD {
            story.push(line.clone());
        }
        verifier.push(line)?;
        progress.reach(verifier.next_seq());
    }
    let proven = verifier.finish()?;
    let Proven { header: Header { checkpoint, about, .. }, entries, erased, has_ended } = &proven;
    let json = json!({
        "ok": true, "about": about, "checkpoint": checkpoint, "entries": entries, "erased": erased,
        "has_ended": id.map(|_| has_ended), "story": story, "story_is_cut": story.len() > MAX_TOLD,
    });
    Ok(Outcome { text: tell(&proven, &story), json })
}

fn tell(
    Proven { header: Header { checkpoint, about, .. }, entries, erased, has_ended }: &Proven,
    story: &[Value],
) -> String {
    let subject = match about {
        Subject::Intent(id) => format!(
            "It is about {id}{}. Only a period's bundle can rule out later entries about it.",
            if *has_ended { "" } else { ", WHICH HAS NOT ENDED in these entries" }
        ),
        Subject::Period { since, until, first, last } => {
            format!(
                "It holds every entry from {since:.0} until {:.0}: numbers {first} to {last}.",
                until
            )
        }
    };
    let lines = [
        Some(format!(
            "The bundle verifies: {entries} entries of the {} that were signed at {:.0} by {}.",
            checkpoint.head.seq, checkpoint.at, checkpoint.key
        )),
        Some(subject),
        (*erased > 0).then(|| {
            format!(
                "The attachments of {erased} are gone, as a `prune` that the log records allows."
            )
        }),
        story
            .first()
            .map(|first| format!("\n{}\n\n{}", show::call_in(first), show::history(story))),
        (story.len() > MAX_TOLD)
            .then(|| "The bundle may have more entries about it than are printed here.".to_owned()),
    ];
    lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
}
