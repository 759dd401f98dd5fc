//! Posts to Slack, as a bot or through an incoming webhook.

mod blocks;
mod socket;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, anyhow, ensure};
use async_trait::async_trait;
use hyper_rustls::HttpsConnectorBuilder;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use slack_morphism::{errors::SlackClientError, prelude::*};

use super::{
    chat::{self, ApprovalMessage, Chat, InteractionHandler},
    endpoint::Endpoint,
};
use crate::config::{ChatTable, Config, ConfigError};
use crate::domain::Service;
use crate::gate::Undeliverable;

pub async fn post_to_webhook(
    endpoint: &Endpoint,
    message: &ApprovalMessage,
) -> Result<(), Undeliverable> {
    endpoint.post_json(&blocks::message(message)).await
}

pub struct Bot {
    bot_token: SecretString,
    app_token: SecretString,
    channel: String,
    api_url: String,
    client: OnceLock<SlackHyperClient>,
}

impl Bot {
    pub fn new(config: &Config, table: &ChatTable) -> Result<Self, ConfigError> {
        let api_url = table.api_url.as_ref();
        Ok(Self {
            bot_token: chat::secret(config, Service::Slack, "bot_token", table.bot_token.as_ref())?,
            app_token: chat::secret(config, Service::Slack, "app_token", table.app_token.as_ref())?,
            channel: table.channel.as_ref().map(ToString::to_string).unwrap_or_default(),
            api_url: api_url.map_or("https://slack.com/api".to_owned(), ToString::to_string),
            client: OnceLock::new(),
        })
    }

    /// slack-morphism's default connector cannot reach a server on loopback.
    fn new_client(&self) -> anyhow::Result<SlackHyperClient> {
        let roots = HttpsConnectorBuilder::new()
            .with_provider_and_native_roots(crate::system::http::tls_backend());
        let roots = roots.context("cannot load the system's CA certificates")?;
        let connector =
            SlackClientHyperConnector::with_connector(roots.https_or_http().enable_http1().build());
        Ok(SlackClient::new(connector.with_slack_api_url(&self.api_url)))
    }

    async fn call_as(
        &self,
        token: &SecretString,
        method: &str,
        body: &Value,
    ) -> Result<Value, Undeliverable> {
        let client = match self.client.get() {
            Some(client) => client,
            None => self.new_client().map(|client| self.client.get_or_init(|| client))?,
        };
        let token = api_token(token);
        let api = client.open_session(&token).http_session_api;
        let reply: Value = api.http_post(method, body, None).await.map_err(explain)?;
        // slack-morphism takes any 200 without an `error` for success, even a proxy's own page.
        if reply["ok"] != true {
            return Err(anyhow!("{method} did not answer as Slack does; check api_url").into());
        }
        Ok(reply)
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
        reply_to: Option<&str>,
    ) -> Result<Option<String>, Undeliverable> {
        let mut body = blocks::message(message);
        body["channel"] = self.channel.as_str().into();
        if let Some((channel, ts)) = reply_to.and_then(|it| it.split_once(' '))
            && channel == self.channel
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
        let (bot, app) = (self.bot_token.expose_secret(), self.app_token.expose_secret());
        ensure!(
            !bot.starts_with("xapp-") && !app.starts_with("xoxb-"),
            "the tokens are swapped: bot_token starts with xoxb-, and app_token with xapp-"
        );
        for (key, token, method) in [
            ("bot_token", &self.bot_token, "auth.test"),
            ("app_token", &self.app_token, "apps.connections.open"),
        ] {
            let reply = self.call_as(token, method, &json!({})).await;
            reply.map_err(|failure| anyhow!("{key}: {}", failure.cause))?;
        }
        Ok(())
    }
}

fn api_token(token: &SecretString) -> SlackApiToken {
    SlackApiToken::new(token.expose_secret().into())
}

/// Nothing that was sent may come back in the cause, since it can hold a code or a sign-in link.
/// slack-morphism's own messages quote whole bodies.
fn explain(error: SlackClientError) -> Undeliverable {
    let cause = match &error {
        SlackClientError::ApiError(error) if is_error_name(&error.code) => {
            format!("Slack answered {}{}", error.code, fix(&error.code))
        }
        SlackClientError::RateLimitError(_) => "Slack answered 429, its rate limit".to_owned(),
        SlackClientError::HttpError(error) => format!("Slack answered {}", error.status_code),
        SlackClientError::HttpProtocolError(error) => {
            let first = error.cause.as_deref().map(|it| it as &dyn std::error::Error);
            let root = std::iter::successors(first, |it| it.source()).last();
            let root = root.map(ToString::to_string).unwrap_or_default();
            format!("Slack could not be reached: {root}")
        }
        _ => "the exchange with Slack broke off, or could not be read".to_owned(),
    };
    let retry_after =
        if let SlackClientError::RateLimitError(limit) = error { limit.retry_after } else { None };
    Undeliverable { cause, retry_after }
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
