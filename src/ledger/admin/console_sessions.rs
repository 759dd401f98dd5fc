//! The console's sign-in links, and the sessions that they become. Both are kept as digests.

use secrecy::SecretString;

use crate::domain::{Actor, Draft, Event, Objection, Period, Ruling, approval::person::SsoUser};
use crate::ledger::{
    Decisions, Result,
    admin::acts::{demand_approver, record_act},
    store::{Tx, params},
};
use crate::system::random;

pub const LINK_LIFE: Period = Period::seconds(10 * 60);
pub const SESSION_LIFE: Period = Period::hours(8);
const MAX_SESSIONS: i64 = 4096;
const LINK: &str = "countersign console link";
const VISIT: &str = "countersign console visit";
const SESSION: &str = "countersign console session";

/// Someone who is signed in. One with no `actor` can only read.
pub struct ConsoleUser {
    pub actor: Option<Actor>,
}

impl Decisions {
    /// Says that links may lead to `url`, for the time given.
    pub async fn offer_console(&self, url: String, time: Period) -> Result<()> {
        self.write(move |tx| {
            tx.execute("DELETE FROM consoles WHERE alive_until < ?1", params![tx.now])?;
            let sql = "INSERT INTO consoles (url, alive_until) VALUES (?1, ?2) ON CONFLICT (url) DO UPDATE SET alive_until = ?2";
            tx.execute(sql, params![&url, time.after(tx.now)])
        })
        .await
    }

    /// A link that signs in once, as `actor`. It is logged under the name of whoever asked, `by`.
    pub async fn sign_in_link(
        &self,
        by: Actor,
        actor: Option<Actor>,
    ) -> Result<Ruling<SecretString>> {
        self.write(move |tx| {
            if let Err(objection) = demand_approver(tx, &by)? {
                return Ok(Err(objection));
            }
            let sql = "SELECT url FROM consoles WHERE alive_until > ?1
                ORDER BY alive_until DESC LIMIT 1";
            let Some(console) = tx.query_one(sql, params![tx.now])? else {
                return Ok(Err(Objection::NoConsole));
            };
            if !has_room(tx)? {
                return Ok(Err(Objection::TooManyLinks));
            }
            let token = hex::encode(random::bytes::<32>());
            start_session(tx, LINK, &token, actor.as_ref(), LINK_LIFE)?;
            record_act(tx, &by, Event::ConsoleLink, Draft::of("read_only", actor.is_none()))?;
            Ok(Ok(format!("{}/console/sign-in?token={token}", console.text(0)?).into()))
        })
        .await
    }

    /// Spends a link's token, and returns a session's. `visit` is a secret of the page that sends
    /// it, so only that page can have the same session again.
    pub async fn sign_in(&self, token: &str, visit: &str) -> Result<Option<SecretString>> {
        let session = digest(VISIT, &format!("{token} {visit}"));
        let digest = digest(LINK, token);
        // Anyone can send a guess, so a wrong one must not take the lock.
        if self.find_session(digest.clone()).await?.is_none() {
            return Ok(self.console_user(&session).await?.map(|_| session.into()));
        }
        self.write_durably(move |tx| {
            let Some(ConsoleUser { actor }) = console_user(tx, &digest)? else {
                return Ok(
                    console_user(tx, &self::digest(SESSION, &session))?.map(|_| session.into())
                );
            };
            tx.execute("DELETE FROM visits WHERE digest = ?1", params![&digest])?;
            let by = actor.as_ref().map(|actor| tx.policy.person(actor));
            tx.record(Event::ConsoleSignedIn, Draft::of("read_only", by.is_none()).with("by", by))?;
            start_session(tx, SESSION, &session, actor.as_ref(), SESSION_LIFE)?;
            Ok(Some(session.into()))
        })
        .await
    }

    /// Returns a session, if the policy makes this person an approver. Only the groups that it names are kept.
    pub async fn sign_in_by_sso(&self, mut user: SsoUser) -> Result<Ruling<SecretString>> {
        let policy = self.policy();
        user.groups.retain(|group| {
            policy.approvers.iter().any(|it| it.oidc_group.as_ref() == Some(group))
        });
        let actor = Actor::Sso(user);
        self.write_durably(move |tx| {
            if let Err(objection) = demand_approver(tx, &actor)? {
                return Ok(Err(objection));
            }
            if !has_room(tx)? {
                return Ok(Err(Objection::TooManyLinks));
            }
            let session = hex::encode(random::bytes::<32>());
            record_act(tx, &actor, Event::ConsoleSignedIn, Draft::of("read_only", false))?;
            start_session(tx, SESSION, &session, Some(&actor), SESSION_LIFE)?;
            Ok(Ok(session.into()))
        })
        .await
    }

    pub async fn console_user(&self, session: &str) -> Result<Option<ConsoleUser>> {
        self.find_session(digest(SESSION, session)).await
    }

    pub async fn sign_out(&self, session: &str) -> Result<()> {
        let digest = digest(SESSION, session);
        self.write_durably(move |tx| {
            tx.execute("DELETE FROM visits WHERE digest = ?1", params![&digest])
        })
        .await
    }

    async fn find_session(&self, digest: String) -> Result<Option<ConsoleUser>> {
        self.read(move |tx| console_user(tx, &digest)).await
    }
}

fn has_room(tx: &mut Tx) -> Result<bool> {
    tx.execute("DELETE FROM visits WHERE expires_at <= ?1", params![tx.now])?;
    Ok(tx.query_int("SELECT COUNT(*) FROM visits", &[])? < Some(MAX_SESSIONS))
}

fn start_session(
    tx: &mut Tx,
    kind: &str,
    token: &str,
    actor: Option<&Actor>,
    life: Period,
) -> Result<()> {
    let (digest, actor) = (digest(kind, token), serde_json::to_string(&actor)?);
    let expires_at = life.after(tx.now).as_millisecond();
    let sql = "INSERT INTO visits (digest, actor, expires_at, mac) VALUES (?1, ?2, ?3, ?4)";
    let mac = session_mac(tx, &digest, &actor, expires_at);
    tx.execute(sql, params![&digest, &actor, expires_at, &mac])
}

fn session_mac(tx: &Tx, digest: &str, actor: &str, expires_at: i64) -> String {
    let session = format!("session {digest} {actor} {expires_at}");
    tx.key.map(|key| key.vouch_for(&session)).unwrap_or_default()
}

/// Someone who is no longer an approver is no longer signed in.
fn console_user(tx: &mut Tx, digest: &str) -> Result<Option<ConsoleUser>> {
    let sql = "SELECT actor, expires_at, mac FROM visits WHERE digest = ?1 AND expires_at > ?2";
    let Some(row) = tx.query_one(sql, params![digest, tx.now])? else { return Ok(None) };
    if row.text(2)? != session_mac(tx, digest, row.text(0)?, row.int(1)?) {
        return Ok(None);
    }
    let actor: Option<Actor> = row.json(0)?;
    let is_fit = actor.iter().all(|actor| tx.policy.may_decide(actor, None).is_ok());
    Ok(is_fit.then_some(ConsoleUser { actor }))
}

fn digest(kind: &str, token: &str) -> String {
    hex::encode(blake3::derive_key(kind, token.as_bytes()))
}
