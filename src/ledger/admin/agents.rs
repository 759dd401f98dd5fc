//! Agents' keys, kept as digests.

use jiff::Timestamp;
use secrecy::SecretString;
use serde::Serialize;

use crate::domain::{Actor, Draft, Event, Notice};
use crate::ledger::{
    Ledger, Queries, Result,
    db::{Row, params},
};
use crate::system::random;

#[derive(Serialize)]
pub struct AgentRecord {
    pub name: String,
    pub added_at: Timestamp,
}

impl Ledger {
    /// Returns the new key, or `None` if the agent has one already.
    pub async fn add_agent(&self, name: String, by: Actor) -> Result<Option<SecretString>> {
        self.write_durably(move |tx| {
            let key = format!("csk_{}", hex::encode(random::bytes::<32>()));
            let sql = "INSERT INTO agents VALUES (?1, ?2, ?3) ON CONFLICT (name) DO NOTHING";
            if tx.execute(sql, params![&name, &digest(&key), tx.now])? == 0 {
                return Ok(None);
            }
            tx.note_agent(&name)?;
            tx.record_act(&by, None, Event::AgentAdded, Draft::of("agent", &name))?;
            let text = format!("Agent {name} was given a key by {}.", tx.policy.person(&by).name);
            tx.announce(None, &Notice::News { text })?;
            Ok(Some(key.into()))
        })
        .await
    }

    /// Returns false if there was no such agent.
    pub async fn revoke_agent(&self, name: String, by: Actor) -> Result<bool> {
        self.write_durably(move |tx| {
            let existed = tx.execute("DELETE FROM agents WHERE name = ?1", params![&name])? > 0;
            if existed {
                tx.record_act(&by, None, Event::AgentRevoked, Draft::of("agent", &name))?;
            }
            Ok(existed)
        })
        .await
    }
}

impl Queries {
    pub async fn agents(&self) -> Result<Vec<AgentRecord>> {
        let sql = "SELECT name, added_at FROM agents ORDER BY name";
        let agent = |row: &Row| Ok(AgentRecord { name: row.string(0)?, added_at: row.time(1)? });
        self.read(move |tx| tx.query(sql, &[])?.iter().map(agent).collect()).await
    }

    /// This is asked on every request, so that revoking takes effect at once in every process.
    pub async fn agent_with_key(&self, key: &str) -> Result<Option<String>> {
        let (sql, digest) = ("SELECT name FROM agents WHERE digest = ?1", digest(key));
        self.read(move |tx| Ok(tx.query_texts(sql, params![&digest])?.pop())).await
    }
}

/// A key has 256 random bits, so it needs no salt, and the look-up's timing gives nothing away.
fn digest(key: &str) -> String {
    hex::encode(blake3::derive_key("countersign agent key", key.as_bytes()))
}
