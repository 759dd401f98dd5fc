//! Posts to Discord, as a bot or through a webhook.
//!
//! serenity builds each body. They go out over the gateway's own HTTP client, because serenity's
//! either waits out a 429 by itself or loses its `Retry-After`, and the outbox must know it.

mod embeds;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use reqwest::{
    Method, RequestBuilder,
    multipart::{Form, Part},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Value, json};
use serenity::all::{
    ApplicationId, CreateAttachment, CreateInteractionResponse, CreateInteractionResponseMessage,
    CreateMessage, CreateThread, Interaction, MessageReference,
};

pub use self::embeds::{AMOUNT, INPUT};
use crate::config::{ChatTable, Config, ConfigError, Reloadable};
use crate::domain::Service;
use crate::gate::Undeliverable;
use crate::outbound::{
    chat::{self, ApprovalMessage, Chat, Dialog, Reply},
    endpoint::{Endpoint, send},
};
use crate::system::http::Address;

/// The channel or the message is gone, or is another app's, so the same edit would fail for ever.
const LASTING_EDIT_ERRORS: [&str; 3] = ["error 10003", "error 10008", "error 50005"];
/// The message is gone, the thread is locked, or the bot may not use threads.
const LASTING_THREAD_ERRORS: [&str; 5] =
    ["error 10003", "error 10008", "error 50001", "error 50013", "error 160005"];
const HAS_A_THREAD: &str = "error 160004";
const OVERFLOW_FILE: &str = "in-full.txt";
const CANNOT_REPLY: &str = "error 160002";

pub async fn post_to_webhook(
    endpoint: &Endpoint,
    message: &ApprovalMessage,
) -> Result<(), Undeliverable> {
    // Without `wait`, Discord answers 204 even for a message that it then drops.
    // Without `with_components`, a webhook that no app owns loses the link's button.
    let options = [("wait", "true"), ("with_components", "true")];
    let request = endpoint.request(Method::POST, "").await?.query(&options);
    exchange(with_message(request, embeds::message(message), message)).await.map(drop)
}

pub struct Bot {
    token: Reloadable<SecretString>,
    api: Endpoint,
    /// This is set if `api_url` takes the place of Discord.
    pub redirected_to: Option<Address>,
}

impl Bot {
    pub fn new(config: &Config, table: &ChatTable) -> Result<Self, ConfigError> {
        // People give the address with or without the API's own path.
        let written =
            table.api_url.as_ref().map_or("https://discord.com".to_owned(), ToString::to_string);
        let origin: Address = written.trim_end_matches("/v10").trim_end_matches("/api").parse()?;
        Ok(Self {
            token: chat::secret(config, Service::Discord, "bot_token", table.bot_token.as_ref())?,
            redirected_to: table.api_url.is_some().then(|| origin.clone()),
            api: Endpoint::new(origin),
        })
    }

    pub fn token(&self) -> String {
        self.token.get().expose_secret().trim_start_matches("Bot ").to_owned()
    }

    async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let token = self.token();
        let agent = concat!("DiscordBot (countersign, ", env!("CARGO_PKG_VERSION"), ")");
        let request = self.api.request(method, &format!("/api/v10{path}")).await?;
        Ok(request.header("authorization", format!("Bot {token}")).header("user-agent", agent))
    }

    pub async fn register_commands(&self, application: ApplicationId) -> anyhow::Result<()> {
        let path = format!("/applications/{application}/commands");
        self.call(Method::PUT, &path, [embeds::command()]).await
    }

    pub async fn open_dialog(
        &self,
        interaction: &Interaction,
        dialog: &Dialog,
    ) -> anyhow::Result<()> {
        self.respond(interaction, CreateInteractionResponse::Modal(embeds::dialog(dialog))).await
    }

    /// Promises a reply that only the sender will see.
    pub async fn acknowledge(&self, interaction: &Interaction) -> anyhow::Result<()> {
        let private = CreateInteractionResponseMessage::new().ephemeral(true);
        self.respond(interaction, CreateInteractionResponse::Defer(private)).await
    }

    pub async fn reply(&self, interaction: &Interaction, reply: &Reply) -> anyhow::Result<()> {
        let (application, token) = (interaction.application_id(), interaction.token());
        let path = format!("/webhooks/{application}/{token}/messages/@original");
        self.call(Method::PATCH, &path, embeds::reply(reply)).await
    }

    async fn respond(
        &self,
        interaction: &Interaction,
        response: CreateInteractionResponse,
    ) -> anyhow::Result<()> {
        let path = format!("/interactions/{}/{}/callback", interaction.id(), interaction.token());
        self.call(Method::POST, &path, response).await
    }

    async fn call(&self, method: Method, path: &str, body: impl Serialize) -> anyhow::Result<()> {
        let request = self.request(method, path).await?.json(&body);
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
            let id = reply_to.and_then(|handle| handle.strip_prefix(&messages)?.strip_prefix('/'));
            if let (Ok(channel), Some(Ok(id))) = (channel.parse(), id.map(str::parse)) {
                let earlier = MessageReference::new(Default::default(), channel).message_id(id);
                body = body.reference_message(earlier.fail_if_not_exists(false));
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

    /// A thread is a channel that has the id of the message that it was started from.
    async fn post_in_thread(
        &self,
        message: &ApprovalMessage,
        channel: &str,
        under: &str,
    ) -> Result<bool, Undeliverable> {
        let Some(thread) = under.strip_prefix(&format!("/channels/{channel}/messages/")) else {
            return Ok(false);
        };
        let start = self.request(Method::POST, &format!("{under}/threads")).await?;
        let posted = match exchange(start.json(&CreateThread::new(&message.title))).await {
            Err(failure) if !failure.cause.contains(HAS_A_THREAD) => Err(failure),
            _ => self.post(message, thread, None).await,
        };
        match posted {
            Err(failure) if LASTING_THREAD_ERRORS.iter().any(|it| failure.cause.contains(it)) => {
                Ok(false)
            }
            posted => posted.map(|_| true),
        }
    }

    async fn edit(&self, handle: &str, message: &ApprovalMessage) -> Result<(), Undeliverable> {
        let request = self.request(Method::PATCH, handle).await?.json(&embeds::edit(message));
        match exchange(request).await {
            Err(failure) if LASTING_EDIT_ERRORS.iter().any(|it| failure.cause.contains(it)) => {
                Ok(())
            }
            edited => edited.map(drop),
        }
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
    body: CreateMessage,
    message: &ApprovalMessage,
) -> RequestBuilder {
    let Some(overflow) = embeds::left_over(message) else {
        return request.json(&body);
    };
    let body = json!(body.add_file(CreateAttachment::bytes([], OVERFLOW_FILE)));
    let file = Part::text(overflow).file_name(OVERFLOW_FILE);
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
