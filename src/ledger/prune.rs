//! Erases what old calls said, in short steps between which payments go on.

use jiff::Timestamp;
use serde::Deserialize;

use super::{
    Ledger, Result,
    store::{Mode, params},
    tx::Tx,
};
use crate::{
    audit::{Draft, PRUNED},
    intent::Intent,
    notice::Notice,
    policy::Actor,
};

const STEP: i64 = 256;

#[derive(Default, serde::Serialize)]
pub struct Pruned {
    pub intents: u64,
    pub entries: u64,
    /// Intents that began before the time, and had not ended by then.
    pub kept: u64,
}

#[derive(Deserialize)]
struct Dated {
    at: Timestamp,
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
            let through = tx.last_entry_before(before)?;
            tx.record_act(
                &by,
                None,
                PRUNED,
                Draft::default().with("before", before).with("through", through),
            )?;
            let name = tx.policy.person(&by).name;
            let text = format!(
                "{name} is erasing the arguments and results of calls that ended before {before:.0}."
            );
            tx.announce(None, &Notice::News { text }).map(|()| through)
        };
        let (through, mut pruned) =
            (self.writer.run(Mode::Durable, permit).await?, Pruned::default());
        for after in (0..through).step_by(STEP as usize) {
            let last = through.min(after + STEP);
            pruned = self
                .writer
                .run(Mode::Write, move |tx| tx.prune_step(after, last, before, pruned))
                .await?;
            progress(last);
        }
        Ok(pruned)
    }
}

impl Tx<'_> {
    /// Entries are numbered in the order of their times, so halving finds one.
    fn last_entry_before(&mut self, time: Timestamp) -> Result<i64> {
        let (mut low, mut high) = (0, self.head().seq);
        while low < high {
            let middle = (low + 1).midpoint(high);
            let row = self.query_one("SELECT body FROM entries WHERE seq = ?1", params![middle])?;
            match row.map(|row| row.json(0)).transpose()? {
                Some(Dated { at }) if at < time => low = middle,
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }

    fn prune_step(
        &mut self,
        after: i64,
        last: i64,
        before: Timestamp,
        mut pruned: Pruned,
    ) -> Result<Pruned> {
        let sql = "SELECT seq, intent FROM entries
            WHERE seq > ?1 AND seq <= ?2 AND attached IS NOT NULL ORDER BY seq";
        for row in self.query(sql, params![after, last])? {
            let intent =
                row.maybe_text(1).map(|_| self.intent(&row.parse(1)?)).transpose()?.flatten();
            if let Some(mut intent) = intent.filter(|intent| !intent.is_pruned) {
                if !intent.has_ended(self.now) || intent.changed_at >= before {
                    pruned.kept += u64::from(self.starts_at(&intent, row.int(0)?)?);
                    continue;
                }
                intent.prune();
                // Only the record: the columns by which repeats and budgets find it stay as they are.
                let record = serde_json::to_string(&intent)?;
                pruned.intents += self.execute(
                    "UPDATE intents SET record = ?2 WHERE id = ?1",
                    params![&intent.id, &record],
                )?;
            }
            pruned.entries += self.execute(
                "UPDATE entries SET attached = NULL WHERE seq = ?1",
                params![row.int(0)?],
            )?;
        }
        Ok(pruned)
    }

    fn starts_at(&mut self, intent: &Intent, seq: i64) -> Result<bool> {
        Ok(self.query_int("SELECT seq FROM intents WHERE id = ?1", params![&intent.id])?
            == Some(seq))
    }
}
