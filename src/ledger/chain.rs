//! Reads the audit chain, and adds the entries that change no intent.

use super::{
    Ledger, Result,
    store::{Mode, Row, params},
};
use crate::{
    audit::{Draft, Entry, Head},
    intent::IntentId,
};

/// An entry can carry a result of 16 MiB, so pages stay short.
const PAGE: i64 = 64;

impl Ledger {
    pub async fn head(&self) -> Result<Head> {
        self.writer.run(Mode::Read, |tx| Ok(tx.head().clone())).await
    }

    /// The next entries after `seq`, of the whole chain or of one intent. Empty at the end.
    pub async fn entries_after(&self, seq: i64, about: Option<&IntentId>) -> Result<Vec<Entry>> {
        let about = about.cloned();
        self.writer
            .run(Mode::Read, move |tx| {
                let select = "SELECT seq, intent, body, hash, attached FROM entries WHERE seq > ?1";
                let rows = match &about {
                    Some(id) => tx.query(
                        &format!("{select} AND intent = ?3 ORDER BY seq LIMIT ?2"),
                        params![seq, PAGE, id],
                    ),
                    None => {
                        tx.query(&format!("{select} ORDER BY seq LIMIT ?2"), params![seq, PAGE])
                    }
                };
                rows?.iter().map(entry).collect()
            })
            .await
    }

    pub async fn record(&self, event: &'static str, draft: Draft) -> Result<()> {
        self.writer.run(Mode::Write, move |tx| tx.record(event, draft)).await
    }

    /// Keys a chain that was verified up to `verified`, and has not grown since.
    pub async fn seal(&self, verified: Head, draft: Draft) -> Result<()> {
        self.writer.run(Mode::Durable, move |tx| tx.seal(&verified, draft)).await
    }
}

fn entry(row: &Row) -> Result<Entry> {
    let text = |column| row.maybe_text(column).map(str::to_owned);
    Ok(Entry {
        seq: row.int(0)?,
        intent: text(1),
        body: text(2).unwrap_or_default(),
        hash: text(3).unwrap_or_default(),
        attached: text(4),
    })
}
