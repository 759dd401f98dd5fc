//! Gathers what the ledger knows that bears on a call.

use super::{
    budgets::{BudgetScope, holder},
    intents::comparable_target,
};
use crate::domain::{
    call::{Access, Request},
    intent::Intent,
    intent_id::IntentId,
    parse::Period,
    policy::{Earlier, History},
};
use crate::ledger::{
    Result,
    db::{Param, Row, Tx, params},
};

/// Those that have paid come first, the latest first, so that a new one is never left out.
const SHOWN_FIRST: &str =
    "ORDER BY CASE WHEN status IN ('awaiting_approval', 'approved') THEN 1 ELSE 0 END,
    changed_at DESC, seq DESC LIMIT 5";

impl Tx<'_> {
    /// Completes the request's facts too. `approved` is its intent, when this is the re-check.
    pub fn history(
        &mut self,
        request: &mut Request,
        approved: Option<&IntentId>,
    ) -> Result<History> {
        let mut history = History { is_attended: approved.is_some(), ..History::default() };
        if request.facts.is_some() {
            let ours = self.counted_on_target(request, approved)?;
            request.complete_facts(&ours);
        }
        let request = &*request;
        history.pin = self.pin_finding(request)?;
        if approved.is_none() {
            self.add_conduct(&mut history, request)?;
        }
        if request.access == Access::Write {
            let scope = BudgetScope::new(request, false);
            for budget in self.policy.budgets_for(request) {
                history.usage.push(self.usage(
                    budget,
                    &scope,
                    holder(budget, request).as_deref(),
                )?);
            }
            history.halt = self.halt_on(&request.agent)?;
            self.add_relatives(&mut history, request, approved)?;
        }
        Ok(history)
    }

    /// The other intents that are like it, or are on its target.
    fn add_relatives(
        &mut self,
        history: &mut History,
        request: &Request,
        approved: Option<&IntentId>,
    ) -> Result<()> {
        let own = approved.map_or("", IntentId::as_str);
        let Some(target) = comparable_target(request) else {
            return self.twins(request, own).map(|twins| history.twins = twins);
        };
        // Most targets are new, which one look shows.
        if self
            .query_one("SELECT 1 FROM intents WHERE target = ?1 LIMIT 1", params![&target])?
            .is_none()
        {
            return Ok(());
        }
        history.twins = self.twins(request, own)?;
        let unknown = "target = ?4 AND status = 'unknown'";
        history.unknown_on_target = self.others(request, own, unknown, params![&target])?;
        if approved.is_none() {
            let since = self.policy.approval.lookalike_window.before(self.now);
            let denied = "target = ?4 AND status = 'denied' AND changed_at >= ?5";
            history.denied_on_target =
                self.others(request, own, denied, params![&target, since])?;
        }
        Ok(())
    }

    /// The same tool's other intents on the request's target that count against budgets.
    pub fn counted_on_target(
        &mut self,
        request: &Request,
        own: Option<&IntentId>,
    ) -> Result<Vec<Intent>> {
        let (target, own, account) =
            (comparable_target(request), own.map_or("", IntentId::as_str), &request.account);
        self.intents_where(
            "target = ?1 AND tool = ?2 AND environment = ?3 AND account = ?4
             AND id <> ?5 AND counted_at IS NOT NULL",
            params![
                target.as_deref(),
                &request.call.tool,
                account.environment.as_str(),
                &account.id,
                own
            ],
        )
    }

    pub fn calls_this_minute(&mut self, agent: &str) -> Result<i64> {
        if self.policy.limits.calls_per_minute.is_none() {
            return Ok(0);
        }
        let sql = "SELECT CAST(COALESCE(SUM(calls), 0) AS BIGINT) FROM call_counts
            WHERE agent = ?1 AND second >= ?2";
        Ok(self.query_int(sql, params![agent, self.now.as_second() - 60])?.unwrap_or(0))
    }

    pub fn count_call(&mut self, agent: &str) -> Result<()> {
        if self.policy.limits.calls_per_minute.is_none() {
            return Ok(());
        }
        let second = self.now.as_second();
        self.execute(
            "DELETE FROM call_counts WHERE agent = ?1 AND second < ?2",
            params![agent, second - 60],
        )?;
        let sql = "INSERT INTO call_counts VALUES (?1, ?2, 1)
            ON CONFLICT (agent, second) DO UPDATE SET calls = call_counts.calls + 1";
        self.execute(sql, params![agent, second]).map(drop)
    }

    /// How the agent has behaved lately.
    fn add_conduct(&mut self, history: &mut History, request: &Request) -> Result<()> {
        let (limits, agent) = (&self.policy.limits, &request.agent);
        history.calls_this_minute = self.calls_this_minute(agent)?;
        if limits.held_per_agent.is_some() {
            let sql = "SELECT COUNT(*) FROM intents
                WHERE status = 'awaiting_approval' AND agent = ?1 AND environment = ?2";
            let environment = request.account.environment.as_str();
            history.held = self.query_int(sql, params![agent, environment])?.unwrap_or(0);
            let sql = "SELECT COUNT(*) FROM intents
                WHERE status = 'cancelled' AND agent = ?1 AND environment = ?2 AND changed_at >= ?3";
            let since = Period::hours(1).before(self.now);
            history.cancelled =
                self.query_int(sql, params![agent, environment, since])?.unwrap_or(0);
        }
        if let (Access::Write, Some(breaker)) = (request.access, limits.breaker) {
            let row = self.query_one(
                "SELECT id, status, agent, created_at FROM intents
                 WHERE agent = ?1 AND trips_breaker = 1 AND changed_at >= ?2 AND environment = ?3
                 ORDER BY changed_at DESC LIMIT 1",
                params![agent, breaker.before(self.now), request.account.environment.as_str()],
            )?;
            history.tripped_by = row.as_ref().map(earlier).transpose()?;
        }
        Ok(())
    }

    fn twins(&mut self, request: &Request, own: &str) -> Result<Vec<Earlier>> {
        // A person's word that a call failed is not proof, so that exact call stays suspect for good.
        let live = "(status IN ('awaiting_approval', 'approved', 'submitted', 'pending', 'unknown')
            OR ((status = 'confirmed' OR declared_failed = 1) AND changed_at >= ?4)
            OR (declared_failed = 1 AND hash = ?5))";
        let since = self.policy.approval.lookalike_window.before(self.now);
        let Some(target) = comparable_target(request) else {
            return self.others(
                request,
                own,
                &format!("hash = ?5 AND {live}"),
                params![since, &request.hash],
            );
        };
        let alike = "target = ?6 AND tool = ?7
            AND (hash = ?5 OR (COALESCE(amount, -1) = ?8 AND COALESCE(currency, '') = ?9))";
        let (minor, currency) =
            request.amount.map_or((-1, ""), |it| (it.minor(), it.currency().code()));
        let values = params![since, &request.hash, &target, &request.call.tool, minor, currency];
        self.others(request, own, &format!("{alike} AND {live}"), values)
    }

    /// Other intents in the request's account. `clause` numbers its parameters from 4.
    fn others(
        &mut self,
        request: &Request,
        own: &str,
        clause: &str,
        more: &[Param],
    ) -> Result<Vec<Earlier>> {
        let sql = format!(
            "SELECT id, status, agent, created_at FROM intents
             WHERE environment = ?1 AND account = ?2 AND id <> ?3 AND {clause} {SHOWN_FIRST}"
        );
        let account = params![request.account.environment.as_str(), &request.account.id, own];
        let rows = self.query(&sql, &[account, more].concat())?;
        rows.iter().map(earlier).collect()
    }
}

fn earlier(row: &Row) -> Result<Earlier> {
    Ok(Earlier {
        id: row.parse(0)?,
        status: row.parse(1)?,
        agent: row.text(2)?.to_owned(),
        created_at: row.time(3)?,
    })
}
