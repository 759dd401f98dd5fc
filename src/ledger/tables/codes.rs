//! One-time codes, as salted digests with what was shown beside each, and the count of wrong tries.

use std::collections::HashMap;

use crate::domain::{Codes, Question, SentCode};
use crate::ledger::store::{Query, Result, Row, Tx, params};

/// Each try to deliver a notice makes a code, so only a channel's latest few are kept.
const KEPT_PER_CHANNEL: i64 = 3;

pub fn of(question: &Question) -> Query<Codes> {
    let decision = question.to_string();
    let read = |row: &Row| {
        Ok(SentCode {
            salt: row.string(0)?,
            digest: row.string(1)?,
            channel: row.string(2)?,
            shown: row.string(3)?,
            is_spent: row.int(4)? != 0,
        })
    };
    let sql = "SELECT salt, digest, channel, shown, spent FROM codes WHERE decision = ?1";
    let sent = Query::each(sql, params![&decision], read);
    let sql = "SELECT tries FROM wrong_codes WHERE decision = ?1";
    let tries = Query::number(sql, params![&decision]);
    let question = question.clone();
    sent.and(tries).map(|(sent, tries)| {
        let wrong_tries = u32::try_from(tries.unwrap_or(0)).unwrap_or(u32::MAX);
        Codes { question, sent, wrong_tries }
    })
}

/// The questions that have a code out, each with its count of wrong tries.
pub type OpenCodes = HashMap<String, u32>;

pub fn open() -> Query<OpenCodes> {
    let sql = "SELECT DISTINCT codes.decision, COALESCE(tries, 0) FROM codes
        LEFT JOIN wrong_codes ON wrong_codes.decision = codes.decision WHERE spent = 0";
    let read = |row: &Row| Ok((row.string(0)?, u32::try_from(row.int(1)?).unwrap_or(u32::MAX)));
    Query::each(sql, &[], read).map(HashMap::from_iter)
}

pub fn insert(tx: &mut Tx, question: &Question, code: &SentCode) -> Result<()> {
    let SentCode { salt, digest, channel, shown, .. } = code;
    let decision = question.to_string();
    let sql = "SELECT MAX(number) FROM codes WHERE decision = ?1 AND channel = ?2";
    let number = tx.query_int(sql, params![&decision, channel])?.unwrap_or(0) + 1;
    let sql = "DELETE FROM codes WHERE decision = ?1 AND channel = ?2 AND number <= ?3";
    tx.execute(sql, params![&decision, channel, number - KEPT_PER_CHANNEL])?;
    let sql = "INSERT INTO codes (decision, salt, digest, channel, spent, number, shown)
        VALUES (?1, ?2, ?3, ?4, 0, ?5, ?6)";
    tx.execute(sql, params![&decision, salt, digest, channel, number, shown])
}

pub fn count_wrong(tx: &mut Tx, question: &Question) -> Result<()> {
    let sql = "INSERT INTO wrong_codes (decision, tries) VALUES (?1, 1)
        ON CONFLICT (decision) DO UPDATE SET tries = wrong_codes.tries + 1";
    tx.execute(sql, params![&question.to_string()])
}

pub fn spend(tx: &mut Tx, question: &Question) -> Result<()> {
    tx.execute("UPDATE codes SET spent = 1 WHERE decision = ?1", params![&question.to_string()])
}

pub fn delete(tx: &mut Tx, question: &Question) -> Result<()> {
    let decision = question.to_string();
    tx.execute("DELETE FROM codes WHERE decision = ?1", params![&decision])?;
    tx.execute("DELETE FROM wrong_codes WHERE decision = ?1", params![&decision])
}
