//! Stores intents and their keys, and loads them again.

use jiff::Timestamp;

use super::budgets::Sum;
use crate::domain::{
    Account, BudgetScope, Draft, Event, Intent, IntentId, Request, Status, Step,
    call::finding::Kind, payment::retention::LONG_RECORD_BYTES,
};
use crate::ledger::{
    Queries, Result,
    store::{Param, Row, Tx, params},
};

impl Queries {
    /// This is `None` unless the intent is this agent's.
    pub async fn status(&self, id: &IntentId, agent: &str) -> Result<Option<Status>> {
        let (id, agent) = (id.clone(), agent.to_owned());
        let sql = "SELECT status FROM intents WHERE id = ?1 AND agent = ?2";
        self.fetch(move |tx| {
            tx.query_one(sql, params![&id, &agent])?.map(|row| row.parse(0)).transpose()
        })
        .await
    }

    pub async fn intent(&self, id: &IntentId) -> Result<Option<Intent>> {
        let id = id.clone();
        self.fetch(move |tx| tx.intent(&id)).await
    }

    /// A page of the writes that count from `since` on, under an upstream's present credentials or
    /// its former ones. It comes with the place at which the next page starts, until the last.
    pub async fn counted_since(
        &self,
        upstream: &str,
        account: &Account,
        since: Timestamp,
        after: Option<IntentId>,
    ) -> Result<(Vec<Intent>, Option<IntentId>)> {
        let (upstream, account) = (upstream.to_owned(), account.clone());
        self.read_apart(move |tx| {
            let after = after.as_ref().map_or("", IntentId::as_str);
            let clause = "id > ?1 AND counted_at >= ?2 ORDER BY id LIMIT 256";
            let mut page = tx.intents_where(clause, params![after, since])?;
            let (next, merchants) = (page.last().map(|it| it.id.clone()), tx.merchants(&account)?);
            page.retain(|Intent { request: it, .. }| {
                it.account == account
                    || (it.call.upstream == upstream
                        && merchants.may_be_same(&it.account, &account))
            });
            Ok((page, next))
        })
        .await
    }
}

impl Tx<'_> {
    pub fn intent(&mut self, id: &IntentId) -> Result<Option<Intent>> {
        Ok(self.about(&[Some(id.as_str())], |tx| tx.intents_where("id = ?1", params![id]))?.pop())
    }

    /// Makes the queries that any change of this intent's status makes.
    pub fn load_for_change(&mut self, id: &IntentId) -> Result<()> {
        self.intent(id)?;
        self.last_entry_of(id)?;
        self.stored_row(id)?;
        self.held_on_target_of(id).map(drop)
    }

    fn last_entry_of(&mut self, id: &IntentId) -> Result<Option<i64>> {
        if self.known.unsaved.as_ref() == Some(id) {
            return Ok(None);
        }
        self.about(&[Some(id.as_str())], |tx| {
            tx.query_int("SELECT MAX(seq) FROM entries WHERE intent = ?1", params![id])
        })
    }

    fn stored_row(&mut self, id: &IntentId) -> Result<Option<Row>> {
        if self.known.unsaved.take_if(|it| it == id).is_some() {
            return Ok(None);
        }
        let sql = "SELECT pool, 1, counted, counted_at, seq, target, customer, account, COALESCE(abridged, record), status, hash FROM intents WHERE id = ?1";
        self.about(&[Some(id.as_str())], |tx| tx.query_one(sql, params![id]))
    }

    /// Loads an intent in order to act on it. One whose time is up expires first.
    pub fn current_intent(&mut self, id: &IntentId) -> Result<Option<Intent>> {
        let Some(mut intent) = self.intent(id)? else { return Ok(None) };
        if intent.is_overdue(self.now) {
            self.apply(&mut intent, Step::Expire, Draft::default())?;
        }
        Ok(Some(intent))
    }

    pub fn intents_where(&mut self, clause: &str, params: &[Param]) -> Result<Vec<Intent>> {
        let rows = self.query(&format!("SELECT record FROM intents WHERE {clause}"), params)?;
        rows.iter().map(|row| row.json(0)).collect()
    }

    /// For lists, which show no long arguments and no result.
    pub fn abridged_where(&mut self, clause: &str, params: &[Param]) -> Result<Vec<Intent>> {
        let mut intents = Vec::new();
        self.scan(
            &format!("SELECT COALESCE(abridged, record) FROM intents WHERE {clause}"),
            params,
            |row| {
                let mut intent: Intent = row.json(0)?;
                intent.abridge();
                intents.push(intent);
                Ok(())
            },
        )?;
        Ok(intents)
    }

    /// A key remembers every intent that it has named. A malformed call takes no key, so that the
    /// agent can mend it and keep the key.
    pub fn remember_key(&mut self, intent: &Intent) -> Result<()> {
        let Request { agent, idempotency_key, moves_money, amount, .. } = &intent.request;
        let is_malformed = intent.findings.iter().any(|it| it.kind() == Kind::Arguments)
            || (*moves_money && amount.is_none() && intent.status() == Status::Refused);
        let Some(key) = idempotency_key.as_ref().filter(|_| !is_malformed) else { return Ok(()) };
        let sql = "INSERT INTO intent_keys VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
        self.about(&[Some(key)], |tx| tx.execute(sql, params![agent, key, &intent.id]))
    }

    pub fn record_about(&mut self, intent: &Intent, event: Event, details: Draft) -> Result<()> {
        self.record_of(&intent.id, event, details.about(&intent.request))
    }

    /// `earlier` links an intent's entries, so that a bundle cannot leave one out unseen.
    pub fn record_of(&mut self, id: &IntentId, event: Event, details: Draft) -> Result<()> {
        let earlier = self.last_entry_of(id)?;
        self.record(event, details.with("intent", id).with("earlier", earlier))
    }

    /// Writes an intent, and moves the budgets' totals by what it changes.
    pub fn save(&mut self, intent: &Intent) -> Result<()> {
        self.read_prefetched_windows()?;
        let (request, old) = (&intent.request, self.stored_row(&intent.id)?);
        let (target, was) =
            (request.comparable_target(), |column| old.as_ref()?.maybe_text(column));
        // A call's reads pick intents by these, as they were and as they become.
        let subjects = [
            Some(intent.id.as_str()),
            request.idempotency_key.as_deref(),
            target.as_deref(),
            request.customer(),
            Some(intent.status().as_str()),
            Some(&request.hash),
            intent.provider_id.as_deref(),
            was(5),
            was(6),
            was(9),
            was(10),
        ];
        self.about(&subjects, |tx| tx.store_row(intent, old.as_ref()))
    }

    fn store_row(&mut self, intent: &Intent, old: Option<&Row>) -> Result<()> {
        let Intent { request, claim, card, .. } = intent;
        let (target, record) = (request.comparable_target(), serde_json::to_string(intent)?);
        let mut abridged = (record.len() > LONG_RECORD_BYTES).then(|| intent.clone());
        abridged.iter_mut().for_each(Intent::abridge);
        let abridged = abridged.as_ref().map(serde_json::to_string).transpose()?;
        let minor = request.amount.map(|amount| amount.minor());
        let is_spent_by_charges = card.as_ref().is_some_and(|card| !card.is_reserving());
        let sum = Sum {
            scope: BudgetScope::text_of(intent)?,
            calls: 1,
            minor: minor.filter(|_| !is_spent_by_charges).unwrap_or(0),
        };
        let moving = params![
            intent.status().as_str(),
            minor,
            request.amount.map(|amount| amount.currency().code()),
            intent.changed_at,
            intent.relevant_at(),
            i64::from(self.policy.limits.is_tripped_by(intent)),
            due_at(intent),
            claim.as_ref().map(|claim| &claim.owner),
            intent.provider_id.as_deref(),
            i64::from(card.is_some()),
            intent.waited_millis(),
            &sum.scope,
            sum.minor,
            intent.counted_at(),
            &record,
            abridged.as_deref(),
        ];
        let subjects = params![target.as_deref(), request.customer(), &request.account.id];
        if let Some(old) = old {
            self.index(old.int(4)?, intent, Some(&old.json(8)?))?;
            let seq = params![old.int(4)?];
            self.execute(UPDATE, &[moving.as_slice(), seq].concat())?;
            // This is apart, because SQLite rewrites the index of every column that an update names.
            let stored = (old.maybe_text(5), old.maybe_text(6), old.text(7)?);
            if stored != (target.as_deref(), request.customer(), &request.account.id) {
                let sql =
                    "UPDATE intents SET target = ?1, customer = ?2, account = ?3 WHERE seq = ?4";
                self.execute(sql, &[subjects.as_slice(), seq].concat())?;
            }
            self.recount((Sum::from_row(old)?, old.maybe_int(3)), (sum, intent.counted_at()))
        } else {
            let Request { agent, call, account, hash, .. } = request;
            let who = params![self.head().seq, &intent.id, agent, &call.upstream];
            let what = params![account.environment.as_str(), &account.id, &call.tool, hash];
            let columns = [
                who.as_slice(),
                what,
                params![intent.created_at],
                &subjects[..2],
                moving,
                params![request.bound_to.as_deref()],
            ];
            self.execute(INSERT, &columns.concat())?;
            self.index(self.head().seq, intent, None)?;
            self.count(&sum, intent.counted_at())
        }
    }
}

const INSERT: &str =
    "INSERT INTO intents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13,
    ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23, ?24, ?25, ?26, ?27, ?28)";
const UPDATE: &str = "UPDATE intents SET status = ?1, amount = ?2, currency = ?3, changed_at = ?4,
    relevant_at = ?5, trips_breaker = ?6, due_at = ?7, owner = ?8, provider_id = ?9, has_card = ?10,
    waited = ?11, pool = ?12, counted = ?13, counted_at = ?14, record = ?15, abridged = ?16 WHERE seq = ?17";

/// When the background work must next look at an intent.
fn due_at(intent: &Intent) -> Option<Timestamp> {
    match intent.status() {
        Status::AwaitingApproval => intent.remind_at.into_iter().chain([intent.expires_at]).min(),
        Status::Approved => Some(intent.expires_at),
        Status::Submitted => intent.claim.as_ref().map(|claim| claim.deadline),
        Status::Unknown | Status::Pending | Status::Failed => intent.recovery.next_look,
        _ => intent.card.as_ref().filter(|card| card.is_reserving())?.closes_at,
    }
}
