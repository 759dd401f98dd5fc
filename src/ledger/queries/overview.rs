//! Figures for the console and for metrics. None costs more as the ledger grows.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::domain::{
    Budget, BudgetScope, Environment, Intent, Money, Per, Request, Usage, Verdict,
};
use crate::ledger::{
    Queries, Result,
    db::{Row, Tx, params},
};

pub const DAY_SECONDS: i64 = 86_400;
pub const CHARTED_DAYS: i64 = 14;
/// How many of the latest decisions, cards and payments the figures rest on.
pub const RECENT: i64 = 50;

pub struct Overview {
    pub days: Vec<Day>,
    pub budgets: Vec<BudgetUse>,
    /// The latest intents that opened cards.
    pub cards: Vec<Intent>,
    /// How long the latest decisions took, in milliseconds, shortest first.
    pub waits: Vec<i64>,
}

pub struct Day {
    /// Since 1970, in UTC.
    pub day: i64,
    pub environment: Environment,
    pub verdict: Verdict,
    pub calls: i64,
    pub money: Money,
}

pub struct BudgetUse {
    pub budget: Budget,
    pub scope: Option<BudgetScope>,
    /// The agent, target or customer that it is kept for.
    pub holder: Option<String>,
    pub usage: Usage,
}

/// What needs attention now.
pub struct Backlog {
    pub held: i64,
    pub oldest_hold: Option<Timestamp>,
    pub unknown: i64,
    /// The calls that have their yes and have not been sent, by agent.
    pub approved: Vec<(String, i64)>,
    /// How many notices each channel has yet to take.
    pub outboxes: Vec<(String, i64)>,
}

impl Queries {
    pub async fn overview(&self) -> Result<Overview> {
        self.read(|tx| {
            let sql = "SELECT waited FROM intents WHERE waited IS NOT NULL
                ORDER BY seq DESC LIMIT ?1";
            let mut waits: Vec<i64> =
                tx.query(sql, params![RECENT])?.iter().filter_map(|row| row.maybe_int(0)).collect();
            waits.sort_unstable();
            let cards =
                tx.intents_where("has_card = 1 ORDER BY seq DESC LIMIT ?1", params![RECENT])?;
            Ok(Overview { days: tx.days()?, budgets: tx.budget_uses()?, cards, waits })
        })
        .await
    }

    pub async fn backlog(&self) -> Result<Backlog> {
        self.read(|tx| {
            let sql = "SELECT COUNT(*) FROM intents WHERE status = ?1";
            let mut count =
                |status: &str| tx.query_int(sql, params![status]).map(Option::unwrap_or_default);
            let (held, unknown) = (count("awaiting_approval")?, count("unknown")?);
            let sql = "SELECT created_at FROM intents
                    WHERE status = 'awaiting_approval' ORDER BY seq LIMIT 1";
            let oldest = tx.query_one(sql, &[])?;
            let oldest_hold = oldest.map(|row| row.time(0)).transpose()?;
            let approved = tx.counts(
                "SELECT agent, COUNT(*) FROM intents WHERE status = 'approved' GROUP BY agent",
            )?;
            let queued = BTreeMap::from_iter(
                tx.counts("SELECT channel, COUNT(*) FROM outbox GROUP BY channel")?,
            );
            let depth = |name: &String| (name.clone(), queued.get(name).copied().unwrap_or(0));
            Ok(Backlog {
                held,
                oldest_hold,
                unknown,
                approved,
                outboxes: tx.policy.channels.iter().map(depth).collect(),
            })
        })
        .await
    }
}

impl Tx<'_> {
    pub fn count_arrival(&mut self, request: &Request, verdict: Verdict) -> Result<()> {
        let Some(amount) = request.amount else { return Ok(()) };
        // Refused amounts have no limit, so the sum stops short of overflowing.
        let sql = "INSERT INTO daily VALUES (?1, ?2, ?3, ?4, 1, ?5)
            ON CONFLICT (day, environment, currency, verdict)
            DO UPDATE SET calls = daily.calls + 1, minor = daily.minor + ?5
            WHERE daily.minor < 100000000000000000";
        let (day, currency) = (self.now.as_second() / DAY_SECONDS, amount.currency().code());
        let environment = request.account.environment.as_str();
        self.execute(sql, params![day, environment, currency, verdict.as_str(), amount.minor()])
            .map(drop)
    }

    fn days(&mut self) -> Result<Vec<Day>> {
        let day = |row: &Row| {
            let (environment, verdict) = (row.parse(1)?, row.parse(2)?);
            let money = Money::at_least_zero(row.int(5)?, row.parse(4)?);
            Ok(Day { day: row.int(0)?, environment, verdict, calls: row.int(3)?, money })
        };
        let sql =
            "SELECT day, environment, verdict, calls, currency, minor FROM daily WHERE day > ?1";
        let before = self.now.as_second() / DAY_SECONDS - CHARTED_DAYS;
        self.query(sql, params![before])?.iter().map(day).collect()
    }

    /// A budget for each target or customer is shown for the fullest among the latest payments.
    fn budget_uses(&mut self) -> Result<Vec<BudgetUse>> {
        let sql = "SELECT pool, target, customer FROM intents
            WHERE counted_at IS NOT NULL ORDER BY counted_at DESC LIMIT ?1";
        let (recent, mut uses) = (self.query(sql, params![RECENT])?, Vec::new());
        for budget in &self.policy.budgets {
            let candidates: Vec<(String, Option<&str>)> = match budget.per {
                Per::Gateway | Per::Agent => {
                    self.window(budget.window)?.into_iter().map(|sum| (sum.scope, None)).collect()
                }
                per => {
                    let column = if per == Per::Target { 1 } else { 2 };
                    let of_holder = recent.iter().filter(|row| row.maybe_text(column).is_some());
                    of_holder
                        .map(|row| Ok((row.string(0)?, row.maybe_text(column))))
                        .collect::<Result<_>>()?
                }
            };
            let mut fullest: BTreeMap<_, BudgetUse> = BTreeMap::new();
            for (scope, holder) in BTreeSet::from_iter(candidates) {
                let scope: BudgetScope = serde_json::from_str(&scope)?;
                let (spending, merchants) =
                    (self.spending(budget, holder)?, self.merchants(&scope.account)?);
                let usage = budget.usage(&spending, &scope, &merchants);
                let currency = budget.amount.as_ref().and(scope.currency);
                let key = (scope.account.environment, currency.map(|currency| currency.code()));
                let is_fuller = fullest
                    .get(&key)
                    .is_none_or(|other| budget.measure(usage) > budget.measure(other.usage));
                if budget.is_fed_by(&scope) && budget.measure(usage) > 0 && is_fuller {
                    let agent = (budget.per == Per::Agent).then(|| scope.agent.clone());
                    let (holder, scope) = (holder.map(str::to_owned).or(agent), Some(scope));
                    fullest.insert(key, BudgetUse { budget: budget.clone(), scope, holder, usage });
                }
            }
            if fullest.is_empty() {
                let (budget, usage) = (budget.clone(), Usage::default());
                uses.push(BudgetUse { budget, scope: None, holder: None, usage });
            }
            uses.extend(fullest.into_values());
        }
        Ok(uses)
    }

    fn counts(&mut self, sql: &str) -> Result<Vec<(String, i64)>> {
        self.query(sql, &[])?.iter().map(|row| Ok((row.string(0)?, row.int(1)?))).collect()
    }
}
