//! The index of the provider's rows, the terms by which payments are found, and how far it reaches.

use jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::domain::{
    Environment, IntentId, Outcome, Span,
    books::Movement,
    index::{Source, Transaction, TransactionKind, progress::Progress},
};
use crate::ledger::store::{Query, Result, Row, Tx, params};

pub fn exists(environment: Environment, id: &str, kind: TransactionKind) -> Query<bool> {
    let sql = "SELECT 1 FROM transactions WHERE id = ?1 AND kind = ?2 AND environment = ?3";
    Query::exists(sql, params![id, kind.as_str(), environment.as_str()])
}

pub fn exists_for(intent: &IntentId) -> Query<bool> {
    Query::exists("SELECT 1 FROM transactions WHERE intent = ?1", params![intent])
}

/// A payment's own row, and those that give money back on it.
pub fn about(environment: Environment, payment: &str) -> Query<Vec<Transaction>> {
    let sql =
        "SELECT record FROM transactions WHERE id = ?1 AND kind = 'payment' AND environment = ?2
        UNION ALL SELECT record FROM transactions WHERE payment = ?1 AND environment = ?2";
    Query::each(sql, params![payment, environment.as_str()], |row| row.json(0))
}

/// The latest payments that have a term, each with its upstream and its environment.
pub fn with_term(digest: &str, limit: i64) -> Query<Vec<(Source, Transaction)>> {
    let sql = "SELECT environment, upstream, record
        FROM (SELECT id AS found FROM payment_terms WHERE term = ?1 ORDER BY at DESC LIMIT ?2) AS latest
        CROSS JOIN transactions WHERE id = found AND kind = 'payment' ORDER BY at DESC";
    Query::each(sql, params![digest, limit], with_source)
}

/// The refunds, chargebacks and other rows that have this id, as it is or in capitals, and are not payments.
pub fn going_back(id: &str) -> Query<Vec<(Source, Transaction)>> {
    let sql = "SELECT environment, upstream, record FROM transactions WHERE id IN (?1, ?2) AND kind <> 'payment'";
    Query::each(sql, params![id, &id.to_uppercase()], with_source)
}

fn with_source<T: DeserializeOwned>(row: &Row) -> Result<(Source, T)> {
    Ok((Source { environment: row.parse(0)?, upstream: row.string(1)? }, row.json(2)?))
}

/// The rows that gave money back and are still pending, from this time on.
pub fn pending(source: &Source, since: Timestamp, limit: i64) -> Query<Vec<Transaction>> {
    let sql = "SELECT record FROM transactions
        WHERE is_pending = 1 AND at >= ?1 AND environment = ?2 AND upstream = ?3 ORDER BY at LIMIT ?4";
    let values = params![since, source.environment.as_str(), &source.upstream, limit];
    Query::each(sql, values, |row| row.json(0))
}

/// Hands over a period's rows other than payments. A row is ours only while its intent counts, since
/// a person can declare a call failed, and a late answer can bring its id.
pub fn each_movement(
    tx: &mut Tx,
    environment: Environment,
    span: Span,
    mut each: impl FnMut(Movement),
) -> Result<()> {
    let sql = "SELECT upstream, record,
        (SELECT COUNT(*) FROM intents WHERE intents.id = t.intent AND counted_at IS NOT NULL)
        + (SELECT COUNT(*) FROM intents WHERE provider_id = t.id AND counted_at IS NOT NULL
            AND t.kind IN ('refund', 'reversal'))
        FROM transactions t WHERE kind <> 'payment' AND at >= ?1 AND at < ?2 AND environment = ?3
        ORDER BY at";
    tx.scan(sql, params![span.since, span.until, environment.as_str()], |row| {
        let source = Source { environment, upstream: row.string(0)? };
        each(Movement { source, row: row.json(1)?, is_ours: row.int(2)? > 0 });
        Ok(())
    })
}

pub fn save(
    tx: &mut Tx,
    source: &Source,
    row: &Transaction,
    intent: Option<&IntentId>,
) -> Result<()> {
    let sql = "INSERT INTO transactions (id, kind, environment, upstream, at, payment, intent, is_pending, record)
        VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
        ON CONFLICT (id, kind, environment) DO UPDATE SET is_pending = ?8, record = ?9
        WHERE transactions.record <> ?9";
    let is_pending = row.outcome == Outcome::Pending && row.kind != TransactionKind::Payment;
    let record = serde_json::to_string(row)?;
    let values = params![
        &row.id,
        row.kind.as_str(),
        source.environment.as_str(),
        &source.upstream,
        row.at,
        row.payment.as_deref(),
        intent,
        i64::from(is_pending),
        &record,
    ];
    tx.execute(sql, values)
}

pub fn insert_term(tx: &mut Tx, digest: &str, payment: &Transaction) -> Result<()> {
    let sql = "INSERT INTO payment_terms (term, at, id) SELECT ?1, ?2, ?3
        WHERE NOT EXISTS (SELECT 1 FROM erased_terms WHERE term = ?1 AND at >= ?2)
        ON CONFLICT DO NOTHING";
    tx.execute(sql, params![digest, payment.at, &payment.id])
}

/// The payments so far are no longer found by this term, even once they have been listed again.
pub fn erase_term(tx: &mut Tx, digest: &str) -> Result<()> {
    tx.execute("DELETE FROM payment_terms WHERE term = ?1", params![digest])?;
    let sql = "INSERT INTO erased_terms (term, at) VALUES (?1, ?2)
        ON CONFLICT (term) DO UPDATE SET at = ?2";
    tx.execute(sql, params![digest, tx.now])
}

pub fn progress() -> Query<Vec<(Source, Progress)>> {
    Query::each("SELECT environment, upstream, record FROM indexes", &[], with_source)
}

pub fn save_progress(tx: &mut Tx, source: &Source, progress: &Progress) -> Result<()> {
    let sql = "INSERT INTO indexes (environment, upstream, record) VALUES (?1, ?2, ?3)
        ON CONFLICT (environment, upstream) DO UPDATE SET record = ?3";
    let record = serde_json::to_string(progress)?;
    tx.execute(sql, params![source.environment.as_str(), &source.upstream, &record])
}
