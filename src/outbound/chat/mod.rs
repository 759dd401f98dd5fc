//! Decides for both Slack and Discord which messages are sent.

mod button;
mod message;
mod wording;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use secrecy::SecretString;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

pub use self::{
    button::{Button, Verb},
    message::{ApprovalMessage, Dialog, Field, PART_UNITS, Reply, SIGN_LABEL, fits},
};
use crate::config::{ChatTable, Config, ConfigError, Reloadable, Secret};
use crate::domain::{Intent, Notice, OutgoingNotice, Receipt, Service, Status, Zone};
use crate::gate::{Channel, Undeliverable};

/// Slack allows a post a second and 50 edits a minute; Discord about five messages in five seconds.
pub const POST_GAP: Duration = Duration::from_millis(1050);
const EDIT_GAP: Duration = Duration::from_millis(1250);
/// Only this many recent messages are edited. Older ones were marked out of date earlier.
const MESSAGES_KEPT_CURRENT: usize = 4;

/// One service's adapter, as a bot or as a webhook.
#[async_trait]
pub trait Chat: Send + Sync {
    /// A bot can edit its messages and hear clicks. A webhook can only post.
    fn is_bot(&self) -> bool;

    /// Returns the message's handle, if it can be edited.
    async fn post(
        &self,
        message: &ApprovalMessage,
        channel: &str,
        reply_to: Option<&str>,
    ) -> Result<Option<String>, Undeliverable>;

    /// Posts out of the channel's sight, under one of its messages. It is false if that cannot be done.
    async fn post_in_thread(
        &self,
        _message: &ApprovalMessage,
        _channel: &str,
        _under: &str,
    ) -> Result<bool, Undeliverable> {
        Ok(false)
    }

    /// A message that can never be edited again counts as edited.
    async fn edit(&self, _handle: &str, _message: &ApprovalMessage) -> Result<(), Undeliverable> {
        Ok(())
    }

    /// Checks the parts of the setup that posting a test message would not exercise.
    async fn check_tokens(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub struct ChatChannel {
    service: Service,
    table: ChatTable,
    zone: Zone,
    chat: Arc<dyn Chat>,
    next_message: Mutex<Instant>,
}

impl ChatChannel {
    pub fn new(service: Service, table: ChatTable, zone: Zone, chat: Arc<dyn Chat>) -> Self {
        Self { service, table, zone, chat, next_message: Mutex::new(Instant::now()) }
    }

    async fn paced<T>(&self, gap: Duration, request: impl Future<Output = T>) -> T {
        let mut next = self.next_message.lock().await;
        sleep_until(*next).await;
        let result = request.await;
        *next = Instant::now() + gap;
        result
    }

    async fn post(
        &self,
        message: &ApprovalMessage,
        reply_to: Option<&String>,
    ) -> Result<Option<String>, Undeliverable> {
        let channel = self.table.channel_for(message.amount);
        let message = message.localized(&self.zone);
        self.paced(POST_GAP, self.chat.post(&message, channel, reply_to.map(String::as_str))).await
    }

    async fn edit(&self, handle: &str, message: &ApprovalMessage) -> Result<(), Undeliverable> {
        self.paced(EDIT_GAP, self.chat.edit(handle, &message.localized(&self.zone))).await
    }

    /// Rewrites the latest of `handles`, or posts the message if there is none.
    async fn keep_current(
        &self,
        message: &ApprovalMessage,
        handles: &[String],
    ) -> Result<Option<String>, Undeliverable> {
        match handles.last() {
            Some(handle) => self.edit(handle, message).await.map(|()| None),
            None => self.post(message, None).await,
        }
    }

    /// Asks in a new message and not in an edit, because only a new message makes a phone ring.
    async fn ask(
        &self,
        outgoing: &OutgoingNotice,
        intent: &Intent,
    ) -> Result<Receipt, Undeliverable> {
        let message = ApprovalMessage::asking(outgoing, intent, self.chat.is_bot());
        let posted = self.post(&message, None).await?;
        // Discord attaches the overflow as a file. On Slack it follows in further messages.
        let overflow = message.overflow.is_some() && self.service == Service::Slack;
        let mut then = Vec::from_iter(overflow.then_some(Notice::Overflow { part: 0 }));
        if !outgoing.messages.is_empty() {
            then.push(Notice::Update);
        }
        Ok(Receipt { message: posted, then })
    }

    /// Checkpoints have a channel of their own, or else go in the thread of an earlier one. This
    /// returns the message that the next ones are to go under, if that is a new one.
    async fn checkpoint(
        &self,
        text: &str,
        earlier: Option<&String>,
    ) -> Result<Option<String>, Undeliverable> {
        let message = ApprovalMessage::checkpoint(text);
        if let Some(own) = &self.table.checkpoint_channel {
            return self
                .paced(POST_GAP, self.chat.post(&message, &own.0, None))
                .await
                .map(|_| None);
        }
        let channel = self.table.channel_for(None);
        if let Some(earlier) = earlier
            && self.paced(POST_GAP, self.chat.post_in_thread(&message, channel, earlier)).await?
        {
            return Ok(None);
        }
        self.post(&message, None).await
    }

    async fn update(&self, messages: &[String], intent: &Intent) -> Result<(), Undeliverable> {
        if !self.chat.is_bot() && !intent.status().is_waiting() {
            self.post(&ApprovalMessage::following(intent), None).await?;
        }
        // While the intent needs a person, the newest message holds the code and is left alone.
        let skipped = usize::from(intent.status() == Status::AwaitingApproval);
        if intent.status() == Status::Unknown && self.chat.is_bot() {
            let first = messages.first().filter(|_| intent.was_held()).map(std::slice::from_ref);
            if let Some(first) = first {
                self.keep_current(&ApprovalMessage::following(intent), first).await?;
            }
            return Ok(());
        }
        for handle in messages.iter().rev().skip(skipped).take(MESSAGES_KEPT_CURRENT) {
            self.edit(handle, &ApprovalMessage::following(intent)).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Channel for ChatChannel {
    fn name(&self) -> &'static str {
        self.service.as_str()
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    async fn deliver(&self, outgoing: &OutgoingNotice) -> Result<Receipt, Undeliverable> {
        let (mut receipt, latest) = (Receipt::default(), outgoing.messages.last());
        match (&outgoing.notice, &outgoing.intent) {
            (Notice::Approval, Some(intent)) => return self.ask(outgoing, intent).await,
            (Notice::Unknown, Some(intent)) => {
                receipt.message =
                    self.post(&ApprovalMessage::unknown(outgoing, intent), None).await?
            }
            (Notice::Burst { .. }, _) if outgoing.members.is_empty() && latest.is_none() => {}
            (Notice::Burst { key }, _) => {
                receipt.message = self
                    .keep_current(&ApprovalMessage::burst(outgoing, key), &outgoing.messages)
                    .await?
            }
            (Notice::Batch { key }, _) => {
                // A new code comes in a new message, and a decision rewrites the last one.
                let handles = if outgoing.set.is_some() { &[][..] } else { &outgoing.messages };
                receipt.message = self
                    .keep_current(&ApprovalMessage::set(outgoing, key, self.chat.is_bot()), handles)
                    .await?;
            }
            (Notice::Update, Some(intent)) => self.update(&outgoing.messages, intent).await?,
            (Notice::Overflow { part }, Some(intent)) => {
                if let Some((message, is_last)) = ApprovalMessage::overflow_part(intent, *part) {
                    self.post(&message, latest).await?;
                    receipt.then.extend((!is_last).then_some(Notice::Overflow { part: part + 1 }));
                }
            }
            (Notice::Expired, Some(intent)) => {
                drop(self.post(&ApprovalMessage::expired(outgoing, intent), None).await?)
            }
            (Notice::Checkpoint { text }, _) => {
                receipt.message = self.checkpoint(text, latest).await?
            }
            _ => drop(self.post(&ApprovalMessage::announcing(outgoing), latest).await?),
        }
        Ok(receipt)
    }

    async fn check(&self) -> anyhow::Result<()> {
        self.chat.check_tokens().await?;
        let (test, mut channels) = (ApprovalMessage::test(), self.table.channels());
        channels.insert(self.table.channel_for(None));
        for channel in channels {
            let post = async |reply_to: Option<&str>| {
                let posted = self.paced(POST_GAP, self.chat.post(&test, channel, reply_to)).await;
                posted.map_err(|failure| {
                    anyhow::anyhow!(
                        "{}{}",
                        failure.cause,
                        if self.table.routes.is_empty() {
                            String::new()
                        } else {
                            format!(" (in {channel})")
                        }
                    )
                })
            };
            // On Discord, a reply takes a permission of its own.
            if let (Some(first), Service::Discord) = (post(None).await?, self.service) {
                post(Some(&first)).await?;
            }
        }
        Ok(())
    }
}

/// Reads one of a chat table's secrets. The configuration has made sure that it is there.
pub fn secret(
    config: &Config,
    service: Service,
    key: &str,
    secret: Option<&Secret>,
) -> Result<Reloadable<SecretString>, ConfigError> {
    let Some(Secret(setting)) = secret else {
        return Ok(Reloadable::fixed(SecretString::default()));
    };
    config.secret(&["channels", service.as_str(), key], setting)
}
