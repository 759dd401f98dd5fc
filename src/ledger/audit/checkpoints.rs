//! Signs the chain's head. Nothing is signed that has not just been verified.

use jiff::Timestamp;
use serde::Deserialize;

use crate::domain::{Break, Checkpoint, CheckpointSigner, Draft, Event, Notice, Tree, Verifier};
use crate::ledger::{
    Ledger, LedgerError, Queries, Result,
    admin::acts::announce,
    store::{Tx, params},
    tables::entries,
};

/// What a `checkpoint` entry holds.
#[derive(Deserialize)]
struct Kept {
    checkpoint: Checkpoint,
    /// The tree that it signs, from which the next one goes on.
    tree: Tree,
}

impl Queries {
    pub async fn last_checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.read(|tx| Ok(last_kept(tx)?.map(|kept| kept.checkpoint))).await
    }
}

impl Ledger {
    /// Signs and announces the head, unless nothing is new or the last was signed after `recent`.
    pub async fn checkpoint(
        &self,
        signer: &CheckpointSigner,
        recent: Option<Timestamp>,
    ) -> Result<Option<Checkpoint>> {
        let key = signer.signer.public_key();
        let is_needless = move |tx: &mut Tx| {
            let last = last_kept(tx)?.map(|kept| kept.checkpoint).filter(|last| last.key == key);
            let is_current = |last: Checkpoint| {
                last.head.seq + 1 == tx.head().seq || recent.is_some_and(|it| last.at > it)
            };
            Ok(last.map_or(tx.head().seq == 0, is_current))
        };
        if self.read(is_needless).await? {
            return Ok(None);
        }
        let mut verifier = match self.read(last_kept).await? {
            Some(Kept { checkpoint, tree })
                if checkpoint.key == key && checkpoint.covers(&tree) =>
            {
                Verifier::resume(signer.keys.clone(), checkpoint.head, tree)
            }
            _ => Verifier::new(signer.keys.clone().into()),
        };
        // Most of the work is done without the lock, which is then held only for what came since.
        let (near, mut entries) =
            (self.queries.head().await?.seq, self.queries.entries(None).after(verifier.head().seq));
        while let Some(entry) = entries.next().await?.filter(|entry| entry.seq <= near) {
            verifier.push_stored(&entry)?;
        }
        let signer = signer.clone();
        self.write_durably(move |tx| {
            if is_needless(tx)? { Ok(None) } else { sign(tx, &signer, verifier).map(Some) }
        })
        .await
    }

    pub async fn report_unsigned(&self, cause: String) -> Result<()> {
        let text = format!("The audit log could not be signed: {cause}");
        self.write(move |tx| announce(tx, &Notice::Alert { text })).await
    }
}

fn sign(tx: &mut Tx, signer: &CheckpointSigner, mut verifier: Verifier) -> Result<Checkpoint> {
    // The checkpoint's own entry must come straight after the last that it covers.
    tx.keep_policy()?;
    while let page @ [_, ..] = &entries::page_after(tx, verifier.head().seq, None)?[..] {
        page.iter().try_for_each(|entry| verifier.push_stored(entry))?;
    }
    let verified = verifier.finish()?;
    if verified.head != *tx.head() {
        return Err(Break::new(
            verified.head.seq + 1,
            "the chain does not end where the ledger says",
        )
        .into());
    }
    let checkpoint = signer.signer.sign(verified.head, &verified.tree, tx.now);
    tx.record(
        Event::Checkpoint,
        Draft::of("checkpoint", &checkpoint).with("tree", &verified.tree),
    )?;
    tx.execute("INSERT INTO checkpoints (seq) VALUES (?1)", params![tx.head().seq])?;
    announce(tx, &Notice::Checkpoint { text: checkpoint.to_string() })?;
    Ok(checkpoint)
}

fn last_kept(tx: &mut Tx) -> Result<Option<Kept>> {
    let sql = "SELECT body FROM entries WHERE seq = (SELECT MAX(seq) FROM checkpoints)";
    tx.query_one(sql, &[])?.map(|row| row.json(0)).transpose()
}

impl From<Break> for LedgerError {
    fn from(broken: Break) -> Self {
        Self::Damaged(broken.to_string())
    }
}
