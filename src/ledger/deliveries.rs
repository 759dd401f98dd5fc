//! Hands notices to a channel, and keeps what came of each try.

use std::time::Duration;

use serde::Serialize;

use super::{
    handles::{Ledger, Queries},
    run::{consult, tell},
    store::{Result, Tx},
    tables::{
        chat_cards, codes,
        outbox::{self, Queued},
    },
};
use crate::domain::{
    Code, Draft, Event, IntentId, Notice, OutgoingNotice, Period, Receipt, SentCode,
    notices::{
        EVENTS, announce,
        compose::{Asking, Compose},
    },
};
use crate::system::random;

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
        let name = channel.to_owned();
        if self.fetch(move |now| outbox::next_due(&name, now)).await?.is_none() {
            return Ok(None);
        }
        let channel = channel.to_owned();
        self.write_durably(move |tx| {
            let due = tx.get(outbox::next_due(&channel, tx.now))?;
            due.map(|queued| take(tx, queued)).transpose()
        })
        .await
    }

    pub async fn delivered(
        &self,
        channel: &'static str,
        outgoing: OutgoingNotice,
        receipt: Receipt,
    ) -> Result<()> {
        self.write_durably(move |tx| {
            outbox::delete(tx, &outgoing.id)?;
            if let Some(message) = &receipt.message {
                let key = followed(&outgoing, channel);
                if matches!(outgoing.notice, Notice::Checkpoint { .. }) {
                    chat_cards::delete(tx, &key)?;
                }
                chat_cards::insert(tx, &key, channel, message)?;
            }
            let Some(intent) = &outgoing.intent else { return Ok(()) };
            tell(tx, |decider| {
                if outgoing.code.is_some() || outgoing.sign_url.is_some() {
                    let mut details = Draft::of("channel", channel)
                        .attach("shown", &intent.findings)
                        .attach("facts", &intent.request.facts);
                    if outgoing.code.is_none() {
                        details = details.with("note", "a link to sign it, with no code");
                    }
                    decider.record(Some(intent), Event::CodeSent, details);
                }
                for notice in &receipt.then {
                    announce::queue(decider, channel, Some(&intent.id), notice);
                }
            })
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
            outbox::delete_if_failing(tx, &outgoing.id, EVENTS, EVENT_LIFE.before(tx.now))?;
            outbox::note_failure(tx, &outgoing.id, &error)?;
            outbox::put_off(tx, &outgoing.id, Period(wait), 0)
        })
        .await
    }
}

impl Queries {
    /// The channels that have yet to get a code about this intent, or about none.
    pub async fn undelivered(&self, about: Option<&IntentId>) -> Result<Vec<Undelivered>> {
        let id = about.cloned();
        let mut waiting = self.fetch(move |_| outbox::about(id.as_ref())).await?;
        waiting.retain(|queued| queued.notice.question(about).is_some());
        waiting.dedup_by(|one, other| one.channel == other.channel);
        let undelivered = |Queued { channel, last_error, .. }| Undelivered { channel, last_error };
        Ok(waiting.into_iter().map(undelivered).collect())
    }
}

fn take(tx: &mut Tx, queued: Queued) -> Result<OutgoingNotice> {
    let Queued { id, channel, about, notice, attempts, .. } = queued;
    outbox::put_off(tx, &id, SENDING_TIME, 1)?;
    let compose = Compose { id, channel: channel.clone(), about, notice };
    let ((mut outgoing, asking), _) = consult(tx, &compose)?;
    outgoing.attempt = attempts.saturating_add(1);
    outgoing.messages = tx.get(chat_cards::on_channel(&followed(&outgoing, &channel), &channel))?;
    if let Some(Asking { question, shown }) = asking {
        let code = Code::from_random(random::bytes());
        let shown = serde_json::to_string(&shown)?;
        let sent = SentCode::new(&code, &question, random::token(), &channel, shown);
        codes::insert(tx, &question, &sent)?;
        outgoing.ask(&question, code, sent.card(), tx.policy);
    }
    Ok(outgoing)
}

/// What a notice's chat messages are kept under: its intent, its set, its burst or the checkpoints.
fn followed(outgoing: &OutgoingNotice, channel: &str) -> String {
    match &outgoing.notice {
        Notice::Batch { key } | Notice::Burst { key } => key.clone(),
        Notice::Checkpoint { .. } => format!("checkpoints on {channel}"),
        _ => outbox::subject(outgoing.intent.as_ref().map(|intent| &intent.id)).to_owned(),
    }
}
