//! Verifies an evidence bundle for `verify-log`, and reports what it proves.

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::{
    log_file::{Lines, Outcome, erasures, signatures},
    progress::Progress,
    show, usage_error,
};
use crate::domain::{
    BUNDLE_FORMAT, BundleVerifier, Header, Proven, Subject, Trust, Zone, audit::describe::text_of,
};

/// An intent's entries beyond about this many are verified but not printed, to bound memory.
const MAX_PRINTED: usize = 1000;

pub fn verify(
    header: &Value,
    lines: &mut Lines,
    trust: &Trust,
    zone: &Zone,
) -> anyhow::Result<Outcome> {
    ensure!(
        header["bundle"] == BUNDLE_FORMAT,
        "this bundle is in a newer format; upgrade Countersign to verify it"
    );
    if trust.public_keys.is_empty() || trust.head.is_some() {
        let fix =
            "give --public-key, with the key that you were handed when it was made, and no --head";
        bail!(usage_error("a bundle is verified by its signature", fix));
    }
    let header: Header = serde_json::from_str(&header.to_string())
        .context("the bundle's first line does not verify")?;
    let id = if let Subject::Intent(id) = &header.about { Some(id.clone()) } else { None };
    let (mut verifier, mut story) = (BundleVerifier::new(header, trust)?, Vec::new());
    let mut progress = Progress::new("Entries verified", None);
    while let Some(line) = lines.next(verifier.next_seq())? {
        let is_about_it = id.as_ref().is_some_and(|id| line["intent"] == id.as_str());
        if is_about_it && story.len() <= MAX_PRINTED {
            story.push(line.clone());
        }
        verifier.push(line)?;
        progress.reach(verifier.next_seq());
    }
    let proven = verifier.finish()?;
    let Proven { header: Header { checkpoint, about, .. }, entries, erased, has_ended, passkeys } =
        &proven;
    let json = json!({
        "ok": true, "about": about, "checkpoint": checkpoint, "entries": entries, "erased": erased,
        "has_ended": id.map(|_| has_ended), "story": story,
        "passkeys": passkeys, "story_is_cut": story.len() > MAX_PRINTED,
    });
    let mut text = describe(&proven, &story, zone);
    if lines.is_page {
        text += "\n\nThis checked the bundle inside the page, and not the page's own text. Compare the two.";
    }
    Ok(Outcome { text, json })
}

/// What was sent, if that is not what the agent asked for.
fn lowered_call(asked: &Value, story: &[Value]) -> Option<String> {
    let sent =
        story.iter().rfind(|it| it["event"] == "submitted" && it["call"] != asked["call"])?;
    let [amount, hash] = ["amount", "call"].map(|name| text_of(&sent[name]).unwrap_or_default());
    Some(format!(
        "\nSent in its place, as a person lowered it\n  amount       {amount}\n  call         {hash}"
    ))
}

fn describe(proven: &Proven, story: &[Value], zone: &Zone) -> String {
    let Proven { header: Header { checkpoint, about, .. }, entries, erased, has_ended, passkeys } =
        proven;
    let subject = match about {
        Subject::Intent(id) => format!(
            "It is about {id}{}. Only a period's bundle can rule out later entries about it.",
            if *has_ended { "" } else { ", WHICH HAS NOT ENDED in these entries" }
        ),
        Subject::Period { since, until, first, last } => format!(
            "It holds every entry from {since:.0} until {until:.0}: numbers {first} to {last}."
        ),
    };
    let signature = format!(
        "The bundle verifies: {entries} entries of the {} that were signed at {:.0} by {}.",
        checkpoint.head.seq, checkpoint.at, checkpoint.key
    );
    let mut lines = vec![zone.localize(&signature), zone.localize(&subject)];
    lines.extend(erasures(*erased));
    lines.extend(signatures(passkeys));
    if let Some(first) = story.first() {
        lines.push(format!("\n{}", show::call_in(first)));
        lines.extend(lowered_call(first, story));
        lines.push(format!("\n{}", show::history(story, zone, "")));
    }
    if story.len() > MAX_PRINTED {
        lines.push("The bundle may have more entries about it than are printed here.".to_owned());
    }
    lines.join("\n")
}
