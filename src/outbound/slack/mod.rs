//! Posts to Slack, as a bot or through an incoming webhook.

mod blocks;
mod connector;

use anyhow::{anyhow, ensure};
use async_trait::async_trait;
use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use slack_morphism::{errors::SlackClientError, prelude::*};

pub use self::blocks::{AMOUNT, INPUT};
use self::connector::{Connector, undeliverable};
use crate::config::{ChatTable, Config, ConfigError, Reloadable};
use crate::domain::Service;
use crate::gate::Undeliverable;
use crate::outbound::{
    chat::{self, ApprovalMessage, Chat, Dialog, Reply},
    endpoint::Endpoint,
};

/// With this, Slack makes no links or mentions out of the text.
const NO_PARSING: &str = "none";
/// After any of these, the same edit would fail for ever.
const LASTING_EDIT_ERRORS: [&str; 4] =
    ["message_not_found", "cant_update_message", "edit_window_closed", "channel_not_found"];

pub async fn post_to_webhook(
    endpoint: &Endpoint,
    message: &ApprovalMessage,
) -> Result<(), Undeliverable> {
    endpoint.post_json(&for_a_webhook(blocks::message(message))).await
}

/// The library's request for a webhook lacks the fields that keep text inert.
fn for_a_webhook(content: SlackMessageContent) -> Value {
    let mut body = json!(content);
    body["parse"] = NO_PARSING.into();
    body["unfurl_links"] = false.into();
    body["unfurl_media"] = false.into();
    body
}

pub struct Bot {
    bot_token: Reloadable<SecretString>,
    app_token: Reloadable<SecretString>,
    client: SlackClient<Connector>,
}

/// A dialog's submission has no `response_url`, so its reply goes to the channel, privately.
pub enum ReplyTo {
    Url(SlackResponseUrl),
    Channel(SlackChannelId),
}

impl Bot {
    pub fn new(config: &Config, table: &ChatTable) -> Result<Self, ConfigError> {
        let api_url = table.api_url.clone().map_or_else(|| "https://slack.com/api".parse(), Ok)?;
        Ok(Self {
            bot_token: chat::secret(config, Service::Slack, "bot_token", table.bot_token.as_ref())?,
            app_token: chat::secret(config, Service::Slack, "app_token", table.app_token.as_ref())?,
            client: SlackClient::new(Connector(Endpoint::new(api_url))),
        })
    }

    pub async fn socket_url(&self) -> anyhow::Result<Url> {
        let token = current(&self.app_token);
        let request = SlackApiAppsConnectionOpenRequest::new();
        let opened = self.client.open_session(&token).apps_connections_open(&request).await;
        Ok(opened.map_err(|error| anyhow!("app_token: {}", undeliverable(error).cause))?.url.0)
    }

    pub async fn open_dialog(
        &self,
        trigger: SlackTriggerId,
        dialog: &Dialog,
        channel: &SlackChannelId,
    ) -> Result<(), Undeliverable> {
        let token = current(&self.bot_token);
        let request = SlackApiViewsOpenRequest::new(trigger, blocks::dialog(dialog, channel));
        self.client.open_session(&token).views_open(&request).await.map(drop).map_err(undeliverable)
    }

    pub async fn reply(
        &self,
        user: SlackUserId,
        reply: &Reply,
        to: ReplyTo,
    ) -> Result<(), Undeliverable> {
        let content = blocks::reply(reply);
        match to {
            ReplyTo::Url(url) => {
                let mut body = for_a_webhook(content);
                body["response_type"] = json!(SlackMessageResponseType::Ephemeral);
                // A reply to a click would otherwise take the message's place.
                body["replace_original"] = false.into();
                let address = url.0.as_str().parse().map_err(anyhow::Error::from)?;
                Endpoint::new(address).post_json(&body).await
            }
            ReplyTo::Channel(channel) => {
                let token = current(&self.bot_token);
                let request = SlackApiChatPostEphemeralRequest::new(channel, user, content)
                    .with_parse(NO_PARSING.into());
                let posted = self.client.open_session(&token).chat_post_ephemeral(&request).await;
                posted.map(drop).map_err(undeliverable)
            }
        }
    }
}

/// A token in a file can be replaced while the gateway runs.
fn current(token: &Reloadable<SecretString>) -> SlackApiToken {
    SlackApiToken::new(token.get().expose_secret().into())
}

#[async_trait]
impl Chat for Bot {
    fn is_bot(&self) -> bool {
        true
    }

    async fn post(
        &self,
        message: &ApprovalMessage,
        channel: &str,
        reply_to: Option<&str>,
    ) -> Result<Option<String>, Undeliverable> {
        let mut request =
            SlackApiChatPostMessageRequest::new(channel.into(), blocks::message(message))
                .with_parse(NO_PARSING.into())
                .with_unfurl_links(false)
                .with_unfurl_media(false);
        if let Some((thread_channel, ts)) = reply_to.and_then(|handle| handle.split_once(' '))
            && thread_channel == channel
        {
            request =
                request.with_thread_ts(ts.into()).with_reply_broadcast(message.needs_attention);
        }
        let token = current(&self.bot_token);
        let posted = self.client.open_session(&token).chat_post_message(&request).await;
        let posted = posted.map_err(undeliverable)?;
        Ok(Some(format!("{} {}", posted.channel, posted.ts)))
    }

    async fn post_in_thread(
        &self,
        message: &ApprovalMessage,
        channel: &str,
        under: &str,
    ) -> Result<bool, Undeliverable> {
        if under.split(' ').next() != Some(channel) {
            return Ok(false);
        }
        self.post(message, channel, Some(under)).await.map(|_| true)
    }

    async fn edit(&self, handle: &str, message: &ApprovalMessage) -> Result<(), Undeliverable> {
        let (channel, ts) = handle.split_once(' ').unwrap_or_default();
        let request =
            SlackApiChatUpdateRequest::new(channel.into(), blocks::message(message), ts.into())
                .with_parse(NO_PARSING.into());
        let token = current(&self.bot_token);
        match self.client.open_session(&token).chat_update(&request).await {
            Err(SlackClientError::ApiError(error))
                if LASTING_EDIT_ERRORS.contains(&&*error.code) =>
            {
                Ok(())
            }
            edited => edited.map(drop).map_err(undeliverable),
        }
    }

    async fn check_tokens(&self) -> anyhow::Result<()> {
        let (bot, app) = (current(&self.bot_token), current(&self.app_token));
        ensure!(
            !bot.token_value.0.starts_with("xapp-") && !app.token_value.0.starts_with("xoxb-"),
            "the tokens are swapped: bot_token starts with xoxb-, and app_token with xapp-"
        );
        let tested = self.client.open_session(&bot).auth_test().await;
        tested.map_err(|error| anyhow!("bot_token: {}", undeliverable(error).cause))?;
        self.socket_url().await.map(drop)
    }
}
