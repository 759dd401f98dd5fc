//! Figures for the console and for metrics. None reads further back than a budget's window.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::domain::{
    Budget, BudgetScope, Environment, Intent, Money, Per, Request, Usage, Verdict,
    call::PaymentKind,
};
use crate::ledger::{
    Queries, Result,
    store::{Row, Tx, params},
};

pub const DAY_SECONDS: i64 = 86_400;
pub const CHARTED_DAYS: i64 = 14;
/// How many of the latest decisions and cards the figures rest on.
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
    /// Since 1970, on the shop's clock.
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
    /// When the oldest payment in it leaves the window.
    pub frees_at: Option<Timestamp>,
}

/// What a budget's window holds, and when the oldest of it was counted.
type Spending = (Vec<(BudgetScope, Usage)>, i64);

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
        self.read_apart(|tx| {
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
        self.read_apart(|tx| {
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
        let goes_out = request.payment_kind() != PaymentKind::Received;
        let Some(amount) = request.amount.filter(|_| goes_out) else { return Ok(()) };
        // Refused amounts have no limit, so the sum stops short of overflowing.
        let sql = "INSERT INTO daily VALUES (?1, ?2, ?3, ?4, 1, ?5)
            ON CONFLICT (day, environment, currency, verdict)
            DO UPDATE SET calls = daily.calls + 1, minor = daily.minor + ?5
            WHERE daily.minor < 100000000000000000";
        let (day, currency) =
            (self.policy.time_zone.day_number(self.now), amount.currency().code());
        let environment = request.account.environment.as_str();
        self.execute(sql, params![day, environment, currency, verdict.as_str(), amount.minor()])
    }

    fn days(&mut self) -> Result<Vec<Day>> {
        let day = |row: &Row| {
            let (environment, verdict) = (row.parse(1)?, row.parse(2)?);
            let money = Money::at_least_zero(row.int(5)?, row.parse(4)?);
            Ok(Day { day: row.int(0)?, environment, verdict, calls: row.int(3)?, money })
        };
        let sql =
            "SELECT day, environment, verdict, calls, currency, minor FROM daily WHERE day > ?1";
        let before = self.policy.time_zone.day_number(self.now) - CHARTED_DAYS;
        self.query(sql, params![before])?.iter().map(day).collect()
    }

    /// A budget that is kept for each agent, target or customer is shown for the fullest.
    fn budget_uses(&mut self) -> Result<Vec<BudgetUse>> {
        let mut uses = Vec::new();
        for budget in &self.policy.budgets {
            let mut fullest = BTreeMap::<_, BudgetUse>::new();
            for (holder, (spending, oldest)) in self.spending_by_holder(budget)? {
                for (scope, _) in spending.iter().filter(|(scope, _)| budget.is_fed_by(scope)) {
                    // An account's merchants matter only where the holder has used several accounts.
                    let is_one_account = spending.iter().all(|(it, _)| it.account == scope.account);
                    let merchants = if is_one_account {
                        Default::default()
                    } else {
                        self.merchants(&scope.account)?
                    };
                    let usage = budget.usage(&spending, scope, &merchants);
                    let key = (
                        scope.account.environment,
                        budget.amount.as_ref().and(scope.currency).map(|it| it.code()),
                    );
                    if budget.measure(usage)
                        > fullest.get(&key).map_or(0, |other| budget.measure(other.usage))
                    {
                        let holder = holder
                            .clone()
                            .or((budget.per == Per::Agent).then(|| scope.agent.clone()));
                        let frees_at = Timestamp::from_millisecond(oldest)
                            .ok()
                            .map(|it| budget.window.after(it));
                        fullest.insert(
                            key,
                            BudgetUse {
                                budget: budget.clone(),
                                scope: Some(scope.clone()),
                                holder,
                                usage,
                                frees_at,
                            },
                        );
                    }
                }
            }
            if fullest.is_empty() {
                uses.push(BudgetUse {
                    budget: budget.clone(),
                    scope: None,
                    holder: None,
                    usage: Usage::default(),
                    frees_at: None,
                });
            }
            uses.extend(fullest.into_values());
        }
        Ok(uses)
    }

    fn spending_by_holder(
        &mut self,
        budget: &Budget,
    ) -> Result<BTreeMap<Option<String>, Spending>> {
        let holder = match budget.per {
            Per::Target => "target",
            Per::Customer => "customer",
            Per::Gateway | Per::Agent => {
                let spending = (self.spending(budget, None)?, self.oldest_counted(budget)?);
                return Ok(BTreeMap::from([(None, spending)]));
            }
        };
        let select = |calls, table| {
            format!(
                "SELECT pool, {holder}, {calls}, CAST(SUM(counted) AS BIGINT), MIN(counted_at) FROM {table} WHERE counted_at > ?1 GROUP BY 1, 2"
            )
        };
        let sql = format!("{} UNION ALL {}", select("COUNT(*)", "intents"), select("0", "charges"));
        let mut holders = BTreeMap::new();
        for row in self.query(&sql, params![budget.window.before(self.now)])? {
            let (scope, holder): (BudgetScope, _) = (row.json(0)?, row.string(1).ok());
            if budget.is_fed_by(&scope) && holder.is_some() {
                let (spending, oldest): &mut Spending =
                    holders.entry(holder).or_insert((Vec::new(), i64::MAX));
                spending.push((scope, Usage { calls: row.int(2)?, minor: row.int(3)? }));
                *oldest = row.int(4)?.min(*oldest);
            }
        }
        Ok(holders)
    }

    /// When the oldest payment in a budget's window was counted, if it is near the window's start.
    fn oldest_counted(&mut self, budget: &Budget) -> Result<i64> {
        let sql = "SELECT pool, counted_at FROM intents WHERE counted_at > ?1
        UNION ALL SELECT pool, counted_at FROM charges WHERE counted_at > ?1 ORDER BY 2 LIMIT 256";
        for row in self.query(sql, params![budget.window.before(self.now)])? {
            if budget.is_fed_by(&row.json(0)?) {
                return row.int(1);
            }
        }
        Ok(i64::MAX)
    }

    fn counts(&mut self, sql: &str) -> Result<Vec<(String, i64)>> {
        self.query(sql, &[])?.iter().map(|row| Ok((row.string(0)?, row.int(1)?))).collect()
    }
}
