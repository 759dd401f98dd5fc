//! Stores intents, and moves them from one status to the next.

use jiff::Timestamp;

use super::{
    Ledger, LedgerError, Result,
    store::{Mode, Param, params},
    tx::Tx,
};
use crate::{
    audit::Draft,
    call::{Access, Realm, Request},
    intent::{Intent, IntentId, Status, Step},
    notice::Notice,
};

/// Which intents to list. Each field that is set narrows the list.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub agent: Option<String>,
    pub statuses: Vec<Status>,
    pub newest_first: bool,
    pub limit: u32,
}

impl Ledger {
    pub async fn intent(&self, id: &IntentId) -> Result<Option<Intent>> {
        let id = id.clone();
        self.writer.run(Mode::Read, move |tx| tx.intent(&id)).await
    }

    /// One page of the writes that count from `since` on, in the order of their ids.
    pub async fn counted_since(
        &self,
        realm: &Realm,
        since: Timestamp,
        after: Option<IntentId>,
    ) -> Result<Vec<Intent>> {
        let realm = realm.clone();
        self.writer.run(Mode::Read, move |tx| {
            let after = after.as_ref().map_or("", IntentId::as_str);
            tx.intents_where(
                "id > ?1 AND counted_at >= ?2 AND environment = ?3 AND account = ?4 ORDER BY id LIMIT 256",
                params![after, since, realm.environment.as_str(), &realm.account],
            )
        })
        .await
    }

    pub async fn intents(&self, filter: Filter) -> Result<Vec<Intent>> {
        self.writer
            .run(Mode::Read, move |tx| {
                let mut clause = "1 = 1".to_owned();
                let mut values = vec![Param::from(i64::from(filter.limit))];
                if let Some(agent) = &filter.agent {
                    clause += " AND agent = ?2";
                    values.push(agent.into());
                }
                if !filter.statuses.is_empty() {
                    let words: Vec<_> =
                        filter.statuses.iter().map(|status| format!("'{status}'")).collect();
                    clause += &format!(" AND status IN ({})", words.join(", "));
                }
                let order = if filter.newest_first { "DESC" } else { "ASC" };
                tx.intents_where(&format!("{clause} ORDER BY seq {order} LIMIT ?1"), &values)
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
        self.close_decisions(&intent.id)?;
        self.enter(intent, details)
    }

    /// Saves an intent in its new status, logs that, and tells the people who need to know.
    pub fn enter(&mut self, intent: &mut Intent, details: Draft) -> Result<()> {
        if intent.status == Status::AwaitingApproval {
            intent.round += 1;
            intent.remind_at = Some(self.policy.approval.remind_after.after(self.now));
        }
        self.record_about(intent, intent.status.as_str(), details)?;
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
                format!("The outcome of {what} is unknown. Unless the gateway can settle it, check it at the provider."),
            )?;
        }
        Ok(())
    }

    pub fn record_about(&mut self, intent: &Intent, event: &str, details: Draft) -> Result<()> {
        self.record(event, describe(&intent.request, details).with("intent", &intent.id))
    }

    pub fn save(&mut self, intent: &Intent) -> Result<()> {
        let Intent { request, claim, .. } = intent;
        let is_spent_by_charges = intent.card.as_ref().is_some_and(|card| !card.is_reserving());
        let (seq, record) = (self.head().seq, serde_json::to_string(intent)?);
        let target = comparable_target(request);
        self.execute(
            "INSERT INTO intents
             VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23,
                 ?24, ?25)
             ON CONFLICT (id) DO UPDATE SET status = ?3, target = ?10, amount = ?11, currency = ?12,
                 changed_at = ?14, declared_failed = ?15, counted_at = ?16, due_at = ?17, owner = ?18,
                 customer = ?19, attended = ?20, trips_breaker = ?21, operation = ?22, card = ?23, counted = ?24, record = ?25",
            params![
                &intent.id,
                seq,
                intent.status.as_str(),
                &request.agent,
                &request.call.upstream,
                request.realm.environment.as_str(),
                &request.realm.account,
                &request.call.tool,
                &request.hash,
                target.as_deref(),
                request.amount.map(|amount| amount.minor()),
                request.amount.map(|amount| amount.currency().code()),
                intent.created_at,
                intent.changed_at,
                i64::from(intent.is_declared_failed()),
counted_at(intent),
due_at(intent),
                claim.as_ref().map(|claim| claim.owner.as_str()),
request.customer(),
i64::from(!intent.approvals.is_empty()),
i64::from(intent.trips_breaker()),
request.operation.as_deref(),
intent.card.as_ref().and(intent.provider_id.as_deref()),
request.amount.map(|amount| amount.minor()).filter(|_| !is_spent_by_charges),
&record,
            ],
        )
        .map(drop)
    }
}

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
        .with("environment", request.realm.environment)
        .with("tool", &request.call.tool)
        .with("operation", &request.operation)
        .with("call", &request.hash)
        .with("target", &request.target)
        .with("amount", request.amount)
}
