//! A ledger that is an old copy does not know what happened after the copy was made.

use jiff::Timestamp;

use crate::domain::{Actor, Draft, Event, Head, Step};
use crate::ledger::{
    KeptHead, Queries, Result,
    store::{Tx, params},
};

pub const WAY_ON: &str = "Calls that were waiting are now unknown. If there is a newer ledger, put it \
    back. If not, run `reconcile`, `pending` and `agent list`, and then `resume`";

impl Queries {
    /// The head that this machine has kept, if the chain lacks it and has not noticed that yet.
    pub async fn lost_head(&self, kept: KeptHead) -> Result<Option<Head>> {
        self.read(move |tx| {
            let first = tx.query_texts("SELECT hash FROM entries WHERE seq = 1", &[])?.pop();
            let Some(head) = kept.read().or_else(|| kept.of_chain(&first?).read()) else {
                return Ok(None);
            };
            let is_lost = !tx.has_entry(&head)? && !tx.has_noticed_the_loss_of(&head)?;
            Ok(is_lost.then_some(head))
        })
        .await
    }
}

impl Queries {
    /// A backup, or a ledger that has been moved, is older than the one in use by its nature.
    pub async fn is_read_only(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM head WHERE read_only_because IS NOT NULL";
        self.read(|tx| Ok(tx.query_one(sql, &[])?.is_some())).await
    }
}

impl Tx<'_> {
    pub fn has_entry(&mut self, head: &Head) -> Result<bool> {
        let sql = "SELECT 1 FROM entries WHERE seq = ?1 AND hash = ?2";
        Ok(self.query_one(sql, params![head.seq, &head.hash])?.is_some())
    }

    /// `kept` is the head that this machine last saw, which the chain lacks.
    pub fn notice_rollback(&mut self, kept: &Head) -> Result<()> {
        if self.has_noticed_the_loss_of(kept)? {
            return Ok(());
        }
        let cause = format!(
            "the ledger is behind: this machine saw it reach entry {}, which it lacks, so it was \
             deleted or an older copy was put back",
            kept.seq
        );
        tracing::error!("writes are halted, because {cause}. {WAY_ON}.");
        self.distrust_the_copy(&Actor::Terminal("the gateway".to_owned()), &cause, Some(kept))
    }

    /// What waited in the copy may have been paid since.
    pub fn distrust_the_copy(
        &mut self,
        by: &Actor,
        cause: &str,
        lost: Option<&Head>,
    ) -> Result<()> {
        let details = Draft::of("note", cause).with("lost_head", lost);
        self.record_act(by, None, Event::Restored, details)?;
        let sql = "INSERT INTO restores (at, lost_head) VALUES (?1, ?2)";
        self.execute(sql, params![self.now, lost.map(|head| &head.hash)])?;
        self.impose_halt(None, by, Some(format!("{cause}. {WAY_ON}")))?;
        self.execute("DELETE FROM visits", &[])?;
        // A person may have settled one of these since, and had it paid by another call.
        for mut intent in self.intents_where("status IN ('submitted', 'unknown')", &[])? {
            intent.claim.iter_mut().for_each(|claim| claim.keyed = false);
            self.save(&intent)?;
        }
        let note =
            "it was waiting in an old copy of the ledger, and may have been carried out since";
        for mut intent in self.intents_where("status IN ('awaiting_approval', 'approved')", &[])? {
            intent.note = Some(note.to_owned());
            self.apply(&mut intent, Step::Doubt, Draft::of("note", note))?;
        }
        Ok(())
    }

    pub fn last_restore(&mut self) -> Result<Option<Timestamp>> {
        let row = self.query_one("SELECT at FROM restores ORDER BY at DESC LIMIT 1", &[])?;
        row.map(|row| row.time(0)).transpose()
    }

    fn has_noticed_the_loss_of(&mut self, kept: &Head) -> Result<bool> {
        let sql = "SELECT 1 FROM restores WHERE lost_head = ?1";
        Ok(self.query_one(sql, params![&kept.hash])?.is_some())
    }
}
