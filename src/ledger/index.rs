//! Keeps and searches the index of the shop's payments.

use jiff::Timestamp;

use super::{
    handles::{Ledger, Queries},
    store::{Mode, Result, Tx, params},
    tables::{intents, transactions},
};
use crate::domain::{
    Account, AuditKey, Environment, Intent, Period,
    index::{
        Listed, Source, Transaction, TransactionKind, book::BookTransactions, progress::Progress,
        query::SearchTerm,
    },
};

/// A pending row is read again for this long, and so many at a time.
const PENDING_LIFE: Period = Period::hours(30 * 24);
const PENDING_AT_ONCE: i64 = 20;
const MAX_CALLS_ON_A_PAYMENT: i64 = 200;

/// What the index has for a term.
pub struct Indexed {
    /// The latest first, and then any refund or chargeback that has the term as its id.
    pub payments: Vec<(Source, Transaction)>,
    /// The indexes that could be searched, which are those under this process's audit key.
    pub searched: Vec<(Source, Progress)>,
}

impl Ledger {
    /// Where an upstream's index stands. It starts afresh under other credentials or another audit key.
    pub async fn index_progress(&self, source: Source, account: Account) -> Result<Progress> {
        self.read(move |tx| {
            let made_with = format!("{} {}", key_name(tx), account.id);
            let mut all = tx.get(transactions::progress())?.into_iter();
            let kept = all.find(|(of, progress)| *of == source && progress.made_with == made_with);
            Ok(kept.map_or_else(|| Progress::start(made_with, tx.now), |(_, progress)| progress))
        })
        .await
    }

    pub async fn save_index_progress(&self, source: Source, progress: Progress) -> Result<()> {
        self.write(move |tx| transactions::save_progress(tx, &source, &progress)).await
    }

    /// Storing a row a second time changes only its status.
    pub async fn index(&self, source: &Source, rows: &[Listed]) -> Result<()> {
        let is_payment = |listed: &Listed| listed.transaction.kind == TransactionKind::Payment;
        let (payments, others): (Vec<_>, Vec<_>) = rows.iter().cloned().partition(is_payment);
        if !others.is_empty() {
            let rows = others.into_iter().map(|listed| listed.transaction).collect();
            self.run(Mode::Write, BookTransactions { source: source.clone(), rows }).await?;
        }
        if payments.is_empty() {
            return Ok(());
        }
        let source = source.clone();
        self.write(move |tx| {
            payments.iter().try_for_each(|payment| save_payment(tx, &source, payment))
        })
        .await
    }

    pub async fn pending_transactions(&self, source: Source) -> Result<Vec<Transaction>> {
        let query = move |now: Timestamp| {
            transactions::pending(&source, PENDING_LIFE.before(now), PENDING_AT_ONCE)
        };
        self.fetch(query).await
    }
}

fn save_payment(tx: &mut Tx, source: &Source, payment: &Listed) -> Result<()> {
    transactions::save(tx, source, &payment.transaction, None)?;
    for name in &payment.names {
        transactions::insert_term(tx, &SearchTerm::of(name).digest(tx.key), &payment.transaction)?;
    }
    Ok(())
}

fn key_name(tx: &Tx) -> String {
    tx.key.map_or_else(|| "unkeyed".to_owned(), AuditKey::id)
}

impl Queries {
    pub async fn search_index(&self, term: SearchTerm, limit: u32) -> Result<Indexed> {
        self.read(move |tx| {
            let by_term = transactions::with_term(&term.digest(tx.key), limit.into());
            let by_id = transactions::going_back(&term.spelling.replace('\0', ""));
            let ((mut payments, others), mut searched) =
                tx.get(by_term.and(by_id).and(transactions::progress()))?;
            payments.extend(others);
            let key = key_name(tx);
            searched.retain(|(_, progress)| progress.made_with.starts_with(&key));
            Ok(Indexed { payments, searched })
        })
        .await
    }

    pub async fn indexes(&self) -> Result<Vec<(Source, Progress)>> {
        self.fetch(|_| transactions::progress()).await
    }

    /// A payment's own row, if it is indexed, and those that give money back on it.
    pub async fn transactions_about(
        &self,
        environment: Environment,
        payment: &str,
    ) -> Result<Vec<Transaction>> {
        let query = transactions::about(environment, payment);
        self.fetch(|_| query).await
    }

    /// The latest intents on a target, whatever came of them, abridged.
    pub async fn calls_on(&self, environment: Environment, target: &str) -> Result<Vec<Intent>> {
        let clause = "target = ?1 AND environment = ?2 ORDER BY seq DESC LIMIT ?3";
        let values = params![target, environment.as_str(), MAX_CALLS_ON_A_PAYMENT];
        let query = intents::abridged(clause, values);
        self.fetch(|_| query).await
    }
}
