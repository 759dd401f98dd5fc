//! The intents that each of an agent's keys has named, and the one that last took a provider's key.

use crate::domain::IntentId;
use crate::ledger::store::{Result, Tx, params};

pub fn insert_agents(tx: &mut Tx, agent: &str, key: &str, intent: &IntentId) -> Result<()> {
    let sql = "INSERT INTO intent_keys (agent, name, intent) VALUES (?1, ?2, ?3)
        ON CONFLICT DO NOTHING";
    tx.execute(sql, params![agent, key, intent])
}

pub fn save_providers(tx: &mut Tx, family: &str, intent: &IntentId) -> Result<()> {
    let sql = "INSERT INTO provider_keys (family, intent) VALUES (?1, ?2)
        ON CONFLICT (family) DO UPDATE SET intent = ?2";
    tx.execute(sql, params![family, intent])
}

pub fn rename(tx: &mut Tx, agent: &str, old: &str, new: &str, intent: &IntentId) -> Result<()> {
    let sql = "UPDATE intent_keys SET name = ?4 WHERE agent = ?1 AND name = ?2 AND intent = ?3";
    tx.execute(sql, params![agent, old, intent, new])
}
