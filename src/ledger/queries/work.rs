//! Finds what the background work has to do.

use jiff::Timestamp;

use crate::domain::{Account, FOREVER, Intent, IntentId, Request, payment::recovery::TakeForALook};
use crate::ledger::{
    handles::{Cards, Ledger, Queries},
    store::{CLOCK_SKEW, Mode, Query, Result, Row, params},
    tables::{accounts, halts, intents, processes},
};

const HAS_WORK: &str = "SELECT 1 WHERE (SELECT MIN(due_at) FROM intents WHERE due_at IS NOT NULL) <= ?1
    OR EXISTS (SELECT 1 FROM intents WHERE status = 'approved')
    OR EXISTS (SELECT 1 FROM intents WHERE status = 'submitted' AND owner NOT IN (SELECT id FROM processes WHERE lease_until > ?1))
    OR EXISTS (SELECT 1 FROM outbox WHERE wait = 0 OR due_at <= ?1 OR due_at - wait > ?2)";
const APPROVED: &str = "status = 'approved' AND due_at > ?3 ORDER BY changed_at, seq";
/// `NOT IN` makes the database use the index on time, and not read every call that ever failed.
const DUE_A_LOOK: &str = "status NOT IN ('awaiting_approval', 'approved', 'submitted', 'confirmed')
    AND due_at <= ?3 ORDER BY due_at";
const CARDS_CLOSED_AT_ONCE: u32 = 32;
const MAX_LISTED_HOLDS: u32 = 100_000;

/// An intent that some gateway should work on.
struct Candidate {
    id: IntentId,
    agent: String,
    account: Account,
}

impl Ledger {
    /// Whether any background job has something to do. While none has, this is the only poll.
    pub async fn has_work(&self) -> Result<bool> {
        self.fetch(|now| Query::exists(HAS_WORK, params![now, CLOCK_SKEW.after(now)])).await
    }

    /// The oldest approved intents that an upstream could run.
    pub async fn approved(
        &self,
        upstream: String,
        account: Account,
        limit: u32,
    ) -> Result<Vec<Intent>> {
        let query = move |now| candidates(upstream, account, APPROVED, now).and(halts::all());
        let (mut waiting, halts) = self.fetch(query).await?;
        waiting.retain(|candidate| halts.iter().all(|halt| !halt.covers(&candidate.agent)));
        let mut ready = Vec::new();
        // Those that are backing off are the oldest, and must not hide a fresh approval.
        for page in waiting.chunks(limit as usize) {
            let ids = Vec::from_iter(page.iter().map(|candidate| candidate.id.clone()));
            let clause = format!("{} ORDER BY changed_at, seq", intents::among(&ids));
            let query = move |now| intents::matching(&clause, &[]).map(move |found| (found, now));
            let (found, now) = self.fetch(query).await?;
            ready.extend(found.into_iter().filter(|intent| !intent.is_backing_off(now)));
            if ready.len() >= limit as usize {
                break;
            }
        }
        ready.truncate(limit as usize);
        Ok(ready)
    }

    /// Takes the next intent that is due for another look.
    pub async fn next_unsettled(
        &self,
        upstream: String,
        account: Account,
    ) -> Result<Option<Intent>> {
        for due in self.fetch(|now| candidates(upstream, account, DUE_A_LOOK, now)).await? {
            // Another gateway may have taken it meanwhile.
            if let Some(intent) = self.run(Mode::Write, TakeForALook(due.id)).await? {
                return Ok(Some(intent));
            }
        }
        Ok(None)
    }
}

/// The intents that fit `clause`, and that the upstream with this account is to work on.
fn candidates(
    upstream: String,
    own: Account,
    clause: &str,
    now: Timestamp,
) -> Query<Vec<Candidate>> {
    let sql = format!(
        "SELECT id, agent, environment, account FROM intents
         WHERE upstream = ?1 AND environment = ?2 AND {clause}"
    );
    let read = |row: &Row| {
        let account = Account { environment: row.parse(2)?, id: row.string(3)? };
        Ok(Candidate { id: row.parse(0)?, agent: row.string(1)?, account })
    };
    Query::each(&sql, params![&upstream, own.environment.as_str(), now], read)
        .and(accounts::all())
        .and(processes::served_upstreams(now))
        .map(move |((mut found, merchants), served)| {
            let accounts = merchants.in_the_care_of(&upstream, &own, &served);
            found.retain(|candidate| accounts.contains(&&candidate.account));
            found
        })
}

impl Queries {
    /// Whether a living gateway could run this request, or, with none, whether any is alive.
    pub async fn has_gateway_for(&self, request: Option<&Request>) -> Result<bool> {
        let query = |now| processes::served_upstreams(now).and(accounts::all());
        let (served, merchants) = self.fetch(query).await?;
        Ok(served.iter().any(|(upstream, account)| {
            request.is_none_or(|request| {
                *upstream == request.call.upstream
                    && merchants.may_be_same(account, &request.account)
            })
        }))
    }
}

impl Cards {
    /// The provider's ids of cards whose time has run out unused.
    pub async fn cards_to_close(&self, account: &Account) -> Result<Vec<String>> {
        let account = account.clone();
        let clause = "due_at <= ?1";
        self.fetch(move |now| {
            card_ids(&account, clause, now.as_millisecond(), CARDS_CLOSED_AT_ONCE)
        })
        .await
    }

    /// The provider's ids of cards on which money is held.
    pub async fn cards_with_holds(&self, account: &Account) -> Result<Vec<String>> {
        let account = account.clone();
        let clause = "id IN (SELECT intent FROM charges WHERE counted_at = ?1)";
        self.fetch(move |_| card_ids(&account, clause, FOREVER, MAX_LISTED_HOLDS)).await
    }
}

/// `clause` compares with `time` as its first parameter.
fn card_ids(account: &Account, clause: &str, time: i64, limit: u32) -> Query<Vec<String>> {
    let sql = format!(
        "SELECT provider_id FROM intents
         WHERE {clause} AND has_card = 1 AND environment = ?2 AND account = ?3 LIMIT {limit}"
    );
    Query::texts(&sql, params![time, account.environment.as_str(), &account.id])
}
