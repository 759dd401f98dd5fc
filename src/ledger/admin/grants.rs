//! OAuth grants, with their codes and tokens. Only digests are kept.

use secrecy::SecretString;

use crate::domain::{Actor, Draft, Event, NotAllowed, Notice, Period, quoted};
use crate::ledger::{
    Decisions, KeyHolder, Queries, Result, Ruling,
    db::{Row, Tx, params},
};
use crate::system::random;

pub const ACCESS_LIFE: Period = Period::hours(1);
pub const TOKEN_PREFIX: &str = "cso_";
const CODE_LIFE: Period = Period::seconds(120);
const REFRESH_LIFE: Period = Period::hours(30 * 24);
/// Two of a client's requests can refresh at once. Only a later reuse is taken for a theft.
const RACE: Period = Period::seconds(10);
const SECRETS_PER_GRANT: i64 = 64;

/// What a code or a token works for. All of it goes into the digest, so that one which is presented
/// for anything else is simply not found.
#[derive(Clone)]
pub struct Binding {
    pub resource: String,
    pub client_id: String,
    /// A code's redirect and PKCE challenge. A refresh token has none.
    pub request: Option<(String, String)>,
}

pub struct Tokens {
    pub access: SecretString,
    pub refresh: SecretString,
}

impl Decisions {
    /// Returns the code for the client. Only a named approver can consent.
    pub async fn consent(
        &self,
        by: Actor,
        agent: String,
        client: String,
        binding: Binding,
    ) -> Result<Ruling<SecretString>> {
        self.write_durably(move |tx| {
            let person = tx.policy.person(&by);
            if !person.verified {
                return tx.turn_away(&by, None, NotAllowed::Stranger).map(Err);
            }
            tx.execute("DELETE FROM grants WHERE expires_at <= ?1", params![tx.now])?;
            tx.execute(
                "DELETE FROM grant_secrets WHERE grant_id NOT IN (SELECT id FROM grants)",
                &[],
            )?;
            let (id, code) = (random::token(), new_secret());
            tx.execute(
                "INSERT INTO grants VALUES (?1, ?2, ?3, ?4, ?5)",
                params![&id, &agent, &client, tx.now, CODE_LIFE.after(tx.now)],
            )?;
            tx.add_secret(&id, &binding.digest(&code), CODE_LIFE)?;
            tx.note_agent(&agent)?;
            let redirect = binding.request.map(|(redirect, _)| redirect);
            tx.record_act(
                &by,
                None,
                Event::AgentAdded,
                Draft::of("agent", &agent)
                    .with("client", &client)
                    .with("redirect", redirect)
                    .with("key", super::agents::fingerprint(&id)),
            )?;
            let text = format!(
                "{} let the client {} sign in as agent {agent}.",
                person.name,
                quoted(&client)
            );
            tx.announce(None, &Notice::News { text })?;
            Ok(Ok(code.into()))
        })
        .await
    }

    /// Spends a code or a refresh token. One that was spent before ends its whole grant.
    pub async fn exchange(&self, secret: &str, binding: Binding) -> Result<Option<Tokens>> {
        let digest = binding.digest(secret);
        let find = move |tx: &mut Tx| {
            let sql =
                "SELECT id, name, spent_at, digest FROM grant_secrets JOIN grants ON id = grant_id
                WHERE digest = ?1 AND grant_secrets.expires_at > ?2";
            tx.query_one(sql, params![&digest, tx.now])
        };
        // Anyone can send a guess, so a wrong one must not take the lock.
        if self.read(find.clone()).await?.is_none() {
            return Ok(None);
        }
        self.write_durably(move |tx| {
            let Some(row) = find(tx)? else { return Ok(None) };
            match row.time(2) {
                Ok(spent) if binding.request.is_none() && tx.now <= RACE.after(spent) => Ok(None),
                Ok(_) => tx.end_stolen_grant(row.text(0)?, row.text(1)?).map(|()| None),
                Err(_) => tx.rotate(row.text(0)?, row.text(3)?, binding).map(Some),
            }
        })
        .await
    }
}

impl Queries {
    pub async fn agent_with_token(&self, token: &str, resource: &str) -> Result<Option<KeyHolder>> {
        let sql = "SELECT name FROM grant_secrets JOIN grants ON id = grant_id WHERE digest = ?1 AND grant_secrets.expires_at > ?2";
        let digest = access_digest(token, resource);
        let holder = |row: Row| Ok(KeyHolder::new(row.string(0)?, None));
        self.fetch(move |tx| tx.query_one(sql, params![&digest, tx.now])?.map(holder).transpose())
            .await
    }
}

impl Tx<'_> {
    fn rotate(&mut self, grant: &str, spent: &str, binding: Binding) -> Result<Tokens> {
        let (access, refresh) = (new_secret(), new_secret());
        self.execute(
            "UPDATE grant_secrets SET spent_at = ?2 WHERE digest = ?1",
            params![spent, self.now],
        )?;
        self.execute(
            "UPDATE grants SET expires_at = ?2 WHERE id = ?1",
            params![grant, REFRESH_LIFE.after(self.now)],
        )?;
        let sql = "DELETE FROM grant_secrets WHERE grant_id = ?1 AND digest NOT IN (
            SELECT digest FROM grant_secrets WHERE grant_id = ?1 ORDER BY made_at DESC LIMIT ?2)";
        self.execute(sql, params![grant, SECRETS_PER_GRANT - 2])?;
        self.add_secret(grant, &access_digest(&access, &binding.resource), ACCESS_LIFE)?;
        self.add_secret(
            grant,
            &Binding { request: None, ..binding }.digest(&refresh),
            REFRESH_LIFE,
        )?;
        Ok(Tokens { access: access.into(), refresh: refresh.into() })
    }

    fn add_secret(&mut self, grant: &str, digest: &str, life: Period) -> Result<()> {
        let sql = "INSERT INTO grant_secrets VALUES (?1, ?2, ?3, ?4, NULL)";
        self.execute(sql, params![digest, grant, self.now, life.after(self.now)])
    }

    fn end_stolen_grant(&mut self, grant: &str, agent: &str) -> Result<()> {
        let text = format!(
            "A sign-in of agent {agent} was ended, because a code or refresh token was used twice. It may have been stolen."
        );
        self.execute("DELETE FROM grants WHERE id = ?1", params![grant])?;
        self.record(Event::AgentRevoked, Draft::of("agent", agent).with("note", &text))?;
        self.announce(None, &Notice::Alert { text })
    }
}

impl Binding {
    fn digest(&self, secret: &str) -> String {
        let bound = serde_json::json!([secret, self.resource, self.client_id, self.request]);
        hex::encode(blake3::derive_key("countersign oauth grant", bound.to_string().as_bytes()))
    }
}

fn access_digest(token: &str, resource: &str) -> String {
    let bound = serde_json::json!([token, resource]);
    hex::encode(blake3::derive_key("countersign oauth access", bound.to_string().as_bytes()))
}

fn new_secret() -> String {
    format!("{TOKEN_PREFIX}{}", hex::encode(random::bytes::<32>()))
}
