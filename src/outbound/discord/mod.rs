//! Posts to Discord, as a bot or through a webhook.

mod embeds;
mod gateway;
mod interactions;

use std::sync::Arc;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use reqwest::{
    Method, RequestBuilder,
    multipart::{Form, Part},
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::{
    chat::{self, ApprovalMessage, Chat, InteractionHandler},
    endpoint::{Endpoint, send},
};
use crate::config::{ChatTable, Config, ConfigError, Reloadable};
use crate::domain::Service;
use crate::gate::Undeliverable;
use crate::system::http::Address;

const UNKNOWN_MESSAGE: &str = "error 10008";
const CANNOT_REPLY: &str = "error 160002";

pub async fn post_to_webhook(
    endpoint: &Endpoint,
    message: &ApprovalMessage,
) -> Result<(), Undeliverable> {
    // Without `wait`, Discord answers 204 even for a message that it then drops.
    let request = endpoint.request(Method::POST, "").await?.query(&[("wait", "true")]);
    exchange(with_message(request, embeds::message(message), message)).await.map(drop)
}

pub struct Bot {
    token: Reloadable<SecretString>,
    api: Endpoint,
}

impl Bot {
    pub fn new(config: &Config, table: &ChatTable) -> Result<Self, ConfigError> {
        // People give the address with or without the API's own path.
        let written =
            table.api_url.as_ref().map_or("https://discord.com".to_owned(), ToString::to_string);
        let origin: Address = written.trim_end_matches("/v10").trim_end_matches("/api").parse()?;
        Ok(Self {
            token: chat::secret(config, Service::Discord, "bot_token", table.bot_token.as_ref())?,

            api: Endpoint::new(origin),
        })
    }

    fn token(&self) -> String {
        self.token.get().expose_secret().trim_start_matches("Bot ").to_owned()
    }

    async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let token = self.token();
        let agent = concat!("DiscordBot (countersign, ", env!("CARGO_PKG_VERSION"), ")");
        let request = self.api.request(method, &format!("/api/v10{path}")).await?;
        Ok(request.header("authorization", format!("Bot {token}")).header("user-agent", agent))
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> anyhow::Result<()> {
        let request = self.request(method, path).await?.json(body);
        exchange(request).await.map(drop).map_err(|failure| anyhow!(failure.cause))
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
        let messages = format!("/channels/{channel}/messages");
        let post = async |reply_to: Option<&str>| {
            let mut body = embeds::message(message);
            if let Some(id) = reply_to.and_then(|it| it.strip_prefix(&messages)?.strip_prefix('/'))
            {
                body["message_reference"] = json!({"message_id": id, "fail_if_not_exists": false});
            }
            exchange(with_message(self.request(Method::POST, &messages).await?, body, message))
                .await
        };
        let posted = match post(reply_to).await {
            // An alert must arrive, even if it cannot be a reply.
            Err(failure) if failure.cause.contains(CANNOT_REPLY) && message.needs_attention => {
                tokio::time::sleep(chat::POST_GAP).await;
                post(None).await?
            }
            posted => posted?,
        };
        let id = posted["id"].as_str().context("the reply was not Discord's; check api_url")?;
        let handle = format!("{messages}/{id}");
        if posted["embeds"] == json!([]) {
            // It will be posted again, and what is left of it would only mislead.
            let _ = exchange(self.request(Method::DELETE, &handle).await?).await;
            return Err(anyhow!(
                "Discord dropped the message's details; give the bot Embed Links in the channel"
            )
            .into());
        }
        Ok(Some(handle))
    }

    async fn edit(&self, handle: &str, message: &ApprovalMessage) -> Result<(), Undeliverable> {
        let request = self.request(Method::PATCH, handle).await?.json(&embeds::message(message));
        match exchange(request).await {
            Err(failure) if !failure.cause.contains(UNKNOWN_MESSAGE) => Err(failure),
            _ => Ok(()),
        }
    }

    async fn listen(self: Arc<Self>, handler: Arc<InteractionHandler>) -> anyhow::Result<()> {
        gateway::listen(self, handler).await
    }

    async fn check_tokens(&self) -> anyhow::Result<()> {
        let request = self.request(Method::GET, "/applications/@me").await?;
        let application =
            exchange(request).await.map_err(|failure| anyhow!("bot_token: {}", failure.cause))?;
        anyhow::ensure!(
            application["interactions_endpoint_url"].as_str().is_none_or(str::is_empty),
            "the app has an Interactions Endpoint URL, so clicks would go there; clear it in the developer portal"
        );
        Ok(())
    }
}

fn with_message(
    request: RequestBuilder,
    mut body: Value,
    message: &ApprovalMessage,
) -> RequestBuilder {
    let Some(overflow) = embeds::left_over(message) else {
        return request.json(&body);
    };
    body["attachments"] = json!([{"id": 0, "filename": "in-full.txt"}]);
    let file = Part::text(overflow).file_name("in-full.txt");
    request.multipart(Form::new().text("payload_json", body.to_string()).part("files[0]", file))
}

async fn exchange(request: RequestBuilder) -> Result<Value, Undeliverable> {
    let response = send(request).await?;
    let (status, code) = (response.status.as_u16(), response.body["code"].as_u64().unwrap_or(0));
    let fix = match (status, code) {
        (401, _) => "; use the token from the app's Bot page, not its client secret or public key",
        (_, 10003) => "; check the channel's id",
        (_, 50001) => {
            "; the bot is not in the channel. Invite it with the bot and applications.commands scopes, and let it view the channel"
        }
        (_, 160_002) => "; give the bot Read Message History in the channel",
        (_, 50013) => {
            "; the bot lacks a permission there: Send Messages, Embed Links or Attach Files"
        }
        _ => "",
    };
    response.success().map_err(|failure| Undeliverable {
        cause: format!("Discord answered {status}, error {code}{fix}"),
        ..failure
    })
}
