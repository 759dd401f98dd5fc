//! Gathers what the ledger knows that bears on a call.

use std::collections::BTreeMap;

use crate::domain::{
    Access, History, Intent, IntentId, Merchants, Period, Preview, Request, Status,
    call::finding::Kind,
};
use crate::ledger::{
    Result,
    store::{Tx, params},
};

/// The intents with one of two hashes or a target, those that a key has named, and the key's latest.
/// An intent can come up several times, since SQLite would build a table for each `IN` or `UNION`.
const EARLIER: &str = "SELECT seq, record FROM intents WHERE hash = ?1 AND relevant_at >= ?3
    UNION ALL SELECT seq, record FROM intents WHERE hash = ?2 AND ?2 <> ?1 AND relevant_at >= ?3
    UNION ALL SELECT seq, record FROM intents WHERE target = ?4 AND relevant_at >= ?5
    UNION ALL SELECT seq, record FROM intent_keys JOIN intents ON id = intent
        WHERE intent_keys.agent = ?6 AND name = ?7 AND relevant_at > 0
    UNION ALL SELECT seq, record FROM intents WHERE seq = (
        SELECT MAX(seq) FROM intent_keys JOIN intents ON id = intent
        WHERE intent_keys.agent = ?6 AND name = ?7)";

impl Tx<'_> {
    /// Loads the earlier intents and budget totals that the policy needs to decide on `request`.
    /// At the re-check, `approved` is the request's own intent.
    pub fn history(&mut self, request: &Request, approved: Option<&IntentId>) -> Result<History> {
        let ((earlier, merchants), pin) =
            (self.earlier(request, approved)?, self.pin_finding(request)?);
        let mut history = History {
            earlier,
            merchants,
            pin,
            known: self.known_terms(request)?,
            is_attended: approved.is_some(),
            ..History::default()
        };
        for budget in self.policy.budgets_for(request) {
            history.spending.push(self.spending(budget, budget.subject(request).as_deref())?);
        }
        if request.access == Access::Write || approved.is_some() {
            history.halt = self.halt_on(&request.agent)?;
        }
        if approved.is_none() {
            self.add_conduct(&mut history, request)?;
        }
        Ok(history)
    }

    /// The same merchant's intents, apart from `own`, that the request could repeat or resemble.
    pub fn earlier(
        &mut self,
        request: &Request,
        own: Option<&IntentId>,
    ) -> Result<(Vec<Intent>, Merchants)> {
        let Request { account, agent, idempotency_key, facts, .. } = request;
        let mut merchants = self.merchants(account)?;
        if let Some(merchant) = facts.as_ref().and_then(|facts| facts.merchant.clone())
            && !merchants.0.contains(&(account.clone(), merchant.clone()))
        {
            self.note_account(account, &merchant)?;
            merchants.0.push((account.clone(), merchant));
        }
        let window = self.policy.approval.retry_window.max(self.policy.approval.lookalike_window);
        let since = window.before(self.now).as_millisecond().max(1);
        // What is left of a capture depends on all of its refunds, however old.
        let on_target_since = if facts.is_some() || request.gives_money_back() { 1 } else { since };
        let ([hash, first_hash], target) = (request.hashes(), request.comparable_target());
        let (target, key) = (target.as_deref(), idempotency_key.as_deref());
        let values = params![&hash, &first_hash, since, target, on_target_since, agent, key];
        let mut rows = self.about(&[Some(&hash), Some(&first_hash), target, key], |tx| {
            tx.query(EARLIER, values)
        })?;
        for related in request.related_targets() {
            let sql = "SELECT seq, record FROM intents WHERE target = ?1 AND relevant_at > 0";
            rows.extend(self.about(&[Some(&related)], |tx| tx.query(sql, params![&related]))?);
        }
        let in_order: BTreeMap<_, _> =
            rows.iter().map(|row| Ok((row.int(0)?, row))).collect::<Result<_>>()?;
        let mut earlier: Vec<Intent> =
            in_order.values().map(|row| row.json(1)).collect::<Result<_>>()?;
        earlier.retain(|it| {
            Some(&it.id) != own && merchants.may_be_same(&it.request.account, account)
        });
        Ok((earlier, merchants))
    }

    /// A call that is refused for the rate does not count, or a loop could never recover.
    pub fn count_unless_limited(&mut self, agent: &str, preview: &Preview) -> Result<()> {
        match preview {
            Preview::Decision(it)
                if it.findings.iter().any(|it| it.kind() == Kind::OverTheRate) =>
            {
                Ok(())
            }
            _ => self.count_call(agent),
        }
    }

    pub fn calls_this_minute(&mut self, agent: &str) -> Result<i64> {
        if self.policy.limits.calls_per_minute.is_none() {
            return Ok(0);
        }
        if let Some(calls) = self.known.calls_this_minute.get(agent) {
            return Ok(*calls);
        }
        let sql = "SELECT CAST(COALESCE(SUM(calls), 0) AS BIGINT) FROM call_counts
            WHERE agent = ?1 AND second BETWEEN ?2 AND ?3";
        // Counts from further ahead were made before the clock was put back.
        let second = self.now.as_second();
        let calls = self
            .about(&[Some(agent)], |tx| {
                tx.query_int(sql, params![agent, second - 60, second + 60])
            })?
            .unwrap_or(0);
        self.known.calls_this_minute.insert(agent.to_owned(), calls);
        Ok(calls)
    }

    pub fn count_call(&mut self, agent: &str) -> Result<()> {
        if self.policy.limits.calls_per_minute.is_none() {
            return Ok(());
        }
        let second = self.now.as_second();
        self.known.calls_this_minute.get_mut(agent).into_iter().for_each(|calls| *calls += 1);
        let sql = "INSERT INTO call_counts VALUES (?1, ?2, 1)
            ON CONFLICT (agent, second) DO UPDATE SET calls = call_counts.calls + 1";
        self.about(&[Some(agent)], |tx| tx.execute(sql, params![agent, second]))
    }

    pub fn forget_old_calls(&mut self) -> Result<()> {
        let second = self.now.as_second();
        self.execute(
            "DELETE FROM call_counts WHERE second NOT BETWEEN ?1 AND ?2",
            params![second - 60, second + 60],
        )
    }

    /// How the agent has behaved lately.
    fn add_conduct(&mut self, history: &mut History, request: &Request) -> Result<()> {
        let (limits, agent) = (&self.policy.limits, &request.agent);
        history.calls_this_minute = self.calls_this_minute(agent)?;
        if limits.held_per_agent.is_some() {
            let sql = "SELECT COUNT(*) FROM intents
                WHERE status = 'awaiting_approval' AND agent = ?1 AND environment = ?2";
            let environment = request.account.environment.as_str();
            history.held = self
                .about(&[Some(Status::AwaitingApproval.as_str())], |tx| {
                    tx.query_int(sql, params![agent, environment])
                })?
                .unwrap_or(0);
            let sql = "SELECT COUNT(*) FROM intents
                WHERE status = 'cancelled' AND agent = ?1 AND environment = ?2 AND changed_at >= ?3";
            let since = Period::hours(1).before(self.now);
            history.cancelled = self
                .about(&[Some(Status::Cancelled.as_str())], |tx| {
                    tx.query_int(sql, params![agent, environment, since])
                })?
                .unwrap_or(0);
        }
        if request.access == Access::Write {
            history.restored_at = self.last_restore()?;
            history.tripped_by = self.tripped_by(request)?;
        }
        Ok(())
    }

    /// The agent's latest intent that has tripped the breaker, if that is still open. What one
    /// customer's conversation has done holds only that customer's calls.
    pub fn tripped_by(&mut self, request: &Request) -> Result<Option<Intent>> {
        let Some(breaker) = self.policy.limits.breaker else { return Ok(None) };
        let clause = "agent = ?1 AND trips_breaker = 1 AND changed_at >= ?2 AND environment = ?3
            AND (bound_to IS NULL OR bound_to = ?4) ORDER BY changed_at DESC LIMIT 1";
        let Request { agent, account, bound_to, .. } = request;
        let since = breaker.before(self.now);
        let values = params![agent, since, account.environment.as_str(), bound_to.as_deref()];
        let tripping = [Status::Refused, Status::Denied];
        Ok(self
            .about(&tripping.map(|it| Some(it.as_str())), |tx| tx.intents_where(clause, values))?
            .pop())
    }
}
