//! Receives clicks, dialogs and commands over Discord's WebSocket, which Discord calls a gateway.

use std::{sync::Arc, time::Duration};

use anyhow::{anyhow, ensure};
use async_trait::async_trait;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use serenity::all::{
    ActionRowComponent, ClientBuilder, CommandDataOptionValue, CommandInteraction, ConnectionStage,
    Context, EventHandler, GatewayIntents, HttpBuilder, Interaction, ModalInteraction, Ready,
    ResumedEvent, ShardStageUpdateEvent,
};

use futures_util::TryFutureExt;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Bot, embeds};
use crate::outbound::channels::chat::{Button, Chat, Command, InteractionHandler, Opening, Typed};

/// serenity uses this when it cannot ask for the gateway's address.
const FALLBACK_URL: &str = "wss://gateway.discord.gg";
/// serenity gets this long to connect or resume, before it is started afresh with the token as it is then.
const CONNECT_WAIT: Duration = Duration::from_secs(30);
const REGISTER_ATTEMPTS: u32 = 10;
const DEFERRED_REPLY: u8 = 5;
const DIALOG: u8 = 9;
const ONLY_FOR_THEM: u8 = 64;

#[derive(Clone)]
struct Listener {
    bot: Arc<Bot>,
    handler: Arc<InteractionHandler>,
    is_connected: watch::Sender<bool>,
}

enum Input {
    Click(Button),
    Command(Command),
}

pub async fn listen(bot: Arc<Bot>, handler: Arc<InteractionHandler>) -> anyhow::Result<()> {
    // serenity would retry a refused token or an unreachable service for ever, without a word.
    bot.check_tokens().await?;
    let mut http = HttpBuilder::new(bot.token.get().expose_secret());
    if let Some(address) = &bot.redirected_to {
        // With its rate limiter on, serenity ignores the proxy.
        http = http.proxy(address.to_string()).ratelimiter_disabled(true);
    }
    let builder = ClientBuilder::new_with_http(http.build(), GatewayIntents::empty());
    let (is_connected, mut connection) = watch::channel(false);
    let mut client =
        builder.event_handler(Listener { bot: bot.clone(), handler, is_connected }).await?;
    let has_fallen_back = *client.ws_url.lock().await == FALLBACK_URL;
    ensure!(
        !(has_fallen_back && bot.redirected_to.is_some()),
        "api_url did not say where its gateway is"
    );
    let given_up = async {
        while let Ok(Ok(())) =
            timeout(CONNECT_WAIT, connection.wait_for(|it| *it).map_ok(drop)).await
        {
            let _ = connection.wait_for(|it| !it).await;
        }
    };
    tokio::select! {
        ended = client.start() => ended?,
        () = given_up => {}
    }
    Err(anyhow!("Discord's socket was closed, and could not be opened again"))
}

#[async_trait]
impl EventHandler for Listener {
    async fn shard_stage_update(&self, _: Context, event: ShardStageUpdateEvent) {
        if event.new != ConnectionStage::Connected && self.is_connected.send_replace(false) {
            self.handler.disconnected("Discord's socket was closed");
        }
    }

    async fn resume(&self, _: Context, _: ResumedEvent) {
        self.is_connected.send_replace(true);
        self.handler.connected();
    }

    async fn ready(&self, _: Context, ready: Ready) {
        self.is_connected.send_replace(true);
        self.handler.connected();
        let path = format!("/applications/{}/commands", ready.application.id);
        for attempt in 0..REGISTER_ATTEMPTS {
            let Err(error) = self.bot.call(Method::PUT, &path, &embeds::commands()).await else {
                return;
            };
            tracing::warn!(channel = "discord", "cannot register /countersign: {error:#}");
            sleep(Duration::from_secs(1 << attempt)).await;
        }
    }

    async fn interaction_create(&self, _: Context, interaction: Interaction) {
        let (user, input) = match &interaction {
            Interaction::Component(it) => {
                (it.user.id, Button::parse(&it.data.custom_id).map(Input::Click))
            }
            Interaction::Modal(it) => (it.user.id, submitted(it).map(Input::Command)),
            Interaction::Command(it) => (it.user.id, Some(Input::Command(typed(it)))),
            _ => return,
        };
        let Some(input) = input else { return };
        let event = interaction.id().to_string();
        self.handler.take(&event, self.clone().answer(interaction, user.to_string(), input));
    }
}

impl Listener {
    async fn answer(
        self,
        interaction: Interaction,
        user: String,
        input: Input,
    ) -> anyhow::Result<()> {
        let (id, token) = (interaction.id(), interaction.token());
        let acknowledge = async |kind: u8, data: Value| {
            let callback = format!("/interactions/{id}/{token}/callback");
            self.bot.call(Method::POST, &callback, &json!({"type": kind, "data": data})).await
        };
        let command = match input {
            Input::Command(command) => command,
            Input::Click(button) => match self.handler.click(&user, button).await {
                Opening::Dialog(dialog) => {
                    return acknowledge(DIALOG, embeds::dialog(&dialog)).await;
                }
                Opening::Command(command) => command,
            },
        };
        // Only one session can acknowledge an interaction, so only one goes on to act on it.
        acknowledge(DEFERRED_REPLY, json!({"flags": ONLY_FOR_THEM})).await?;
        let reply = embeds::reply(&self.handler.run(&user, command).await);
        let original =
            format!("/webhooks/{}/{token}/messages/@original", interaction.application_id());
        self.bot.call(Method::PATCH, &original, &reply).await
    }
}

fn submitted(dialog: &ModalInteraction) -> Option<Command> {
    let input = |id: &str| {
        let mut components = dialog.data.components.iter().flat_map(|row| &row.components);
        let typed = components.find_map(|component| match component {
            ActionRowComponent::InputText(it) if it.custom_id == id => it.value.clone(),
            _ => None,
        });
        typed.unwrap_or_default()
    };
    Some(
        Button::parse(&dialog.data.custom_id)?
            .submitted(Typed { text: input(embeds::INPUT), amount: input(embeds::AMOUNT) }),
    )
}

/// Turns a subcommand back into the words that Slack would have sent.
fn typed(command: &CommandInteraction) -> Command {
    let mut words = Vec::new();
    for subcommand in &command.data.options {
        words.push(subcommand.name.as_str());
        if let CommandDataOptionValue::SubCommand(options) = &subcommand.value {
            // Discord sends the options in the order in which they were filled in.
            let order = ["id", "outcome", "code", "note", "agent", "text", "amount", "suspicious"];
            for option in order.iter().filter_map(|name| options.iter().find(|it| it.name == *name))
            {
                words.extend((option.name == "amount").then_some("--amount"));
                words.extend(
                    option
                        .value
                        .as_str()
                        .or((option.value.as_bool() == Some(true)).then_some("--suspicious")),
                );
            }
        }
    }
    Command::parse("/countersign", &words.join(" "))
}
