//! Reads the audit chain. Entries are added by `Tx::record`.

use jiff::Timestamp;
use serde_json::Value;

use crate::domain::{Entry, Head, IntentId, Trail};
use crate::ledger::store::{Query, Result, Row, Tx, params};

const COLUMNS: &str = "seq, intent, body, hash, attached";
const PAGE: i64 = 64;
/// An entry can carry a result of 16 MiB, so a page also ends once it holds this much.
const PAGE_BYTES: usize = 8 << 20;

pub fn last_of(id: &IntentId) -> Query<Option<i64>> {
    Query::number("SELECT MAX(seq) FROM entries WHERE intent = ?1", params![id])
}

pub fn includes(head: &Head) -> Query<bool> {
    let sql = "SELECT 1 FROM entries WHERE seq = ?1 AND hash = ?2";
    Query::exists(sql, params![head.seq, &head.hash])
}

pub fn erase_attachments(tx: &mut Tx, seq: i64) -> Result<()> {
    tx.execute("UPDATE entries SET attached = NULL WHERE seq = ?1", params![seq])
}

/// The next page after `seq`. It is empty at the end.
pub fn page_after(tx: &mut Tx, seq: i64, about: Option<&IntentId>) -> Result<Vec<Entry>> {
    let mut page = Vec::new();
    let mut bytes = 0;
    let keep = |row: Row| {
        if bytes < PAGE_BYTES {
            page.push(entry(&row)?);
        }
        bytes += row.maybe_text(4).map_or(0, str::len);
        Ok(())
    };
    let select = format!("SELECT {COLUMNS} FROM entries WHERE seq > ?1");
    match about {
        Some(id) => {
            let sql = format!("{select} AND intent = ?3 ORDER BY seq LIMIT ?2");
            tx.scan(&sql, params![seq, PAGE, id], keep)?;
        }
        None => tx.scan(&format!("{select} ORDER BY seq LIMIT ?2"), params![seq, PAGE], keep)?,
    }
    Ok(page)
}

/// The entries about an intent's status that the chain proves to be its latest.
pub fn trail(tx: &mut Tx, id: &IntentId) -> Result<Vec<Value>> {
    let mut trail = Trail::new(id, tx.key);
    let sql = format!("SELECT {COLUMNS} FROM entries WHERE intent = ?1 ORDER BY seq");
    for own in tx.get(Query::each(&sql, params![id], entry))? {
        trail.push_own(&own);
    }
    if let Some(seq) = trail.reached().map(|head| head.seq).filter(|seq| *seq < tx.head().seq) {
        let sql = "SELECT body, hash FROM entries WHERE seq > ?1 ORDER BY seq";
        tx.scan(sql, params![seq], |row| {
            trail.push_later(row.text(0)?, row.text(1)?);
            Ok(())
        })?;
    }
    Ok(trail.finish(tx.head()))
}

/// The first number whose time is `time` or later. Times run in the numbers' order, so halving finds it.
pub fn first_seq_from(
    tx: &mut Tx,
    time: Timestamp,
    time_of: impl Fn(i64) -> Query<Option<Timestamp>>,
) -> Result<i64> {
    let (mut low, mut high) = (1, tx.head().seq + 1);
    while low < high {
        let middle = low.midpoint(high);
        match tx.get(time_of(middle))? {
            Some(at) if at < time => low = middle + 1,
            _ => high = middle,
        }
    }
    Ok(low)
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
