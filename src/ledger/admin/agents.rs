//! Agents' keys, kept as digests.

use jiff::Timestamp;
use secrecy::SecretString;
use serde::Serialize;

use crate::domain::{
    Actor, Draft, Event, Notice, Objection, Period, Ruling, Zone, quoted, visible,
};
use crate::ledger::{
    Decisions, Ledger, Queries, Result,
    admin::acts::{announce, demand_approver, record_act},
    store::{Query, Row, Tx, params},
    tables::halts,
};
use crate::system::random;

pub(super) const USE_NOTED_EVERY: Period = Period::seconds(60);

#[derive(Serialize)]
pub struct AgentRecord {
    pub name: String,
    pub added_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// The OAuth client that signs in as this agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// Who made the key, or allowed the client.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_by: Option<String>,
    /// It is right to the minute.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_at: Option<Timestamp>,
}

impl AgentRecord {
    /// All but its name, in words.
    pub fn describe(&self, zone: &Zone) -> String {
        let kind = match (&self.client, &self.customer) {
            (Some(client), _) => format!("the client {client}, allowed"),
            (_, Some(customer)) => format!("a key for {}, made", visible(customer)),
            _ => "a key, made".to_owned(),
        };
        let by = self.added_by.as_ref().map(|name| format!(" by {}", visible(name)));
        let until = self.expires_at.map(|at| format!(", until {}", zone.show(at)));
        let used = self
            .used_at
            .map_or("no use on record".to_owned(), |at| format!("last used {}", zone.show(at)));
        format!(
            "{kind}{} at {}{}; {used}",
            by.unwrap_or_default(),
            zone.show(self.added_at),
            until.unwrap_or_default()
        )
    }
}

/// Whom a key stands for.
#[derive(Clone, Debug)]
pub struct KeyHolder {
    pub agent: String,
    /// The one customer whose records it can reach.
    pub customer: Option<String>,
    /// The orders that it can reach besides.
    pub orders: Vec<String>,
    /// The approver who signed the client in, if it came by OAuth.
    pub consent_by: Option<Actor>,
    /// The key's digest or the grant's id, if its use has not been noted in the last minute.
    pub unnoted: Option<String>,
}

impl KeyHolder {
    pub fn new(agent: String, customer: Option<String>) -> Self {
        Self { agent, customer, orders: Vec::new(), consent_by: None, unnoted: None }
    }
}

/// A key with no life lasts until it is revoked, and an agent has only one such.
pub struct KeyTerms {
    pub holder: KeyHolder,
    pub life: Option<Period>,
}

impl Ledger {
    /// Returns the new key, or `None` if the agent has a lasting one already.
    pub async fn add_agent(
        &self,
        KeyTerms { holder, life }: KeyTerms,
        by: Actor,
    ) -> Result<Option<SecretString>> {
        self.write_durably(move |tx| {
            let name = &holder.agent;
            let (key, person) = (new_key(), tx.policy.person(&by).name);
            match life {
                Some(life) => add_short_key(tx, &key, &holder, life, &person)?,
                None if add_lasting_key(tx, &key, name, &person)? => {}
                None => return Ok(None),
            }
            halts::insert_agent_name(tx, name)?;
            let details = Draft::of("agent", name)
                .with("expires_at", life.map(|life| life.after(tx.now)))
                .with("key", fingerprint(&digest(&key)))
                .with("orders", &holder.orders)
                .attach("customer", &holder.customer);
            record_act(tx, &by, Event::AgentAdded, details)?;
            // A shop makes a customer's key for each conversation, which is no news.
            if holder.customer.is_none() {
                let text = format!("Agent {name} was given a key by {person}.");
                announce(tx, &Notice::News { text })?;
            }
            Ok(Some(key.into()))
        })
        .await
    }

    pub async fn note_use(&self, key: String) -> Result<()> {
        self.write(move |tx| {
            for (table, column) in
                [("agents", "digest"), ("short_keys", "digest"), ("grants", "id")]
            {
                tx.execute(
                    &format!("UPDATE {table} SET used_at = ?2 WHERE {column} = ?1"),
                    params![&key, tx.now],
                )?;
            }
            Ok(())
        })
        .await
    }
}

impl Decisions {
    /// Ends all of an agent's keys and grants, and says so.
    pub async fn revoke_agent(&self, name: String, by: Actor) -> Result<Ruling<String>> {
        self.write_durably(move |tx| {
            if let Err(objection) = demand_approver(tx, &by)? {
                return Ok(Err(objection));
            }
            let mut existed = false;
            for table in ["agents", "short_keys", "grants"] {
                existed |= !tx
                    .query(
                        &format!("DELETE FROM {table} WHERE name = ?1 RETURNING name"),
                        params![&name],
                    )?
                    .is_empty();
            }
            if !existed {
                return Ok(Err(Objection::NoAccess(quoted(&name))));
            }
            record_act(tx, &by, Event::AgentRevoked, Draft::of("agent", &name))?;
            let text =
                format!("The access of agent {name} was ended by {}.", tx.policy.person(&by).name);
            announce(tx, &Notice::News { text: text.clone() })?;
            Ok(Ok(format!("{text} Its held calls still wait, until someone denies them.")))
        })
        .await
    }
}

impl Queries {
    pub async fn agents(&self) -> Result<Vec<AgentRecord>> {
        let sql =
            "SELECT name, added_at, customer, expires_at, CAST(NULL AS TEXT), added_by, used_at
                FROM short_keys WHERE expires_at > ?1
            UNION ALL SELECT name, added_at, NULL, NULL, client, approver, used_at FROM grants WHERE expires_at > ?1
            UNION ALL SELECT name, added_at, NULL, NULL, NULL, added_by, used_at FROM agents ORDER BY 1, 2";
        let policy = self.policy();
        let agent = move |row: &Row| {
            let approver = row.json(5).ok().map(|actor| policy.person(&actor).name);
            Ok(AgentRecord {
                name: row.string(0)?,
                added_at: row.time(1)?,
                customer: row.string(2).ok(),
                expires_at: row.time(3).ok(),
                client: row.string(4).ok(),
                added_by: if row.maybe_text(4).is_some() { approver } else { row.string(5).ok() },
                used_at: row.time(6).ok(),
            })
        };
        self.read(move |tx| tx.query(sql, params![tx.now])?.iter().map(&agent).collect()).await
    }

    /// This is asked on every request, so that revoking takes effect at once in every process.
    pub async fn agent_with_key(&self, key: &str) -> Result<Option<KeyHolder>> {
        let sql =
            "SELECT name, customer, orders, CASE WHEN COALESCE(used_at, 0) < ?3 THEN digest END
                FROM short_keys WHERE digest = ?1 AND expires_at > ?2
            UNION ALL SELECT name, NULL, '[]', CASE WHEN COALESCE(used_at, 0) < ?3 THEN digest END
                FROM agents WHERE digest = ?1";
        let digest = digest(key);
        let holder = |row: &Row| {
            Ok(KeyHolder {
                orders: row.json(2)?,
                unnoted: row.string(3).ok(),
                ..KeyHolder::new(row.string(0)?, row.string(1).ok())
            })
        };
        self.fetch(move |now| {
            Query::first(sql, params![&digest, now, USE_NOTED_EVERY.before(now)], holder)
        })
        .await
    }
}

/// A customer's key names them, so it is not kept once it has expired.
pub fn forget_expired_keys(tx: &mut Tx) -> Result<()> {
    tx.execute("DELETE FROM short_keys WHERE expires_at <= ?1", params![tx.now])
}

/// Returns false if the agent has one already.
fn add_lasting_key(tx: &mut Tx, key: &str, agent: &str, by: &str) -> Result<bool> {
    let sql = "INSERT INTO agents (name, digest, added_at, added_by) VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (name) DO NOTHING RETURNING name";
    Ok(tx.query_one(sql, params![agent, &digest(key), tx.now, by])?.is_some())
}

fn add_short_key(tx: &mut Tx, key: &str, holder: &KeyHolder, life: Period, by: &str) -> Result<()> {
    forget_expired_keys(tx)?;
    let sql =
        "INSERT INTO short_keys (digest, name, customer, added_at, expires_at, orders, added_by)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)";
    tx.execute(
        sql,
        params![
            &digest(key),
            &holder.agent,
            holder.customer.as_deref(),
            tx.now,
            life.after(tx.now),
            &serde_json::to_string(&holder.orders)?,
            by
        ],
    )
}

pub(super) fn new_key() -> String {
    format!("csk_{}", hex::encode(random::bytes::<32>()))
}

/// A key has 256 random bits, so it needs no salt, and the look-up's timing gives nothing away.
pub(super) fn digest(key: &str) -> String {
    hex::encode(blake3::derive_key("countersign agent key", key.as_bytes()))
}

/// Names a key or a grant in the log, from what its row holds.
pub(in crate::ledger) fn fingerprint(stored: &str) -> String {
    crate::domain::sha256(stored.as_bytes())["sha256:".len()..][..32].to_owned()
}
