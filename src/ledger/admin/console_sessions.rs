//! The console's sign-in links, and the sessions that they become. Both are kept as digests.

use secrecy::SecretString;

use crate::domain::{Actor, Draft, Event, Period};
use crate::ledger::{
    Decisions, Objection, Result, Ruling,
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
            let sql = "INSERT INTO consoles VALUES (?1, ?2) ON CONFLICT (url) DO UPDATE SET alive_until = ?2";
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
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let sql = "SELECT url FROM consoles WHERE alive_until > ?1
                ORDER BY alive_until DESC LIMIT 1";
            let Some(console) = tx.query_one(sql, params![tx.now])? else {
                return Ok(Err(Objection::NoConsole));
            };
            tx.execute("DELETE FROM visits WHERE expires_at <= ?1", params![tx.now])?;
            if tx.query_int("SELECT COUNT(*) FROM visits", &[])? >= Some(MAX_SESSIONS) {
                return Ok(Err(Objection::TooManyLinks));
            }
            let token = hex::encode(random::bytes::<32>());
            tx.start_session(LINK, &token, actor.as_ref(), LINK_LIFE)?;
            tx.record_act(&by, None, Event::ConsoleLink, Draft::of("read_only", actor.is_none()))?;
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
            let Some(ConsoleUser { actor }) = tx.console_user(&digest)? else {
                return Ok(tx
                    .console_user(&self::digest(SESSION, &session))?
                    .map(|_| session.into()));
            };
            tx.execute("DELETE FROM visits WHERE digest = ?1", params![&digest])?;
            let by = actor.as_ref().map(|actor| tx.policy.person(actor));
            tx.record(Event::ConsoleSignedIn, Draft::of("read_only", by.is_none()).with("by", by))?;
            tx.start_session(SESSION, &session, actor.as_ref(), SESSION_LIFE)?;
            Ok(Some(session.into()))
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
        self.fetch(move |tx| tx.console_user(&digest)).await
    }
}

impl Tx<'_> {
    fn start_session(
        &mut self,
        kind: &str,
        token: &str,
        actor: Option<&Actor>,
        life: Period,
    ) -> Result<()> {
        let (digest, actor) = (digest(kind, token), serde_json::to_string(&actor)?);
        let expires_at = life.after(self.now).as_millisecond();
        let sql = "INSERT INTO visits (digest, actor, expires_at, mac) VALUES (?1, ?2, ?3, ?4)";
        let mac = self.session_mac(&digest, &actor, expires_at);
        self.execute(sql, params![&digest, &actor, expires_at, &mac])
    }

    fn session_mac(&self, digest: &str, actor: &str, expires_at: i64) -> String {
        let session = format!("session {digest} {actor} {expires_at}");
        self.key.map(|key| key.vouch_for(&session)).unwrap_or_default()
    }

    /// Someone who is no longer an approver is no longer signed in.
    fn console_user(&mut self, digest: &str) -> Result<Option<ConsoleUser>> {
        let sql = "SELECT actor, expires_at, mac FROM visits WHERE digest = ?1 AND expires_at > ?2";
        let Some(row) = self.query_one(sql, params![digest, self.now])? else { return Ok(None) };
        if row.text(2)? != self.session_mac(digest, row.text(0)?, row.int(1)?) {
            return Ok(None);
        }
        let actor: Option<Actor> = row.json(0)?;
        let is_fit = actor.iter().all(|actor| self.policy.may_decide(actor, None).is_ok());
        Ok(is_fit.then_some(ConsoleUser { actor }))
    }
}

fn digest(kind: &str, token: &str) -> String {
    hex::encode(blake3::derive_key(kind, token.as_bytes()))
}
