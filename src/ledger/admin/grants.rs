//! OAuth grants, with their codes and tokens. Only digests are kept.

use secrecy::SecretString;

use crate::domain::{
    Actor, Draft, Event, NotAllowed, Notice, Objection, Period, Ruling, approval::vouch::TurnAway,
    quoted,
};
use crate::ledger::{
    Decisions, KeyHolder, Queries, Result,
    admin::{
        acts::{announce, record_act},
        agents::USE_NOTED_EVERY,
    },
    run::decide,
    store::{Query, Row, Tx, params},
    tables::halts,
};
use crate::system::random;

pub const ACCESS_LIFE: Period = Period::hours(1);
pub const TOKEN_PREFIX: &str = "cso_";
const CODE_LIFE: Period = Period::seconds(120);
const REFRESH_LIFE: Period = Period::hours(30 * 24);
/// Several sessions of one client each refresh their own copy of a token, and one may have been
/// idle for days. Only a later reuse is taken for a theft.
const SHARED_FOR: Period = Period::hours(7 * 24);
const SECRETS_PER_GRANT: i64 = 1024;
const ANSWER_KEPT_FOR: Period = Period::hours(24);

/// An approver's answer to a client's request to sign in.
pub struct Consent {
    pub by: Actor,
    /// The approver's session in the console. With it, a second click gives the first one's code.
    pub session: String,
    pub client: String,
    pub binding: Binding,
    /// The agent that the client may act as. It is `None` for a refusal.
    pub agent: Option<String>,
    /// The approver knows that the agent's name is in use.
    pub shares_name: bool,
}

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
    /// Returns the code for the client, unless the answer is no. Only a named approver can answer.
    pub async fn consent(&self, consent: Consent) -> Result<Ruling<Option<SecretString>>> {
        self.write_durably(move |tx| {
            let person = tx.policy.person(&consent.by);
            if !person.verified {
                let command = TurnAway { by: consent.by, about: None, why: NotAllowed::Stranger };
                return decide(tx, &command).map(Err);
            }
            if let Some(earlier) = earlier_answer(tx, &consent)? {
                return Ok(earlier);
            }
            let Consent { by, client, agent, .. } = &consent;
            if let Some(agent) = agent.as_ref().filter(|_| !consent.shares_name)
                && is_anothers_name(tx, agent, &consent)?
            {
                return Ok(Err(Objection::NameInUse(agent.clone())));
            }
            let sql = "INSERT INTO consents (request, person, agent, at) VALUES (?1, ?2, ?3, ?4)";
            tx.execute(sql, params![&consent.request(), &person.name, agent.as_deref(), tx.now])?;
            let Some(agent) = agent else {
                record_act(tx, by, Event::ConsentRefused, Draft::of("client", client))?;
                return Ok(Ok(None));
            };
            start_grant(tx, agent, &consent)?;
            Ok(Ok(Some(consent.code().into())))
        })
        .await
    }

    /// Spends a code or a refresh token. One that seems to have been stolen ends its whole grant.
    pub async fn exchange(&self, secret: &str, binding: Binding) -> Result<Option<Tokens>> {
        let digest = binding.digest(secret);
        let find = move |tx: &mut Tx| {
            let sql = "SELECT id, name, spent_at, digest, approver
                FROM grant_secrets JOIN grants ON id = grant_id
                WHERE digest = ?1 AND grant_secrets.expires_at > ?2";
            let row = tx.query_one(sql, params![&digest, tx.now])?;
            Ok(row.filter(|row| approver_in(tx, row, 4).is_some()))
        };
        // Anyone can send a guess, so a wrong one must not take the lock.
        if self.read(find.clone()).await?.is_none() {
            return Ok(None);
        }
        self.write_durably(move |tx| {
            let Some(row) = find(tx)? else { return Ok(None) };
            let is_stolen = row
                .time(2)
                .is_ok_and(|spent| binding.request.is_some() || tx.now > SHARED_FOR.after(spent));
            if is_stolen {
                let why = "a code was used twice, or a refresh token long after its first use. It may have been stolen";
                return end_grant(tx, row.text(0)?, row.text(1)?, why).map(|()| None);
            }
            rotate(tx, row.text(0)?, row.text(3)?, binding).map(Some)
        })
        .await
    }
}

impl Queries {
    pub async fn agent_with_token(&self, token: &str, resource: &str) -> Result<Option<KeyHolder>> {
        let sql = "SELECT name, approver, CASE WHEN COALESCE(used_at, 0) < ?3 THEN id END
            FROM grant_secrets JOIN grants ON id = grant_id
            WHERE digest = ?1 AND grant_secrets.expires_at > ?2";
        let digest = access_digest(token, resource);
        let read = |row: &Row| {
            let holder = KeyHolder::new(row.string(0)?, None);
            Ok(KeyHolder { consent_by: row.json(1).ok(), unnoted: row.string(2).ok(), ..holder })
        };
        let query =
            move |now| Query::first(sql, params![&digest, now, USE_NOTED_EVERY.before(now)], read);
        let is_still_one = |approver: &Actor| self.policy().person(approver).verified;
        Ok(self.fetch(query).await?.filter(|holder| holder.consent_by.iter().any(is_still_one)))
    }
}

/// The approver whom a grant names, while they still are one.
fn approver_in(tx: &Tx, row: &Row, column: usize) -> Option<Actor> {
    row.json(column).ok().filter(|actor| tx.policy.person(actor).verified)
}

/// Their tokens have stopped working already. This makes that final, and says so.
pub fn end_orphaned_grants(tx: &mut Tx) -> Result<()> {
    let sql = "SELECT id, name, approver FROM grants WHERE expires_at > ?1";
    for row in tx.query(sql, params![tx.now])? {
        if approver_in(tx, &row, 2).is_none() {
            end_grant(
                tx,
                row.text(0)?,
                row.text(1)?,
                "whoever allowed it is no longer an approver",
            )?;
        }
    }
    Ok(())
}

fn earlier_answer(tx: &mut Tx, consent: &Consent) -> Result<Option<Ruling<Option<SecretString>>>> {
    tx.execute("DELETE FROM consents WHERE at < ?1", params![ANSWER_KEPT_FOR.before(tx.now)])?;
    let sql = "SELECT person, agent FROM consents WHERE request = ?1";
    let Some(row) = tx.query_one(sql, params![&consent.request()])? else { return Ok(None) };
    let (person, agent) = (row.text(0)?, row.maybe_text(1));
    let sql =
        "SELECT 1 FROM grant_secrets WHERE digest = ?1 AND spent_at IS NULL AND expires_at > ?2";
    let code = consent.code();
    let is_unspent = tx.query_one(sql, params![&consent.binding.digest(&code), tx.now])?.is_some();
    Ok(Some(match (agent, consent.agent.as_deref()) {
        (None, None) => Ok(None),
        (Some(first), Some(again)) if first == again && is_unspent => Ok(Some(code.into())),
        (None, Some(_)) => Err(Objection::Answered(format!(
            "{person} has refused this request; start again from the client"
        ))),
        (Some(agent), _) => Err(Objection::Answered(format!(
            "{person} has allowed this client as agent {agent}; revoke it on the Access page to end that"
        ))),
    }))
}

/// A name is free if it is new, or if this approver has given it to this client before.
fn is_anothers_name(tx: &mut Tx, agent: &str, consent: &Consent) -> Result<bool> {
    let sql = "SELECT 1 FROM grants WHERE name = ?1 AND client = ?2 AND approver = ?3";
    let approver = serde_json::to_string(&consent.by)?;
    let is_own = tx.query_one(sql, params![agent, &consent.client, &approver])?.is_some();
    Ok(!is_own && tx.get(halts::agent_names())?.iter().any(|name| name == agent))
}

fn start_grant(tx: &mut Tx, agent: &str, consent: &Consent) -> Result<()> {
    let Consent { by, client, binding, .. } = consent;
    tx.execute("DELETE FROM grants WHERE expires_at <= ?1", params![tx.now])?;
    tx.execute("DELETE FROM grant_secrets WHERE grant_id NOT IN (SELECT id FROM grants)", &[])?;
    let (id, approver) = (random::token(), serde_json::to_string(by)?);
    let sql = "INSERT INTO grants (id, name, client, added_at, expires_at, approver)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6)";
    tx.execute(sql, params![&id, agent, client, tx.now, CODE_LIFE.after(tx.now), &approver])?;
    add_secret(tx, &id, &binding.digest(&consent.code()), CODE_LIFE)?;
    halts::insert_agent_name(tx, agent)?;
    let details = Draft::of("agent", agent)
        .with("client", client)
        .with("redirect", binding.request.as_ref().map(|(redirect, _)| redirect))
        .with("key", super::agents::fingerprint(&id));
    record_act(tx, by, Event::AgentAdded, details)?;
    let name = tx.policy.person(by).name;
    let text = format!("{name} let the client {} sign in as agent {agent}.", quoted(client));
    announce(tx, &Notice::News { text })
}

fn rotate(tx: &mut Tx, grant: &str, spent: &str, binding: Binding) -> Result<Tokens> {
    let (access, refresh) = (new_secret(), new_secret());
    tx.execute(
        "UPDATE grant_secrets SET spent_at = COALESCE(spent_at, ?2) WHERE digest = ?1",
        params![spent, tx.now],
    )?;
    tx.execute(
        "UPDATE grants SET expires_at = ?2 WHERE id = ?1",
        params![grant, REFRESH_LIFE.after(tx.now)],
    )?;
    let sql = "DELETE FROM grant_secrets WHERE grant_id = ?1 AND expires_at <= ?2";
    tx.execute(sql, params![grant, tx.now])?;
    let sql = "DELETE FROM grant_secrets WHERE grant_id = ?1 AND digest NOT IN (
            SELECT digest FROM grant_secrets WHERE grant_id = ?1 ORDER BY made_at DESC LIMIT ?2)";
    tx.execute(sql, params![grant, SECRETS_PER_GRANT - 2])?;
    add_secret(tx, grant, &access_digest(&access, &binding.resource), ACCESS_LIFE)?;
    add_secret(tx, grant, &Binding { request: None, ..binding }.digest(&refresh), REFRESH_LIFE)?;
    Ok(Tokens { access: access.into(), refresh: refresh.into() })
}

fn add_secret(tx: &mut Tx, grant: &str, digest: &str, life: Period) -> Result<()> {
    let sql = "INSERT INTO grant_secrets (digest, grant_id, made_at, expires_at, spent_at) VALUES (?1, ?2, ?3, ?4, NULL)";
    tx.execute(sql, params![digest, grant, tx.now, life.after(tx.now)])
}

fn end_grant(tx: &mut Tx, grant: &str, agent: &str, why: &str) -> Result<()> {
    let text = format!("A sign-in of agent {agent} was ended, because {why}.");
    tx.execute("DELETE FROM grants WHERE id = ?1", params![grant])?;
    tx.record(Event::AgentRevoked, Draft::of("agent", agent).with("note", &text))?;
    announce(tx, &Notice::Alert { text })
}

impl Consent {
    /// A client makes a new PKCE challenge for each request, so its binding names it.
    fn request(&self) -> String {
        self.binding.digest("")
    }

    fn code(&self) -> String {
        let material = format!("{} {}", self.session, self.request());
        let code = blake3::derive_key("countersign oauth code", material.as_bytes());
        format!("{TOKEN_PREFIX}{}", hex::encode(code))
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
