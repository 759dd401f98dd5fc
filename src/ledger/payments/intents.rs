//! Stores intents, and moves them from one status to the next.

use jiff::Timestamp;

use super::budgets::{BudgetScope, Sum};
use crate::domain::{
    account::Account,
    audit::{Draft, Event},
    call::{Access, Request},
    intent::{Intent, Status, Step},
    intent_id::IntentId,
    notice::Notice,
};
use crate::ledger::{
    LedgerError, Queries, Result,
    db::{Param, Tx, params},
};

impl Queries {
    pub async fn intent(&self, id: &IntentId) -> Result<Option<Intent>> {
        let id = id.clone();
        self.read(move |tx| tx.intent(&id)).await
    }

    /// One page of the writes that count from `since` on, in the order of their ids.
    pub async fn counted_since(
        &self,
        account: &Account,
        since: Timestamp,
        after: Option<IntentId>,
    ) -> Result<Vec<Intent>> {
        let account = account.clone();
        self.read(move |tx| {
            let after = after.as_ref().map_or("", IntentId::as_str);
            tx.intents_where(
                "id > ?1 AND counted_at >= ?2 AND environment = ?3 AND account = ?4
                 ORDER BY id LIMIT 256",
                params![after, since, account.environment.as_str(), &account.id],
            )
        })
        .await
    }
}

impl Tx<'_> {
    pub fn intent(&mut self, id: &IntentId) -> Result<Option<Intent>> {
        Ok(self.intents_where("id = ?1", params![id])?.pop())
    }

    /// Loads an intent in order to act on it. One whose time is up expires first.
    pub fn current_intent(&mut self, id: &IntentId) -> Result<Option<Intent>> {
        let Some(mut intent) = self.intent(id)? else { return Ok(None) };
        if intent.is_overdue(self.now) {
            self.advance(&mut intent, Step::Expire, Draft::default())?;
        }
        Ok(Some(intent))
    }

    pub fn intents_where(&mut self, clause: &str, params: &[Param]) -> Result<Vec<Intent>> {
        let rows = self.query(&format!("SELECT record FROM intents WHERE {clause}"), params)?;
        rows.iter().map(|row| row.json(0)).collect()
    }

    /// The one way in which an intent's status changes.
    pub fn advance(&mut self, intent: &mut Intent, step: Step, details: Draft) -> Result<()> {
        let had_questions = intent.status != Status::Submitted;
        intent.status = intent.after(step).ok_or_else(|| {
            LedgerError::Damaged(format!(
                "{} is {}, which rules out {step:?}",
                intent.id, intent.status
            ))
        })?;
        if let Step::Settle(_) = step {
            intent.ended_by = None;
        }
        intent.changed_at = self.now;
        intent.recovery.evidence = None;
        intent.plan_next_look(self.now);
        self.open_card(intent);
        if had_questions {
            self.close_decisions(&intent.id)?;
        }
        self.enter(intent, details)
    }

    /// Saves an intent in its new status, logs that, and tells the people who need to know.
    pub fn enter(&mut self, intent: &mut Intent, details: Draft) -> Result<()> {
        if intent.status == Status::AwaitingApproval {
            intent.round += 1;
            intent.remind_at = Some(self.policy.approval.remind_after.after(self.now));
        }
        self.record_about(intent, Event::Became(intent.status), details)?;
        self.save(intent)?;
        match intent.status {
            Status::AwaitingApproval => self.announce(Some(&intent.id), &Notice::Approval)?,
            Status::Submitted => {}
            _ if intent.round > 0 => self.announce(Some(&intent.id), &Notice::Update)?,
            _ => {}
        }
        if intent.status == Status::Unknown {
            let what = intent.request.headline();
            self.alert(
                intent,
                format!(
                    "The outcome of {what} is unknown. \
                Unless the gateway can settle it, check it at the provider."
                ),
            )?;
        }
        Ok(())
    }

    /// `earlier` links an intent's entries, so that a bundle cannot leave one out unseen.
    pub fn record_about(&mut self, intent: &Intent, event: Event, details: Draft) -> Result<()> {
        let earlier =
            self.query_int("SELECT MAX(seq) FROM entries WHERE intent = ?1", params![&intent.id])?;
        let details = describe(&intent.request, details).with("intent", &intent.id);
        self.record(event, details.with("earlier", earlier))
    }

    /// Writes an intent, and moves the budgets' totals by what it changes.
    pub fn save(&mut self, intent: &Intent) -> Result<()> {
        let Intent { request, claim, card, .. } = intent;
        let (target, record) = (comparable_target(request), serde_json::to_string(intent)?);
        let minor = request.amount.map(|amount| amount.minor());
        let is_spent_by_charges = card.as_ref().is_some_and(|card| !card.is_reserving());
        let sum = Sum {
            scope: BudgetScope::of(intent)?,
            calls: 1,
            minor: minor.filter(|_| !is_spent_by_charges).unwrap_or(0),
        };
        let moving = params![
            intent.status.as_str(),
            minor,
            request.amount.map(|amount| amount.currency().code()),
            intent.changed_at,
            i64::from(intent.is_declared_failed()),
            i64::from(intent.trips_breaker()),
            due_at(intent),
            claim.as_ref().map(|claim| &claim.owner),
            intent.provider_id.as_deref(),
            i64::from(card.is_some()),
            intent.waited_millis(),
            &sum.scope,
            sum.minor,
            counted_at(intent),
            &record,
        ];
        let holders = params![target.as_deref(), request.customer()];
        let sql =
            "SELECT pool, 1, counted, counted_at, seq, target, customer FROM intents WHERE id = ?1";
        if let Some(old) = self.query_one(sql, params![&intent.id])? {
            let seq = params![old.int(4)?];
            self.execute(UPDATE, &[moving.as_slice(), seq].concat())?;
            // Apart, because SQLite rewrites the index of every column that an update names.
            if (old.maybe_text(5), old.maybe_text(6)) != (target.as_deref(), request.customer()) {
                let sql = "UPDATE intents SET target = ?1, customer = ?2 WHERE seq = ?3";
                self.execute(sql, &[holders.as_slice(), seq].concat())?;
            }
            self.recount((Sum::from_row(&old)?, old.maybe_int(3)), (sum, counted_at(intent)))
        } else {
            let Request { agent, call, account, hash, .. } = request;
            let (seq, environment) = (self.head().seq, account.environment.as_str());
            let fixed = params![
                seq,
                &intent.id,
                agent,
                &call.upstream,
                environment,
                &account.id,
                &call.tool,
                hash,
                intent.created_at
            ];
            self.execute(INSERT, &[fixed.as_slice(), holders, moving].concat())?;
            self.count(&sum, counted_at(intent))
        }
    }
}

const INSERT: &str =
    "INSERT INTO intents VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13,
    ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23, ?24, ?25, ?26)";
const UPDATE: &str = "UPDATE intents SET status = ?1, amount = ?2, currency = ?3, changed_at = ?4,
    declared_failed = ?5, trips_breaker = ?6, due_at = ?7, owner = ?8, provider_id = ?9, has_card = ?10,
    waited = ?11, pool = ?12, counted = ?13, counted_at = ?14, record = ?15 WHERE seq = ?16";

fn counted_at(intent: &Intent) -> Option<i64> {
    let is_reserving = intent.card.as_ref().is_some_and(|card| card.is_reserving());
    match (intent.status, &intent.claim) {
        _ if intent.request.access == Access::Read => None,
        (Status::Confirmed, Some(claim)) if !is_reserving => Some(claim.at.as_millisecond()),
        (status, _) => status.counts().then_some(i64::MAX),
    }
}

fn due_at(intent: &Intent) -> Option<Timestamp> {
    match intent.status {
        Status::AwaitingApproval => intent.remind_at.into_iter().chain([intent.expires_at]).min(),
        Status::Approved => Some(intent.expires_at),
        Status::Submitted => intent.claim.as_ref().map(|claim| claim.deadline),
        Status::Unknown | Status::Pending => intent.recovery.next_look,
        _ => {
            intent.card.as_ref().filter(|card| card.is_reserving()).and_then(|card| card.closes_at)
        }
    }
}

/// A provider may take an id in any letter case, so case must not make a second target.
pub fn comparable_target(request: &Request) -> Option<String> {
    request.target.as_ref().map(|target| target.to_uppercase())
}

/// Adds the fields by which every entry about a call can be found and understood.
pub fn describe(request: &Request, details: Draft) -> Draft {
    details
        .with("agent", &request.agent)
        .with("upstream", &request.call.upstream)
        .with("environment", request.account.environment)
        .with("tool", &request.call.tool)
        .with("operation", &request.operation)
        .with("call", &request.hash)
        .with("target", &request.target)
        .with("amount", request.amount)
}
