//! Posts to Slack, as a bot or through an incoming webhook.

mod blocks;
mod socket;

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    chat::{self, ApprovalMessage, Chat, InteractionHandler},
    endpoint::{Endpoint, send},
};
use crate::config::{ChatTable, Config, ConfigError, Reloadable};
use crate::domain::Service;
use crate::gate::Undeliverable;

pub async fn post_to_webhook(
    endpoint: &Endpoint,
    message: &ApprovalMessage,
) -> Result<(), Undeliverable> {
    endpoint.post_json(&blocks::message(message)).await
}

pub struct Bot {
    bot_token: Reloadable<SecretString>,
    app_token: Reloadable<SecretString>,
    api: Endpoint,
}

impl Bot {
    pub fn new(config: &Config, table: &ChatTable) -> Result<Self, ConfigError> {
        let api_url = table.api_url.clone().map_or_else(|| "https://slack.com/api".parse(), Ok)?;
        Ok(Self {
            bot_token: chat::secret(config, Service::Slack, "bot_token", table.bot_token.as_ref())?,
            app_token: chat::secret(config, Service::Slack, "app_token", table.app_token.as_ref())?,
            api: Endpoint::new(api_url),
        })
    }

    async fn socket_url(&self) -> anyhow::Result<String> {
        let opened = self.call_as(&self.app_token, "apps.connections.open", &json!({})).await;
        let opened = opened.map_err(|failure| anyhow!("app_token: {}", failure.cause))?;
        Ok(opened["url"].as_str().context("Slack gave no address for its socket")?.to_owned())
    }

    /// Nothing that was sent may come back in the cause, since it can hold a code or a sign-in link.
    async fn call_as(
        &self,
        token: &Reloadable<SecretString>,
        method: &str,
        body: &Value,
    ) -> Result<Value, Undeliverable> {
        let request = self.api.request(Method::POST, &format!("/{method}")).await?;
        let request = request.header("content-type", "application/json; charset=utf-8");
        let request = request.bearer_auth(token.get().expose_secret()).json(body);
        let reply = send(request).await.context("Slack could not be reached")?.success()?;
        match reply["error"].as_str().filter(|code| is_error_name(code)) {
            _ if reply["ok"] == true => Ok(reply),
            Some(code) => Err(anyhow!("Slack answered {code}{}", fix(code)).into()),
            None => Err(anyhow!("{method} did not answer as Slack does; check api_url").into()),
        }
    }

    async fn call(&self, method: &str, body: &Value) -> Result<Value, Undeliverable> {
        self.call_as(&self.bot_token, method, body).await
    }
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
        let mut body = blocks::message(message);
        body["channel"] = channel.into();
        if let Some((thread_channel, ts)) = reply_to.and_then(|it| it.split_once(' '))
            && thread_channel == channel
        {
            body["thread_ts"] = ts.into();
            body["reply_broadcast"] = message.needs_attention.into();
        }
        let posted = self.call("chat.postMessage", &body).await?;
        let handle = posted["channel"].as_str().zip(posted["ts"].as_str());
        Ok(handle.map(|(channel, ts)| format!("{channel} {ts}")))
    }

    async fn edit(&self, handle: &str, message: &ApprovalMessage) -> Result<(), Undeliverable> {
        let (channel, ts) = handle.split_once(' ').unwrap_or_default();
        let mut update = blocks::message(message);
        (update["channel"], update["ts"]) = (channel.into(), ts.into());
        match self.call("chat.update", &update).await {
            Err(failure) if !failure.cause.contains("message_not_found") => Err(failure),
            _ => Ok(()),
        }
    }

    async fn listen(self: Arc<Self>, handler: Arc<InteractionHandler>) -> anyhow::Result<()> {
        socket::listen(self, handler).await
    }

    async fn check_tokens(&self) -> anyhow::Result<()> {
        let (bot, app) = (self.bot_token.get(), self.app_token.get());
        ensure!(
            !bot.expose_secret().starts_with("xapp-") && !app.expose_secret().starts_with("xoxb-"),
            "the tokens are swapped: bot_token starts with xoxb-, and app_token with xapp-"
        );
        let tested = self.call("auth.test", &json!({})).await;
        tested.map_err(|failure| anyhow!("bot_token: {}", failure.cause))?;
        self.socket_url().await.map(drop)
    }
}

fn is_error_name(code: &str) -> bool {
    code.len() <= 64 && code.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}

fn fix(code: &str) -> &'static str {
    match code {
        "not_in_channel" => "; the bot is not in the channel, so type /invite @Countersign there",
        "channel_not_found" => {
            "; check the channel's id, and if it is private, invite the bot to it"
        }
        "missing_scope" => {
            "; the bot needs chat:write and commands, and the app token connections:write. Add the scope and reinstall the app"
        }
        "invalid_auth" | "not_authed" | "token_revoked" | "account_inactive" => {
            "; copy the token again from the app's settings"
        }
        "not_allowed_token_type" => "; bot_token starts with xoxb-, and app_token with xapp-",
        _ => "",
    }
}
