//! Reads the audit chain, and adds the entries that change no intent.

use jiff::Timestamp;
use serde_json::Value;

use crate::domain::{Draft, Entry, Event, Head, IntentId, Trail};
use crate::ledger::{
    Ledger, Queries, Result,
    store::{Row, Tx, params},
};

const PAGE: i64 = 64;
/// An entry can carry a result of 16 MiB, so a page also ends once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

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
            let page = self.queries.read_apart(move |tx| tx.entries_after(last, about.as_ref()));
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

impl Tx<'_> {
    /// The next page after `seq`. It is empty at the end.
    pub fn entries_after(&mut self, seq: i64, about: Option<&IntentId>) -> Result<Vec<Entry>> {
        let select = "SELECT seq, intent, body, hash, attached FROM entries WHERE seq > ?1";
        let (mut page, mut bytes) = (Vec::new(), 0);
        let keep = |row: Row| {
            page.extend((bytes < PAGE_BYTES).then(|| entry(&row)).transpose()?);
            bytes += row.maybe_text(4).map_or(0, str::len);
            Ok(())
        };
        match about {
            Some(id) => self.scan(
                &format!("{select} AND intent = ?3 ORDER BY seq LIMIT ?2"),
                params![seq, PAGE, id],
                keep,
            ),
            None => self.scan(&format!("{select} ORDER BY seq LIMIT ?2"), params![seq, PAGE], keep),
        }?;
        Ok(page)
    }

    /// The entries about an intent's status that the chain proves to be its latest.
    pub fn trail(&mut self, id: &IntentId) -> Result<Vec<Value>> {
        let mut trail = Trail::new(id, self.key);
        self.own_entries(id)?.iter().for_each(|entry| trail.push_own(entry));
        if let Some(seq) = trail.reached().map(|it| it.seq).filter(|seq| *seq < self.head().seq) {
            let sql = "SELECT body, hash FROM entries WHERE seq > ?1 ORDER BY seq";
            self.scan(sql, params![seq], |row| {
                trail.push_later(row.text(0)?, row.text(1)?);
                Ok(())
            })?;
        }
        Ok(trail.finish(self.head()))
    }

    pub fn own_entries(&mut self, id: &IntentId) -> Result<Vec<Entry>> {
        let sql =
            "SELECT seq, intent, body, hash, attached FROM entries WHERE intent = ?1 ORDER BY seq";
        self.about(&[Some(id.as_str())], |tx| tx.query(sql, params![id]))?
            .iter()
            .map(entry)
            .collect()
    }

    /// The first number whose time is `time` or later. Times run in the numbers' order, so halving finds it.
    pub fn first_seq_from(
        &mut self,
        time: Timestamp,
        time_of: impl Fn(&mut Self, i64) -> Result<Option<Timestamp>>,
    ) -> Result<i64> {
        let (mut low, mut high) = (1, self.head().seq + 1);
        while low < high {
            let middle = low.midpoint(high);
            match time_of(self, middle)? {
                Some(at) if at < time => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(low)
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
