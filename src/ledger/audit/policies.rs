//! Records and announces changes of policy.

use std::sync::Arc;

use crate::domain::{Draft, Event, Notice, Period, Policy};
use crate::ledger::{
    Ledger, Result,
    admin::acts::announce,
    store::{Tx, params},
};

/// Every process sees the same edit within this time, and only the first announces it.
const SAME_EDIT: Period = Period::seconds(10);

impl Ledger {
    /// `waiting` names the tables whose changes need a restart.
    pub async fn change_policy(
        &self,
        policy: Arc<Policy>,
        waiting: Vec<&'static str>,
    ) -> Result<()> {
        let previous = self.policy.send_replace(policy);
        let old = previous.clone();
        let recorded = self.write_durably(move |tx| {
            let draft = Draft::of("previous", &old.digest).with("needs_restart", &waiting);
            tx.record(Event::PolicyChanged, draft)?;
            let mut lines =
                vec![format!("gateway.toml was edited. The policy is now {}.", tx.policy.digest)];
            lines.extend(tx.policy.changes_from(&old));
            for table in &waiting {
                lines.push(format!("[{table}] has changed too, and waits for a restart."));
            }
            announce_once(tx, &Notice::News { text: lines.join("\n") })
        });
        // A change that is not on record is not made.
        recorded.await.inspect_err(|_| drop(self.policy.send_replace(previous)))
    }

    pub async fn reject_policy(&self, error: String) -> Result<()> {
        self.write_durably(move |tx| {
            tx.record(Event::PolicyRejected, Draft::of("note", &error))?;
            let text = format!(
                "gateway.toml was edited and is broken, \
                so the last good policy stays in force.\n{error}"
            );
            announce_once(tx, &Notice::Alert { text })
        })
        .await
    }
}

fn announce_once(tx: &mut Tx, notice: &Notice) -> Result<()> {
    let (text, recent) = (serde_json::to_string(notice)?, SAME_EDIT.before(tx.now));
    let is_told = "SELECT 1 FROM last_edit WHERE notice = ?1 AND at > ?2";
    if tx.query_one(is_told, params![&text, recent])?.is_some() {
        return Ok(());
    }
    tx.execute("DELETE FROM last_edit", &[])?;
    tx.execute("INSERT INTO last_edit (notice, at) VALUES (?1, ?2)", params![&text, tx.now])?;
    announce(tx, notice)
}
