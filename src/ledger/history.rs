//! Gathers what the ledger knows that bears on a call.

use super::{
    Result,
    intents::comparable_target,
    store::{Param, params},
    tx::Tx,
};
use crate::{
    call::{Access, Request},
    intent::IntentId,
    policy::{Budget, Earlier, History, Per, Usage},
};

/// Those that have paid come first, the latest first, so that a new one is never left out.
const SHOWN_FIRST: &str =
    "ORDER BY CASE WHEN status IN ('awaiting_approval', 'approved') THEN 1 ELSE 0 END,
    changed_at DESC, seq DESC LIMIT 5";

impl Tx<'_> {
    /// `own` is the request's intent, if it already has one.
    pub fn history(&mut self, request: &Request, own: Option<&IntentId>) -> Result<History> {
        if request.access == Access::Read {
            return Ok(History::default());
        }
        let own = own.map_or("", IntentId::as_str);
        let budgets = self.policy.budgets_for(request);
        Ok(History {
            usage: budgets.map(|budget| self.usage(budget, request)).collect::<Result<_>>()?,
            twins: self.twins(request, own)?,
            unknown_on_target: match comparable_target(request) {
                Some(target) => self.others(
                    request,
                    own,
                    "target = ?4 AND status = 'unknown'",
                    params![&target],
                )?,
                None => Vec::new(),
            },
        })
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
        let alike = "target = ?6 AND tool = ?7 AND COALESCE(amount, -1) = ?8 AND COALESCE(currency, '') = ?9";
        let (minor, currency) =
            request.amount.map_or((-1, ""), |it| (it.minor(), it.currency().code()));
        let values = params![since, &request.hash, &target, &request.call.tool, minor, currency];
        self.others(request, own, &format!("{alike} AND {live}"), values)
    }

    /// Other intents in the request's realm. `clause` numbers its parameters from 4.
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
        let realm = params![request.realm.environment.as_str(), &request.realm.account, own];
        let rows = self.query(&sql, &[realm, more].concat())?;
        rows.iter()
            .map(|row| {
                let agent = row.text(2)?.to_owned();
                Ok(Earlier {
                    id: row.parse(0)?,
                    status: row.parse(1)?,
                    agent,
                    created_at: row.time(3)?,
                })
            })
            .collect()
    }

    /// A budget may span upstreams, but not environments, nor two accounts on one upstream.
    fn usage(&mut self, budget: &Budget, request: &Request) -> Result<Usage> {
        let (column, holder) = match budget.per {
            Per::Gateway => ("''", Some(String::new())),
            Per::Agent => ("agent", Some(request.agent.clone())),
            Per::Target => ("target", comparable_target(request)),
        };
        let sql = format!(
            "SELECT upstream, tool, agent, COUNT(*),
                 CAST(SUM(CASE WHEN currency = ?1 THEN amount ELSE 0 END) AS BIGINT)
             FROM intents
             WHERE counted_at > ?2 AND environment = ?3 AND (upstream <> ?4 OR account = ?5) AND {column} = ?6
             GROUP BY upstream, tool, agent"
        );
        let values = params![
            request.amount.map(|amount| amount.currency().code()),
            budget.window.before(self.now),
            request.realm.environment.as_str(),
            &request.call.upstream,
            &request.realm.account,
            holder.as_deref(),
        ];
        let mut usage = Usage::default();
        for row in self.query(&sql, values)? {
            if budget.scope().covers(row.text(0)?, row.text(1)?, row.text(2)?) {
                usage.calls = usage.calls.saturating_add(row.int(3)?);
                usage.minor = usage.minor.saturating_add(row.int(4)?);
            }
        }
        Ok(usage)
    }
}
