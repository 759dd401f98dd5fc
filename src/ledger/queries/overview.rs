//! Figures for the console and for metrics. None reads further back than a budget's window.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::domain::{
    Budget, BudgetScope, Currency, Environment, Intent, Money, Per, Usage, Verdict,
    decide::need::{Payees, Window},
};
use crate::ledger::{
    Queries, Result,
    store::{Row, Tx, params},
    tables::{accounts, intents, windows},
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
    /// It is `None` for a budget that counts calls.
    pub currency: Option<Currency>,
    /// The agent, target or customer that it is kept for.
    pub holder: Option<String>,
    pub usage: Usage,
    /// When the oldest payment in it leaves the window.
    pub frees_at: Option<Timestamp>,
}

/// What a budget's window holds, and when the oldest of it was counted in each scope.
type Spending = (Vec<(BudgetScope, Usage)>, Vec<(BudgetScope, i64)>);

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
            let cards = tx.get(intents::matching(
                "has_card = 1 ORDER BY seq DESC LIMIT ?1",
                params![RECENT],
            ))?;
            Ok(Overview { days: days(tx)?, budgets: budget_uses(tx)?, cards, waits })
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
            let approved = counts(
                tx,
                "SELECT agent, COUNT(*) FROM intents WHERE status = 'approved' GROUP BY agent",
            )?;
            let queued = BTreeMap::from_iter(counts(
                tx,
                "SELECT channel, COUNT(*) FROM outbox GROUP BY channel",
            )?);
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

fn days(tx: &mut Tx) -> Result<Vec<Day>> {
    let day = |row: &Row| {
        let (environment, verdict) = (row.parse(1)?, row.parse(2)?);
        let money = Money::at_least_zero(row.int(5)?, row.parse(4)?);
        Ok(Day { day: row.int(0)?, environment, verdict, calls: row.int(3)?, money })
    };
    let sql = "SELECT day, environment, verdict, calls, currency, minor FROM daily WHERE day > ?1";
    let before = tx.policy.time_zone.day_number(tx.now) - CHARTED_DAYS;
    tx.query(sql, params![before])?.iter().map(day).collect()
}

/// A budget that is kept for each agent, target or customer is shown for the fullest.
fn budget_uses(tx: &mut Tx) -> Result<Vec<BudgetUse>> {
    let merchants = tx.get(accounts::all())?;
    let mut uses = Vec::new();
    for budget in &tx.policy.budgets {
        let mut fullest = BTreeMap::<_, BudgetUse>::new();
        for (holder, (spending, oldest)) in spending_by_holder(tx, budget)? {
            for (scope, _) in spending.iter().filter(|(scope, _)| budget.is_fed_by(scope)) {
                let usage = budget.usage(&spending, scope, &merchants);
                let key = (
                    scope.account.environment,
                    budget.amount.as_ref().and(scope.currency).map(|it| it.code()),
                );
                if budget.measure(usage)
                    > fullest.get(&key).map_or(0, |other| budget.measure(other.usage))
                {
                    let holder =
                        holder.clone().or((budget.per == Per::Agent).then(|| scope.agent.clone()));
                    let counts = |it: &BudgetScope| {
                        let one = [(it.clone(), Usage { minor: 1, calls: 1 })];
                        budget.measure(budget.usage(&one, scope, &merchants)) > 0
                    };
                    let oldest =
                        oldest.iter().filter(|(it, _)| counts(it)).map(|(_, at)| *at).min();
                    let frees_at = oldest
                        .and_then(|at| Timestamp::from_millisecond(at).ok())
                        .map(|it| budget.window.after(it));
                    fullest.insert(
                        key,
                        BudgetUse {
                            budget: budget.clone(),
                            scope: Some(scope.clone()),
                            currency: budget.amount.as_ref().and(scope.currency),
                            holder,
                            usage,
                            frees_at,
                        },
                    );
                }
            }
        }
        let named =
            budget.amount.iter().flat_map(|limit| limit.amounts()).map(|it| Some(it.currency()));
        let mut unused = Vec::from_iter(named.chain(budget.amount.is_none().then_some(None)));
        unused.retain(|currency| fullest.values().all(|it| it.currency != *currency));
        uses.extend(fullest.into_values());
        uses.extend(unused.into_iter().map(|currency| BudgetUse {
            budget: budget.clone(),
            scope: None,
            currency,
            holder: None,
            usage: Usage::default(),
            frees_at: None,
        }));
    }
    Ok(uses)
}

fn spending_by_holder(tx: &mut Tx, budget: &Budget) -> Result<BTreeMap<Option<String>, Spending>> {
    let holder = match budget.per {
        Per::Target => "target",
        Per::Customer => "customer",
        Per::Gateway | Per::Agent => {
            let window = Window { length: budget.window, payee: Payees::All };
            let spending =
                (tx.get(windows::spending(&window, tx.now))?, oldest_counted(tx, budget)?);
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
    for row in tx.query(&sql, params![budget.window.before(tx.now)])? {
        let (scope, holder): (BudgetScope, _) = (row.json(0)?, row.string(1).ok());
        if budget.is_fed_by(&scope) && holder.is_some() {
            let (spending, oldest): &mut Spending = holders.entry(holder).or_default();
            oldest.push((scope.clone(), row.int(4)?));
            spending.push((scope, Usage { calls: row.int(2)?, minor: row.int(3)? }));
        }
    }
    Ok(holders)
}

/// When the oldest payments in a budget's window were counted.
fn oldest_counted(tx: &mut Tx, budget: &Budget) -> Result<Vec<(BudgetScope, i64)>> {
    let sql = "SELECT pool, counted_at FROM intents WHERE counted_at > ?1
        UNION ALL SELECT pool, counted_at FROM charges WHERE counted_at > ?1 ORDER BY 2 LIMIT 256";
    let rows = tx.query(sql, params![budget.window.before(tx.now)])?;
    rows.iter().map(|row| Ok((row.json(0)?, row.int(1)?))).collect()
}

fn counts(tx: &mut Tx, sql: &str) -> Result<Vec<(String, i64)>> {
    tx.query(sql, &[])?.iter().map(|row| Ok((row.string(0)?, row.int(1)?))).collect()
}
