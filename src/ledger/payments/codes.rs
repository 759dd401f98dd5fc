//! Keeps one-time codes as salted digests, with what was shown beside each, and counts wrong tries.

use crate::domain::{Code, Codes, Intent, Notice, Question, SentCode, Shown};
use crate::ledger::{
    Queries, Result,
    store::{Row, Tx, params},
};
use crate::system::random;

/// Each try to deliver a notice makes a code, so only a channel's latest few stay valid.
const VALID_PER_CHANNEL: i64 = 3;

impl Queries {
    /// What the message displayed whose buttons carry `card`, while its question is open.
    pub async fn shown_on(&self, question: &Question, card: &str) -> Result<Option<Vec<Shown>>> {
        let question = question.clone();
        Ok(self.fetch(move |tx| tx.codes(&question)).await?.shown_on(card))
    }
}

impl Tx<'_> {
    /// Returns the code, and what the buttons beside it are to carry.
    pub fn issue_code(
        &mut self,
        question: &Question,
        channel: &str,
        shown: &[Shown],
    ) -> Result<(Code, String)> {
        let code = Code::from_random(random::bytes());
        let shown = serde_json::to_string(shown)?;
        let sent = SentCode::new(&code, question, random::token(), channel, shown);
        let decision = question.to_string();
        let sql = "SELECT MAX(number) FROM codes WHERE decision = ?1 AND channel = ?2";
        let number = self.query_int(sql, params![&decision, channel])?.unwrap_or(0) + 1;
        let sql = "DELETE FROM codes WHERE decision = ?1 AND channel = ?2 AND number <= ?3";
        self.execute(sql, params![&decision, channel, number - VALID_PER_CHANNEL])?;
        let sql = "INSERT INTO codes (decision, salt, digest, channel, spent, number, shown)
            VALUES (?1, ?2, ?3, ?4, 0, ?5, ?6)";
        self.execute(
            sql,
            params![&decision, &sent.salt, &sent.digest, channel, number, &sent.shown],
        )?;
        Ok((code, sent.card()))
    }

    pub fn codes(&mut self, question: &Question) -> Result<Codes> {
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
        let sent = self.query(sql, params![&decision])?.iter().map(read).collect::<Result<_>>()?;
        let sql = "SELECT tries FROM wrong_codes WHERE decision = ?1";
        let tries = self.query_int(sql, params![&decision])?.unwrap_or(0);
        let wrong_tries = u32::try_from(tries).unwrap_or(u32::MAX);
        Ok(Codes { question: question.clone(), sent, wrong_tries })
    }

    pub fn count_wrong_code(&mut self, question: &Question) -> Result<()> {
        let sql = "INSERT INTO wrong_codes (decision, tries) VALUES (?1, 1)
            ON CONFLICT (decision) DO UPDATE SET tries = wrong_codes.tries + 1";
        self.execute(sql, params![&question.to_string()])
    }

    pub fn spend_codes(&mut self, question: &Question) -> Result<()> {
        self.execute(
            "UPDATE codes SET spent = 1 WHERE decision = ?1",
            params![&question.to_string()],
        )
    }

    /// A change of status ends whatever was being asked about an intent. While it can be asked about
    /// again, its old codes are remembered, so that giving one costs no try.
    pub fn close_decisions(&mut self, intent: &Intent) -> Result<()> {
        let (id, approval) = (&intent.id, Question::Approve(intent.id.clone()));
        if intent.status().is_waiting() {
            self.spend_codes(&approval)?;
        } else {
            self.void_codes(&approval)?;
        }
        self.void_codes(&Question::Resolve(id.clone()))?;
        let asking = [Notice::Approval, Notice::Reminder, Notice::Resolution, Notice::Unknown];
        asking.iter().try_for_each(|notice| self.withdraw(Some(id), notice))
    }

    pub fn void_codes(&mut self, question: &Question) -> Result<()> {
        let decision = question.to_string();
        self.execute("DELETE FROM codes WHERE decision = ?1", params![&decision])?;
        self.execute("DELETE FROM wrong_codes WHERE decision = ?1", params![&decision])
    }
}
