//! Erases what old calls said, in short steps between which payments go on.

use std::{collections::HashMap, ops::Range};

use jiff::Timestamp;
use serde::Deserialize;

use crate::domain::{Actor, Draft, Event, Intent, Notice, payment::terms::Field};
use crate::ledger::{
    Ledger, Queries, Result,
    admin::acts::{announce, record_act},
    admin::agents::forget_expired_keys,
    store::{Query, Tx, params},
    tables::{entries, intents, sets, terms},
};

const STEP: i64 = 256;

#[derive(Default, serde::Serialize)]
pub struct Pruned {
    pub intents: u64,
    pub entries: u64,
    /// Intents that began before the time, and had not ended by then.
    pub kept: u64,
}

/// The time up to which calls are erased, and the last entry before it.
#[derive(Clone, Copy)]
struct Cut {
    before: Timestamp,
    through: i64,
    /// Nothing is erased, and the calls are only counted.
    is_dry_run: bool,
}

#[derive(Deserialize)]
struct Dated {
    at: Timestamp,
}

impl Queries {
    /// Counts what `prune` would do now.
    pub async fn prunable(&self, before: Timestamp) -> Result<Pruned> {
        let through = self.read_apart(move |tx| last_entry_before(tx, before)).await?;
        let cut = Cut { before, through, is_dry_run: true };
        let mut pruned = Pruned::default();
        for step in steps(through) {
            pruned = self.read_apart(move |tx| prune_step(tx, step, cut, pruned)).await?;
        }
        Ok(pruned)
    }
}

fn steps(through: i64) -> impl Iterator<Item = Range<i64>> {
    (0..through).step_by(STEP as usize).map(move |after| after..through.min(after + STEP))
}

impl Ledger {
    /// The entry that permits the erasure comes first, so the chain verifies at every step.
    pub async fn prune(
        &self,
        before: Timestamp,
        by: Actor,
        mut progress: impl FnMut(i64),
    ) -> Result<Pruned> {
        let permit = move |tx: &mut Tx| {
            let through = last_entry_before(tx, before)?;
            sets::delete_before(tx, before)?;
            forget_expired_keys(tx)?;
            record_act(
                tx,
                &by,
                Event::Pruned,
                Draft::of("before", before).with("through", through),
            )?;
            let name = tx.policy.person(&by).name;
            let text = format!(
                "{name} is erasing the arguments and results of calls that ended before {before:.0}."
            );
            announce(tx, &Notice::News { text }).map(|()| through)
        };
        let (through, mut pruned) = (self.write_durably(permit).await?, Pruned::default());
        let cut = Cut { before, through, is_dry_run: false };
        for step in steps(through) {
            let last = step.end;
            pruned = self.write(move |tx| prune_step(tx, step, cut, pruned)).await?;
            progress(last);
        }
        Ok(pruned)
    }
}

fn last_entry_before(tx: &mut Tx, time: Timestamp) -> Result<i64> {
    let next = entries::first_seq_from(tx, time, |seq| {
        let sql = "SELECT body FROM entries WHERE seq = ?1";
        Query::first(sql, params![seq], |row| row.json(0).map(|Dated { at }| at))
    })?;
    Ok(next - 1)
}

fn prune_step(tx: &mut Tx, step: Range<i64>, cut: Cut, mut pruned: Pruned) -> Result<Pruned> {
    let sql = "SELECT seq, intent FROM entries
            WHERE seq > ?1 AND seq <= ?2 AND attached IS NOT NULL ORDER BY seq";
    let mut is_erased = HashMap::new();
    for row in tx.query(sql, params![step.start, step.end])? {
        let seq = row.int(0)?;
        if let Some(id) = row.maybe_text(1) {
            if !is_erased.contains_key(id) {
                is_erased.insert(id.to_owned(), prune_intent(tx, id, seq, cut, &mut pruned)?);
            }
            if !is_erased[id] {
                continue;
            }
        }
        pruned.entries += 1;
        if !cut.is_dry_run {
            entries::erase_attachments(tx, seq)?;
        }
    }
    Ok(pruned)
}

/// Verifiers compare entry numbers and not times, so the intent's last change of status must
/// also be at or before `through`. With a wrong clock it may not be.
fn has_ended_before(tx: &mut Tx, intent: &Intent, cut: Cut) -> Result<bool> {
    if !intent.has_ended(tx.now) || intent.changed_at >= cut.before {
        return Ok(false);
    }
    let sql = "SELECT 1 FROM entries WHERE intent = ?1 AND seq <= ?2 AND body LIKE ?3 LIMIT 1";
    let ending = format!(r#"%"event":"{}"%"#, intent.status());
    Ok(tx.query_one(sql, params![&intent.id, cut.through, &ending])?.is_some())
}

/// Whether the intent's entries may be erased. `seq` is the one at which it was met.
fn prune_intent(tx: &mut Tx, id: &str, seq: i64, cut: Cut, pruned: &mut Pruned) -> Result<bool> {
    let sql = "SELECT record, seq FROM intents WHERE id = ?1";
    let Some(row) = tx.query_one(sql, params![id])? else { return Ok(true) };
    let mut intent: Intent = row.json(0)?;
    if intent.is_pruned {
        return Ok(true);
    }
    if !has_ended_before(tx, &intent, cut)? {
        pruned.kept += u64::from(row.int(1)? == seq);
        return Ok(false);
    }
    if cut.is_dry_run {
        pruned.intents += u64::from(row.int(1)? == seq);
        return Ok(true);
    }
    let mut texts = intent.search_terms();
    texts.retain(|(field, _)| *field == Field::Text);
    terms::delete(tx, row.int(1)?, &texts)?;
    intent.prune();
    intents::save_pruned(tx, &intent)?;
    pruned.intents += 1;
    Ok(true)
}
