//! What verifying an export and verifying a bundle share: the file's lines, and the report.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
};

use anyhow::{Context as _, ensure};
use serde_json::Value;

use crate::domain::{Break, audit::Tally, values::json, visible};

const MAX_LINE_BYTES: u64 = 128 << 20;
/// A page of evidence has its bundle between these lines, before anything else.
const PAGE_START: [&[u8]; 2] =
    [b"<!doctype html>", br#"<script type="application/jsonl" id="bundle">"#];
const PAGE_REST: &[u8] = b"</script>";

/// This reports a successful verification, as text for people and as JSON for programs.
pub struct Outcome {
    pub text: String,
    pub json: Value,
}

pub fn erasures(count: u64) -> Option<String> {
    (count > 0).then(|| {
        format!("The attachments of {count} are gone, as a `prune` or an `erase` that the log records allows.")
    })
}

/// Says which keys signed, and how much was paid without one. It claims nothing about who held them.
pub fn signatures(tally: &Tally) -> Option<String> {
    if tally.signatures == 0 && !tally.has_roster {
        return None;
    }
    let mut lines = vec![format!("Decisions that a passkey signed: {}.", tally.signatures)];
    for (name, keys) in &tally.signers {
        lines.extend(keys.iter().map(|key| format!("  {key} signed as {}", visible(name))));
    }
    lines.push(match tally.has_roster {
        true => "Each of these keys is in the list that you gave.".to_owned(),
        false => "NOT CHECKED: whose keys these are. Give --passkeys, with fingerprints that you got by another way.".to_owned(),
    });
    let largest = Vec::from_iter(tally.largest_unsigned.values().map(ToString::to_string));
    lines.extend(
        (!largest.is_empty())
            .then(|| format!("The most that was sent with no signature: {}.", largest.join(", "))),
    );
    Some(lines.join("\n"))
}

/// Reads a file that has one JSON value on each line.
pub struct Lines {
    reader: Box<dyn BufRead + Send>,
    /// The file has begun as a page of evidence does.
    pub is_page: bool,
}

impl Lines {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        // Windows shells save redirected output as UTF-16, or with a BOM.
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(file);
        Ok(Self { reader: Box::new(BufReader::new(decoded)), is_page: false })
    }

    /// Reads the next value. An error names `seq` as the entry at which the chain breaks.
    pub fn next(&mut self, seq: i64) -> anyhow::Result<Option<Value>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() || PAGE_START.contains(&line.trim_ascii()) {
            self.is_page |= !line.trim_ascii().is_empty();
            line.clear();
            if (&mut self.reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
        }
        if line.trim_ascii() == PAGE_REST {
            return Ok(None);
        }
        ensure!(
            !line.starts_with(b"SQLite format 3\0"),
            "this file is a ledger or a backup, not an export; give it as url under [store] in a copy of gateway.toml, and run verify-log with that --config"
        );
        let fix = "export with `countersign log --json` or `countersign evidence`";
        let why = |error| format!("its line is not JSON ({error}); {fix}");
        let value = serde_json::from_slice(&line).map_err(|error| Break::new(seq, why(error)))?;
        let why = "its line names a field twice, so a reader could be shown what was never signed";
        ensure!(!json::has_lost_fields(&line, &value), Break::new(seq, why));
        Ok(Some(value))
    }
}
