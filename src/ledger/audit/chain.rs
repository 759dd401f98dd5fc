//! Reads the audit chain, and adds the entries that change no intent.

use crate::domain::{Draft, Entry, Event, Head, IntentId};
use crate::ledger::{Ledger, Queries, Result, tables::entries};

pub struct Entries {
    queries: Queries,
    about: Option<IntentId>,
    page: std::vec::IntoIter<Entry>,
    last: i64,
}

impl Entries {
    pub fn after(self, seq: i64) -> Self {
        Self { last: seq, ..self }
    }

    pub async fn next(&mut self) -> Result<Option<Entry>> {
        if self.page.len() == 0 {
            let (last, about) = (self.last, self.about.clone());
            let page =
                self.queries.read_apart(move |tx| entries::page_after(tx, last, about.as_ref()));
            self.page = page.await?.into_iter();
        }
        Ok(self.page.next().inspect(|entry| self.last = entry.seq))
    }
}

impl Queries {
    pub async fn head(&self) -> Result<Head> {
        self.read(|tx| Ok(tx.head().clone())).await
    }

    /// Names the audit key that the chain is under.
    pub async fn key_id(&self) -> Result<Option<String>> {
        self.read(|tx| Ok(tx.key_id().map(str::to_owned))).await
    }

    /// Streams the whole chain, or one intent's entries, oldest first.
    pub fn entries(&self, about: Option<&IntentId>) -> Entries {
        Entries {
            queries: self.clone(),
            about: about.cloned(),
            page: Vec::new().into_iter(),
            last: i64::MIN,
        }
    }
}

impl Ledger {
    pub async fn record(&self, event: Event, draft: Draft) -> Result<()> {
        self.write(move |tx| tx.record(event, draft)).await
    }

    /// Puts a chain under our key, if it was verified up to `verified` and has not grown since.
    pub async fn seal(&self, verified: Head, draft: Draft) -> Result<()> {
        self.write_durably(move |tx| tx.seal(&verified, draft)).await
    }
}
