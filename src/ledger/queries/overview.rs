//! Figures for the console and for metrics. None costs more as the ledger grows.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::domain::{
    Account, Budget, BudgetScope, Environment, Intent, Money, Per, Request, Usage, Verdict,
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
    pub channels: Vec<ChannelState>,
    /// One for each upstream of each living gateway.
    pub upstreams: Vec<UpstreamState>,
}

pub struct ChannelState {
    pub name: String,
    pub queued: i64,
    pub last_error: Option<String>,
}

pub struct UpstreamState {
    pub name: String,
    pub environment: Environment,
    pub fault: Option<String>,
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
            let (channels, upstreams) = (tx.channel_states()?, tx.upstream_states()?);
            Ok(Backlog { held, oldest_hold, unknown, channels, upstreams })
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

    fn channel_states(&mut self) -> Result<Vec<ChannelState>> {
        let sql = "SELECT COUNT(*), MAX(last_error) FROM outbox WHERE channel = ?1";
        let mut states = Vec::new();
        for name in &self.policy.channels {
            for row in self.query(sql, params![name])? {
                let last_error = row.string(1).ok();
                states.push(ChannelState { name: name.clone(), queued: row.int(0)?, last_error });
            }
        }
        Ok(states)
    }

    fn upstream_states(&mut self) -> Result<Vec<UpstreamState>> {
        let sql = "SELECT upstreams, faults FROM processes WHERE lease_until > ?1";
        let mut states = Vec::new();
        for row in self.query(sql, params![self.now])? {
            let mut faults: BTreeMap<String, String> = row.json(1)?;
            for (name, Account { environment, .. }) in row.json::<Vec<(String, Account)>>(0)? {
                states.push(UpstreamState { fault: faults.remove(&name), name, environment });
            }
        }
        Ok(states)
    }
}
