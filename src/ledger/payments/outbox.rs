//! Notices wait here, written with the change that caused them, until a channel has taken them.

use std::time::Duration;

use serde::Serialize;

use crate::domain::{
    Draft, Event, IntentId, Notice, OutgoingNotice, Period, Policy, Receipt, SetCard, Shown,
};
use crate::ledger::{
    Ledger, Queries, Result,
    store::{CLOCK_SKEW, Row, Tx, params},
};
use crate::system::random;

/// A channel keeps at most this many notices that are about no intent, however long it is dead.
const MAX_GENERAL_NOTICES: i64 = 1000;
/// An outcome event is given up once it has failed for this long.
const EVENT_LIFE: Period = Period::hours(30 * 24);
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
        if self.fetch(move |tx| tx.next_due(&peeked)).await?.is_none() {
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
            if let Some(message) = &receipt.message {
                let (seq, followed) = (tx.head().seq, followed(&outgoing));
                tx.execute(
                    "INSERT INTO chat_cards VALUES (?1, ?2, ?3, ?4)",
                    params![followed, channel, seq, message],
                )?;
            }
            let Some(intent) = &outgoing.intent else { return Ok(()) };
            if outgoing.code.is_some() {
                let details = Draft::of("channel", channel)
                    .attach("shown", &intent.findings)
                    .attach("facts", &intent.request.facts);
                tx.record_about(intent, Event::CodeSent, details)?;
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
            let sql = "DELETE FROM outbox WHERE id = ?1 AND channel = ?2 AND failing_since < ?3";
            tx.execute(
                sql,
                params![&outgoing.id, crate::domain::notices::EVENTS, EVENT_LIFE.before(tx.now)],
            )?;
            let sql =
                "UPDATE outbox SET last_error = ?2, failing_since = COALESCE(failing_since, ?3)
                WHERE id = ?1";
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
        self.fetch(move |tx| {
            let sql = "SELECT channel, last_error, notice FROM outbox
                WHERE intent = ?1 ORDER BY channel";
            let mut waiting = Vec::new();
            for row in tx.query(sql, params![subject(id.as_ref())])? {
                if row.json::<Notice>(2)?.question(id.as_ref()).is_some() {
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

    /// The same, for the channels on which people can act.
    pub fn announce_to_bots(&mut self, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
        if !self.policy.bots.is_empty() || about.is_none() {
            self.withdraw(about, notice)?;
        }
        self.policy.bots.iter().try_for_each(|bot| self.queue(bot.as_str(), about, notice))
    }

    pub fn announce_to_others(&mut self, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
        self.withdraw(about, notice)?;
        let Policy { channels, bots, .. } = self.policy;
        let mut others =
            channels.iter().filter(|name| bots.iter().all(|bot| bot.as_str() != *name));
        others.try_for_each(|channel| self.queue(channel, about, notice))
    }

    pub fn queue(
        &mut self,
        channel: &str,
        about: Option<&IntentId>,
        notice: &Notice,
    ) -> Result<()> {
        if about.is_none() {
            let sql = "DELETE FROM outbox WHERE channel = ?1 AND intent = '' AND id NOT IN (
                SELECT id FROM outbox WHERE channel = ?1 AND intent = '' ORDER BY seq DESC LIMIT ?2)";
            self.execute(sql, params![channel, MAX_GENERAL_NOTICES - 1])?;
        }
        self.known.has_news = true;
        let (notice, seq, now) = (serde_json::to_string(notice)?, self.head().seq, self.now);
        self.execute(
            "INSERT INTO outbox VALUES (?1, ?2, ?3, ?4, ?5, 0, ?6, NULL, 0, NULL)",
            params![&random::token(), seq, channel, subject(about), &notice, now],
        )
    }

    pub fn withdraw(&mut self, about: Option<&IntentId>, notice: &Notice) -> Result<()> {
        let sql = "DELETE FROM outbox WHERE intent = ?1 AND notice = ?2";
        self.execute(sql, params![subject(about), &serde_json::to_string(notice)?])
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
        self.execute(sql, params![id, due, due - now, attempts])
    }

    fn take_notice(&mut self, channel: &str) -> Result<Option<OutgoingNotice>> {
        let Some(row) = self.next_due(channel)? else { return Ok(None) };
        let mut outgoing = OutgoingNotice::new(row.string(0)?, row.json(2)?);
        self.put_off(&outgoing.id, SENDING_TIME, 1)?;
        outgoing.attempt = u32::try_from(row.int(3)?).unwrap_or(u32::MAX).saturating_add(1);
        if !row.text(1)?.is_empty() {
            outgoing.intent = self.intent(&row.parse(1)?)?;
        }
        let sql = "SELECT message FROM chat_cards WHERE intent = ?1 AND channel = ?2 ORDER BY seq";
        outgoing.messages = self.query_texts(sql, params![followed(&outgoing), channel])?;
        let mut question = outgoing.notice.question(outgoing.intent.as_ref().map(|it| &it.id));
        let mut shown = Vec::new();
        match &outgoing.notice {
            Notice::Approval => shown.extend(outgoing.intent.iter().map(Shown::of)),
            Notice::Burst { key } => outgoing.members = self.burst(key)?,
            Notice::Batch { key } => {
                let (ids, is_open) = self.set(key)?.unwrap_or_default();
                outgoing.members = self.these(&ids)?;
                let card = SetCard::of(&outgoing.members);
                outgoing.set = Some(card).filter(|card| is_open && !card.members.is_empty());
                shown.extend(outgoing.set.iter().flat_map(|card| card.shown.clone()));
                question = question.filter(|_| outgoing.set.is_some());
            }
            _ => {}
        }
        if let Some(question) = question {
            let (code, card) = self.issue_code(&question, channel, &shown)?;
            outgoing.code = Some(code);
            outgoing.card = card;
        }
        let largest =
            outgoing.members.iter().max_by_key(|it| it.request.amount.map(|it| it.minor()));
        if let Some((service, intent)) =
            channel.parse().ok().zip(outgoing.intent.as_ref().or(largest))
        {
            outgoing.mentions =
                self.policy.to_mention(service, intent, outgoing.notice == Notice::Reminder);
        }
        outgoing.link = outgoing.intent.as_ref().and_then(|it| self.policy.link(&it.request));
        Ok(Some(outgoing))
    }
}

/// What a notice's chat messages are kept under: its intent, its set or its burst.
fn followed(outgoing: &OutgoingNotice) -> &str {
    match &outgoing.notice {
        Notice::Batch { key } | Notice::Burst { key } => key,
        _ => subject(outgoing.intent.as_ref().map(|it| &it.id)),
    }
}

/// The `intent` column is empty for a notice that is about none.
fn subject(about: Option<&IntentId>) -> &str {
    about.map_or("", IntentId::as_str)
}
