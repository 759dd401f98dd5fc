//! Finds out whether the ledger is an old copy of itself.

use crate::domain::{
    Actor, Head,
    payment::restore::{DistrustCopy, WAY_ON},
};
use crate::ledger::{
    handles::Queries,
    run::decide,
    store::{KeptHead, Query, Result, Tx},
    tables::{entries, restores},
};

impl Queries {
    /// The head that this machine has kept, if the chain lacks it and has not noticed that yet.
    pub async fn lost_head(&self, kept: KeptHead) -> Result<Option<Head>> {
        self.read(move |tx| {
            let first = tx.query_texts("SELECT hash FROM entries WHERE seq = 1", &[])?.pop();
            let Some(head) = kept.read().or_else(|| kept.of_chain(&first?).read()) else {
                return Ok(None);
            };
            let (is_there, is_noticed) =
                tx.get(entries::includes(&head).and(restores::has_noticed(&head)))?;
            Ok((!is_there && !is_noticed).then_some(head))
        })
        .await
    }

    /// A backup, or a ledger that has been moved, is older than the one in use by its nature.
    pub async fn is_read_only(&self) -> Result<bool> {
        let sql = "SELECT 1 FROM head WHERE read_only_because IS NOT NULL";
        self.fetch(|_| Query::exists(sql, &[])).await
    }
}

/// `kept` is the head that this machine last saw, which the chain lacks.
pub fn notice_rollback(tx: &mut Tx, kept: &Head) -> Result<()> {
    if tx.get(restores::has_noticed(kept))? {
        return Ok(());
    }
    let cause = format!(
        "the ledger is behind: this machine saw it reach entry {}, which it lacks, so it was \
         deleted or an older copy was put back",
        kept.seq
    );
    tracing::error!("writes are halted, because {cause}. {WAY_ON}.");
    let by = Actor::Terminal("the gateway".to_owned());
    decide(tx, &DistrustCopy { by, cause, lost: Some(kept.clone()) })
}
