//! Stores intents and loads them again. `record` is the intent, and the other columns are copies
//! from it, by which it is found.

use jiff::Timestamp;

use super::{
    terms,
    windows::{self, Sum},
};
use crate::domain::{
    Environment, FOREVER, Intent, IntentId, Period, Policy, Request, Selection,
    approval::holds::RECENT_PAYMENTS,
    decide::{selection::Related, snapshot::Holds},
    health::Breaker,
    payment::retention::{LONG_RECORD_BYTES, erased_key},
};
use crate::ledger::store::{LedgerError, Param, Query, Result, Row, Tx, params};

/// A card names a customer's payments from this far back.
const RECENT: Period = Period::hours(90 * 24);
/// A burst is looked for among this many of the calls that wait.
const MAX_WAITING: i64 = 1000;

pub fn matching(clause: &str, params: &[Param]) -> Query<Vec<Intent>> {
    Query::each(&format!("SELECT record FROM intents WHERE {clause}"), params, |row| row.json(0))
}

/// For lists, which show no long arguments and no result.
pub fn abridged(clause: &str, params: &[Param]) -> Query<Vec<Intent>> {
    let sql = format!("SELECT COALESCE(abridged, record) FROM intents WHERE {clause}");
    Query::each(&sql, params, |row| {
        let mut intent: Intent = row.json(0)?;
        intent.abridge();
        Ok(intent)
    })
}

pub fn with_id(id: &IntentId) -> Query<Option<Intent>> {
    matching("id = ?1", params![id]).map(|mut found| found.pop())
}

/// A clause that picks these ids. An id has only letters, digits and `_`, so it needs no escape.
pub fn among(ids: &[IntentId]) -> String {
    let listed = ids.iter().fold("''".to_owned(), |list, id| format!("{list}, '{id}'"));
    format!("id IN ({listed})")
}

/// These intents, abridged and in this order. An id that names none is passed over.
pub fn listed(ids: &[IntentId]) -> Query<Vec<Intent>> {
    let order = ids.to_vec();
    abridged(&among(ids), &[]).map(move |mut intents| {
        intents.sort_by_key(|intent| order.iter().position(|id| *id == intent.id));
        intents
    })
}

pub fn select(selection: &Selection, policy: &Policy, now: Timestamp) -> Query<Vec<Intent>> {
    match selection {
        Selection::Id(id) => matching("id = ?1", params![id]),
        Selection::Related(related) => related_to(related, policy, now),
        Selection::OnTarget(target) => {
            matching("target = ?1 AND relevant_at > 0 ORDER BY seq", params![target])
        }
        // The status is hidden from the planner, so that it uses the index on the target.
        Selection::HeldOn(target) => {
            let clause = "target = ?1 AND status || '' = 'awaiting_approval' ORDER BY seq";
            matching(clause, params![target])
        }
        Selection::WithProviderId(id) => matching("provider_id = ?1 LIMIT 16", params![id]),
        Selection::LastToTakeKey(family) => {
            matching("id = (SELECT intent FROM provider_keys WHERE family = ?1)", params![family])
        }
        Selection::Tripping { agent, environment, bound_to } => matching(
            "agent = ?1 AND trips_breaker = 1 AND changed_at >= ?2 AND environment = ?3
             AND (bound_to IS NULL OR bound_to = ?4) ORDER BY changed_at DESC LIMIT 1",
            params![agent, tripped_since(policy, now), environment.as_str(), bound_to.as_deref()],
        ),
        Selection::Card { account, card } => matching(
            "provider_id = ?1 AND has_card = 1 AND environment = ?2 AND account = ?3",
            params![card, account.environment.as_str(), &account.id],
        ),
        Selection::Overdue => overdue(now),
        Selection::Open => {
            matching("status IN ('awaiting_approval', 'approved', 'submitted', 'unknown')", &[])
        }
        Selection::Recent { customer, tool, environment } => abridged(
            "customer = ?1 AND tool = ?2 AND environment = ?3 AND counted_at > ?4
             ORDER BY seq DESC LIMIT ?5",
            params![
                customer,
                tool,
                environment.as_str(),
                RECENT.before(now),
                RECENT_PAYMENTS as i64
            ],
        ),
        Selection::SentWithoutId(span) => abridged(
            "((counted_at >= ?1 AND counted_at < ?2) OR counted_at = ?3) AND provider_id IS NULL ORDER BY +seq",
            params![span.since, span.until, FOREVER],
        ),
        Selection::Waiting => {
            abridged("status = 'awaiting_approval' ORDER BY seq LIMIT ?1", params![MAX_WAITING])
        }
        Selection::Listed(ids) => listed(ids),
    }
}

/// The intents with one of two hashes or a target, those that a key has named, and the key's latest.
/// An intent can come up several times, since SQLite would build a table for each `IN` or `UNION`.
fn related_to(related: &Related, policy: &Policy, now: Timestamp) -> Query<Vec<Intent>> {
    let sql = "SELECT seq, record FROM intents WHERE hash = ?1 AND relevant_at >= ?3
        UNION ALL SELECT seq, record FROM intents WHERE hash = ?2 AND ?2 <> ?1 AND relevant_at >= ?3
        UNION ALL SELECT seq, record FROM intents WHERE target = ?4 AND relevant_at >= ?5
        UNION ALL SELECT seq, record FROM intent_keys JOIN intents ON id = intent
            WHERE intent_keys.agent = ?6 AND name = ?7 AND relevant_at > 0
        UNION ALL SELECT seq, record FROM intent_keys JOIN intents ON id = intent
            WHERE intent_keys.agent = ?6 AND name = ?8
        UNION ALL SELECT seq, record FROM intents WHERE seq = (
            SELECT MAX(seq) FROM intent_keys JOIN intents ON id = intent
            WHERE intent_keys.agent = ?6 AND name = ?7)";
    let Related { hashes: [hash, first_hash], target, reaches_back_for_good, agent, key } = related;
    let window = policy.approval.retry_window.max(policy.approval.lookalike_window);
    let since = window.before(now).as_millisecond().max(1);
    let on_target_since = if *reaches_back_for_good { 1 } else { since };
    let erased = key.as_deref().map(erased_key);
    let values = params![
        hash,
        first_hash,
        since,
        target.as_deref(),
        on_target_since,
        agent,
        key.as_deref(),
        erased.as_deref()
    ];
    Query::new(sql, values, |mut rows| {
        rows.sort_by_key(|row| row.maybe_int(0));
        rows.dedup_by_key(|row| row.maybe_int(0));
        rows.iter().map(|row| row.json(1)).collect()
    })
}

pub fn overdue(now: Timestamp) -> Query<Vec<Intent>> {
    // `NOT IN` makes the database use the index on time, and not read every held call.
    let late = matching(
        "due_at <= ?1 AND status NOT IN ('unknown', 'pending', 'failed', 'confirmed') LIMIT 32",
        params![now],
    );
    let orphaned = matching(
        "status = 'submitted' AND due_at > ?1
         AND owner NOT IN (SELECT id FROM processes WHERE lease_until > ?1) LIMIT 32",
        params![now],
    );
    late.and(orphaned).map(|(late, orphaned)| [late, orphaned].concat())
}

pub fn holds(agent: &str, environment: Environment, now: Timestamp) -> Query<Holds> {
    let sql = "SELECT
        (SELECT COUNT(*) FROM intents WHERE status = 'awaiting_approval' AND agent = ?1 AND environment = ?2),
        (SELECT COUNT(*) FROM intents WHERE status = 'cancelled' AND agent = ?1 AND environment = ?2 AND changed_at >= ?3)";
    let values = params![agent, environment.as_str(), Period::hours(1).before(now)];
    Query::first(sql, values, |row| Ok(Holds { held: row.int(0)?, cancelled: row.int(1)? }))
        .map(Option::unwrap_or_default)
}

pub fn breakers(policy: &Policy, now: Timestamp) -> Query<Vec<Breaker>> {
    let sql = "SELECT name, MIN(changed_at), MAX(changed_at), MAX(id), MIN(status), COUNT(*) - COUNT(bound_to)
        FROM agent_names CROSS JOIN intents
        WHERE agent = name AND trips_breaker = 1 AND changed_at >= ?1 GROUP BY name";
    Query::each(sql, params![tripped_since(policy, now)], |row: &Row| {
        Ok(Breaker {
            agent: row.string(0)?,
            first_at: row.time(1)?,
            latest_at: row.time(2)?,
            latest: row.parse(3)?,
            status: row.parse(4)?,
            is_for_customers: row.int(5)? == 0,
        })
    })
}

fn tripped_since(policy: &Policy, now: Timestamp) -> Timestamp {
    policy.limits.breaker.map_or(Timestamp::MAX, |length| length.before(now))
}

pub fn clear_breaker(tx: &mut Tx, agent: &str, since: Timestamp) -> Result<()> {
    let sql = "UPDATE intents SET trips_breaker = 0
        WHERE agent = ?1 AND trips_breaker = 1 AND changed_at >= ?2";
    tx.execute(sql, params![agent, since])
}

const INSERT: &str = "INSERT INTO intents (id, status, amount, currency, changed_at, relevant_at,
    trips_breaker, due_at, owner, provider_id, has_card, waited, pool, counted, counted_at, record,
    abridged, seq, agent, upstream, environment, account, tool, hash, created_at, target, customer,
    bound_to) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18,
    ?19, ?20, ?21, ?22, ?23, ?24, ?25, ?26, ?27, ?28)";
const UPDATE: &str = "UPDATE intents SET status = ?2, amount = ?3, currency = ?4, changed_at = ?5,
    relevant_at = ?6, trips_breaker = ?7, due_at = ?8, owner = ?9, provider_id = ?10, has_card = ?11,
    waited = ?12, pool = ?13, counted = ?14, counted_at = ?15, record = ?16, abridged = ?17
    WHERE id = ?1";

/// Writes an intent and its terms, and moves the budgets' totals by what it changes. A new one takes
/// the number of its first entry, which must be the chain's latest.
pub fn save(tx: &mut Tx, intent: &Intent, before: Option<&Intent>) -> Result<()> {
    if intent.is_abridged {
        return Err(LedgerError::Damaged(format!("{} is stored only in part", intent.id)));
    }
    let request = &intent.request;
    let record = serde_json::to_string(intent)?;
    let abridged =
        (record.len() > LONG_RECORD_BYTES).then(|| abridged_record(intent)).transpose()?;
    let sum = Sum::of(intent)?;
    let changing = params![
        &intent.id,
        intent.status().as_str(),
        request.amount.map(|amount| amount.minor()),
        request.amount.map(|amount| amount.currency().code()),
        intent.changed_at,
        intent.relevant_at(),
        i64::from(tx.policy.limits.is_tripped_by(intent)),
        intent.due_at(),
        intent.claim.as_ref().map(|claim| &claim.owner),
        intent.provider_id.as_deref(),
        i64::from(intent.card.is_some()),
        intent.waited_millis(),
        &sum.pool,
        sum.minor,
        sum.at,
        &record,
        abridged.as_deref(),
    ];
    match before {
        Some(before) => {
            tx.execute(UPDATE, changing)?;
            update_subjects(tx, intent, &before.request)?;
        }
        None => insert(tx, intent, changing)?,
    }
    terms::insert_gained(tx, intent, before)?;
    windows::recount(tx, before.map(Sum::of).transpose()?, Some(sum))
}

fn insert(tx: &mut Tx, intent: &Intent, changing: &[Param]) -> Result<()> {
    let request = &intent.request;
    let target = request.comparable_target();
    let fixed = params![
        tx.head().seq,
        &request.agent,
        &request.call.upstream,
        request.account.environment.as_str(),
        &request.account.id,
        &request.call.tool,
        &request.hash,
        intent.created_at,
        target.as_deref(),
        request.customer(),
        request.bound_to.as_deref(),
    ];
    tx.execute(INSERT, &[changing, fixed].concat())
}

/// This is apart, because SQLite rewrites the index of every column that an update names.
fn update_subjects(tx: &mut Tx, intent: &Intent, old: &Request) -> Result<()> {
    let new = &intent.request;
    let target = new.comparable_target();
    if (&target, new.customer(), &new.account)
        == (&old.comparable_target(), old.customer(), &old.account)
    {
        return Ok(());
    }
    let sql = "UPDATE intents SET target = ?2, customer = ?3, account = ?4 WHERE id = ?1";
    tx.execute(sql, params![&intent.id, target.as_deref(), new.customer(), &new.account.id])
}

/// Stores what is left of a pruned intent. The columns by which repeats and budgets find it stay.
pub fn save_pruned(tx: &mut Tx, intent: &Intent) -> Result<()> {
    let sql = "UPDATE intents SET record = ?2, customer = ?3, abridged = NULL, bound_to = NULL
        WHERE id = ?1";
    let record = serde_json::to_string(intent)?;
    tx.execute(sql, params![&intent.id, &record, intent.request.customer()])
}

fn abridged_record(intent: &Intent) -> Result<String> {
    let mut abridged = intent.clone();
    abridged.abridge();
    Ok(serde_json::to_string(&abridged)?)
}
