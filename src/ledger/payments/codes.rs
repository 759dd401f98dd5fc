//! Keeps one-time codes as salted digests, and counts wrong tries.

use crate::domain::{Code, IntentId, MAX_TRIES, Notice};
use crate::ledger::{
    Result,
    db::{Tx, params},
};
use crate::system::random;

/// Each try to deliver a notice makes a code, so only a channel's latest few stay valid.
const VALID_PER_CHANNEL: i64 = 3;

/// The one decision that a code can make.
pub struct Question(String);

impl Question {
    pub fn approve(id: &IntentId) -> Self {
        Self(format!("approve {id}"))
    }

    pub fn resolve(id: &IntentId) -> Self {
        Self(format!("resolve {id}"))
    }

    pub fn batch(key: &str) -> Self {
        Self(format!("batch {key}"))
    }

    pub fn resume(agent: Option<&str>) -> Self {
        Self(format!("resume {}", agent.unwrap_or_default()))
    }

    /// The decision whose code a notice carries, if it carries one.
    pub fn of(notice: &Notice, id: Option<&IntentId>) -> Option<Self> {
        match notice {
            Notice::Approval | Notice::Refresh => id.map(Self::approve),
            Notice::Batch { key } => Some(Self::batch(key)),
            Notice::Resolution | Notice::Unknown => id.map(Self::resolve),
            Notice::Resumption { agent } => Some(Self::resume(agent.as_deref())),
            _ => None,
        }
    }
}

pub enum Redemption {
    /// The code was right, and came through this channel.
    Right(String),
    /// It was right, until someone else's approval used the decision's codes up.
    Spent,
    Wrong {
        tries_left: u32,
    },
}

impl Tx<'_> {
    pub fn issue_code(&mut self, question: &Question, channel: &str) -> Result<Code> {
        let (code, salt) = (Code::from_random(random::bytes()), random::token());
        let digest = code.digest(&salt, &question.0);
        let sql = "SELECT MAX(number) FROM codes WHERE decision = ?1 AND channel = ?2";
        let number = self.query_int(sql, params![&question.0, channel])?.unwrap_or(0) + 1;
        let sql = "DELETE FROM codes WHERE decision = ?1 AND channel = ?2 AND number <= ?3";
        self.execute(sql, params![&question.0, channel, number - VALID_PER_CHANNEL])?;
        let sql = "INSERT INTO codes VALUES (?1, ?2, ?3, ?4, 0, ?5)";
        self.execute(sql, params![&question.0, &salt, &digest, channel, number])?;
        Ok(code)
    }

    /// The last wrong try voids every code for the decision.
    pub fn redeem(&mut self, question: &Question, code: &Code) -> Result<Redemption> {
        let sql = "SELECT salt, digest, channel, spent FROM codes WHERE decision = ?1";
        for row in self.query(sql, params![&question.0])? {
            if code.matches(row.text(0)?, &question.0, row.text(1)?) {
                if row.int(3)? != 0 {
                    return Ok(Redemption::Spent);
                }
                return Ok(Redemption::Right(row.string(2)?));
            }
        }
        let counted = self.query_one(
            "INSERT INTO wrong_codes VALUES (?1, 1)
             ON CONFLICT (decision) DO UPDATE SET tries = wrong_codes.tries + 1 RETURNING tries",
            params![&question.0],
        )?;
        let tries = counted.map_or(Ok(i64::MAX), |row| row.int(0))?;
        let tries_left = MAX_TRIES.saturating_sub(u32::try_from(tries).unwrap_or(u32::MAX));
        if tries_left == 0 {
            self.void_codes(question)?;
        }
        Ok(Redemption::Wrong { tries_left })
    }

    /// Puts the codes that were sent so far out of date, so that giving one costs no try.
    pub fn spend_codes(&mut self, question: &Question) -> Result<()> {
        self.execute("UPDATE codes SET spent = 1 WHERE decision = ?1", params![&question.0])
    }

    /// A change of status ends whatever was being asked about an intent.
    pub fn close_decisions(&mut self, id: &IntentId) -> Result<()> {
        self.void_codes(&Question::approve(id))?;
        self.void_codes(&Question::resolve(id))?;
        let asking = [
            Notice::Approval,
            Notice::Refresh,
            Notice::Reminder,
            Notice::Resolution,
            Notice::Unknown,
        ];
        asking.iter().try_for_each(|notice| self.withdraw(Some(id), notice))
    }

    pub fn void_codes(&mut self, question: &Question) -> Result<()> {
        self.execute("DELETE FROM codes WHERE decision = ?1", params![&question.0])?;
        self.execute("DELETE FROM wrong_codes WHERE decision = ?1", params![&question.0])
    }
}
