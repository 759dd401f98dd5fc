//! Notices wait here, written with the change that caused them, until a channel has taken them.

use std::time::Duration;

use serde::Serialize;

use super::codes::Question;
use crate::domain::{
    Access, Draft, Event, Intent, IntentId, Notice, OutgoingNotice, Period, Receipt, Status,
};
use crate::ledger::{
    Ledger, Queries, Result,
    db::{CLOCK_SKEW, Row, Tx, params},
};
use crate::system::random;

/// A channel keeps at most this many notices that are about no intent, however long it is dead.
const MAX_GENERAL_NOTICES: i64 = 1000;
const ALERT_AFTER_TRIES: u32 = 5;
/// How long a sender has before another may try. It exceeds any channel's own time-out.
const SENDING_TIME: Period = Period::seconds(20);

/// A notice that a channel has not taken yet.
#[derive(Clone, Debug, Serialize)]
pub struct Undelivered {
    pub channel: String,
    pub last_error: Option<String>,
}

impl Ledger {
    /// Takes a channel's next notice. Its code, if it has one, is made now and never stored.
    pub async fn next_notice(&self, channel: &str) -> Result<Option<OutgoingNotice>> {
        let (peeked, channel) = (channel.to_owned(), channel.to_owned());
        if self.read(move |tx| tx.next_due(&peeked)).await?.is_none() {
            return Ok(None);
        }
        self.write_durably(move |tx| tx.take_notice(&channel)).await
    }

    pub async fn delivered(
        &self,
        channel: &'static str,
        outgoing: OutgoingNotice,
        receipt: Receipt,
    ) -> Result<()> {
        self.write_durably(move |tx| {
            tx.execute("DELETE FROM outbox WHERE id = ?1", params![&outgoing.id])?;
            let Some(intent) = &outgoing.intent else { return Ok(()) };
            if outgoing.code.is_some() {
                tx.record_about(intent, Event::CodeSent, Draft::of("channel", channel))?;
            }
            if let Some(message) = &receipt.message {
                let seq = tx.head().seq;
                tx.execute(
                    "INSERT INTO chat_cards VALUES (?1, ?2, ?3, ?4)",
                    params![&intent.id, channel, seq, message],
                )?;
            }
            receipt.then.iter().try_for_each(|notice| tx.queue(channel, Some(&intent.id), notice))
        })
        .await
    }

    pub async fn retry_later(
        &self,
        outgoing: OutgoingNotice,
        error: String,
        wait: Duration,
    ) -> Result<()> {
        self.write(move |tx| {
            let sql = "UPDATE outbox SET last_error = ?2, failing_since = COALESCE(failing_since, ?3) WHERE id = ?1";
tx.execute(sql, params![&outgoing.id, &error, tx.now])?;
tx.put_off(&outgoing.id, Period(wait), 0)
        })
        .await
    }
}

impl Queries {
    /// The channels that have yet to get a code about this intent, or about none.
    pub async fn undelivered(&self, about: Option<&IntentId>) -> Result<Vec<Undelivered>> {
        let id = about.cloned();
        self.read(move |tx| {
            let sql = "SELECT channel, last_error, notice FROM outbox
                WHERE intent = ?1 ORDER BY channel";
            let mut waiting = Vec::new();
            for row in tx.query(sql, params![subject(id.as_ref())])? {
                if Question::of(&row.json(2)?, id.as_ref()).is_some() {
                    let last_error = row.maybe_text(1).map(str::to_owned);
                    waiting.push(Undelivered { channel: row.string(0)?, last_error });
                }
            }
            waiting.dedup_by(|a, b| a.channel == b.channel);
            Ok(waiting)
        })
        .await
    }
}

impl Tx<'_> {
    /// Queues a notice for every channel, in place of the same one if that is still waiting.
    pub fn announce(&mut self, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
        self.withdraw(about, notice)?;
        self.policy.channels.iter().try_for_each(|channel| self.queue(channel, about, notice))
    }

    fn queue(&mut self, channel: &str, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
        if about.is_none() {
            let sql = "DELETE FROM outbox WHERE channel = ?1 AND intent = '' AND id NOT IN (
                SELECT id FROM outbox WHERE channel = ?1 AND intent = '' ORDER BY seq DESC LIMIT ?2)";
            self.execute(sql, params![channel, MAX_GENERAL_NOTICES - 1])?;
        }
        let (notice, seq, now) = (serde_json::to_string(notice)?, self.head().seq, self.now);
        self.execute(
            "INSERT INTO outbox VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, NULL, 0, NULL)",
            params![&random::token(), seq, channel, subject(about), &notice, now],
        )
        .map(drop)
    }

    /// Tells the people who need to know that an intent has left the status `before`.
    pub fn announce_change(&mut self, intent: &Intent, before: Status) -> Result<()> {
        let (id, what, status) = (Some(&intent.id), intent.request.headline(), intent.status());
        if before != Status::Submitted && (intent.round > 0 || !before.is_waiting()) {
            self.close_decisions(&intent.id)?;
        }
        match status {
            Status::AwaitingApproval => self.announce(id, &Notice::Approval)?,
            Status::Submitted => {}
            Status::Approved
                if before == Status::Submitted
                    && intent.recovery.postponed == ALERT_AFTER_TRIES =>
            {
                let why = intent.note.as_deref().unwrap_or_default();
                self.alert(intent, format!("{what} is approved, and could not be made in {ALERT_AFTER_TRIES} tries: {why}. It is tried until it expires."))?;
            }
            Status::Approved if before == Status::Submitted && intent.recovery.postponed > 1 => {}
            _ if intent.round > 0 => self.announce(id, &Notice::Update)?,
            _ => {}
        }
        match before {
            Status::Unknown if intent.ended_by.is_none() => {
                let text = format!("It is no longer unknown. {}. {}", intent.summary(), intent.effect());
                self.announce(id, &Notice::News { text })
            }
            Status::Failed if status.counts() && intent.request.access == Access::Write => {
                let (others, _) = self.earlier(&intent.request, id)?;
                let is_retry = |it: &&Intent| {
                    it.status().counts() && it.created_at >= intent.created_at && it.request.amount == intent.request.amount
                };
                let again = others.iter().find(is_retry).map_or_else(
                    || "The gateway has not made it again.".to_owned(),
                    |it| format!("{} seems to have made it a second time.", it.id),
                );
                self.log_alert(intent, format!("{what} was declared failed, but the provider has now accepted it. {again}"))
            }
            _ if status == Status::Unknown => self.alert(intent, format!(
                "The outcome of {what} is unknown. Unless the gateway can settle it, check it at the provider."
            )),
            _ => Ok(()),
        }
    }

    /// Raises an alert that no other entry of the log would explain.
    pub fn log_alert(&mut self, intent: &Intent, text: String) -> Result<()> {
        self.record_about(intent, Event::Alert, Draft::of("note", &text))?;
        self.alert(intent, text)
    }

    fn alert(&mut self, intent: &Intent, text: String) -> Result<()> {
        tracing::warn!(intent = %intent.id, "{text}");
        self.announce(Some(&intent.id), &Notice::Alert { text })
    }

    pub fn withdraw(&mut self, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
        let sql = "DELETE FROM outbox WHERE intent = ?1 AND notice = ?2";
        self.execute(sql, params![subject(about), &serde_json::to_string(notice)?]).map(drop)
    }

    /// A notice that was put off at a time that has yet to come is due, since the clock has gone back.
    fn next_due(&mut self, channel: &str) -> Result<Option<Row>> {
        self.query_one(
        "SELECT id, intent, notice, attempts FROM outbox
                 WHERE channel = ?1 AND (due_at <= ?2 OR due_at - wait > ?3) ORDER BY due_at, seq LIMIT 1",
        params![channel, self.now, CLOCK_SKEW.after(self.now)],
    )
    }

    fn put_off(&mut self, id: &str, wait: Period, attempts: i64) -> Result<()> {
        let (now, due) = (self.now.as_millisecond(), wait.after(self.now).as_millisecond());
        let sql =
            "UPDATE outbox SET due_at = ?2, wait = ?3, attempts = attempts + ?4 WHERE id = ?1";
        self.execute(sql, params![id, due, due - now, attempts]).map(drop)
    }

    fn take_notice(&mut self, channel: &str) -> Result<Option<OutgoingNotice>> {
        let Some(row) = self.next_due(channel)? else { return Ok(None) };
        let (id, notice) = (row.string(0)?, row.json(2)?);
        self.put_off(&id, SENDING_TIME, 1)?;
        let intent = match row.text(1)? {
            "" => None,
            _ => self.intent(&row.parse(1)?)?,
        };
        let question = Question::of(&notice, intent.as_ref().map(|intent| &intent.id));
        let code = question.map(|question| self.issue_code(&question, channel)).transpose()?;
        let attempt = u32::try_from(row.int(3)?).unwrap_or(u32::MAX).saturating_add(1);
        let sql = "SELECT message FROM chat_cards WHERE intent = ?1 AND channel = ?2 ORDER BY seq";
        let messages = self.query_texts(sql, params![row.maybe_text(1), channel])?;
        Ok(Some(OutgoingNotice { id, attempt, notice, intent, code, messages }))
    }
}

/// The `intent` column is empty for a notice that is about none.
fn subject(about: Option<&IntentId>) -> &str {
    about.map_or("", IntentId::as_str)
}
