//! Receives clicks, dialogs and commands over Discord's gateway, which serenity holds and resumes.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{anyhow, bail, ensure};
use async_trait::async_trait;
use serenity::all::{
    ActionRowComponent, ClientBuilder, CommandData, CommandDataOptionValue, ConnectionStage,
    Context, EventHandler, GatewayError, GatewayIntents, HttpBuilder, Interaction,
    ModalInteractionData, Ready, ShardId, ShardManager,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep},
};

use super::{
    LONGEST_PAUSE,
    command::{Command, Typed},
    interactions::{InteractionHandler, Opening},
};
use crate::outbound::{
    chat::{Button, Chat},
    discord::{AMOUNT, Bot, INPUT},
};

/// serenity connects here when it cannot ask for the gateway's address.
const FALLBACK_URL: &str = "wss://gateway.discord.gg";
/// serenity gets this long to connect or resume. It is then started afresh, with the token as it is then.
const CONNECT_WAIT: Duration = Duration::from_secs(30);
const HEALTH_POLL: Duration = Duration::from_millis(100);
/// So many sessions may start in quick succession.
const SPARE_SESSIONS: u64 = 4;
const REGISTER_ATTEMPTS: u32 = 10;
const CLOSED: &str = "Discord's socket was closed";

#[derive(Clone)]
struct Listener {
    bot: Arc<Bot>,
    handler: Arc<InteractionHandler>,
    sessions: Arc<AtomicU64>,
}

enum Input {
    Click(Button),
    Command(Command),
}

/// serenity reconnects from tasks that its own shutdown can miss. It gets a runtime of its own, so
/// that a process which has lost the channel cannot keep the socket.
pub async fn listen(bot: Arc<Bot>, handler: Arc<InteractionHandler>) -> anyhow::Result<Infallible> {
    // serenity would retry an unreachable service for ever, without a word.
    bot.check_tokens().await?;
    let listener = Listener { bot, handler, sessions: Arc::default() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (mut report, result) = oneshot::channel();
    std::thread::Builder::new().name("discord".to_owned()).spawn(move || {
        runtime.block_on(async {
            tokio::select! {
                ended = listener.connect() => drop(report.send(ended)),
                () = report.closed() => {}
            }
        });
        runtime.shutdown_background();
    })?;
    result.await?
}

impl Listener {
    async fn connect(&self) -> anyhow::Result<Infallible> {
        let mut http = HttpBuilder::new(self.bot.token());
        if let Some(address) = &self.bot.redirected_to {
            // With its rate limiter on, serenity ignores the proxy.
            http = http.proxy(address.to_string()).ratelimiter_disabled(true);
        }
        // Interactions arrive without any intents.
        let builder = ClientBuilder::new_with_http(http.build(), GatewayIntents::empty());
        let mut client = builder.event_handler(self.clone()).await?;
        let has_fallen_back = *client.ws_url.lock().await == FALLBACK_URL;
        ensure!(
            !(has_fallen_back && self.bot.redirected_to.is_some()),
            "api_url did not say where its gateway is"
        );
        let shards = client.shard_manager.clone();
        tokio::select! {
            ended = client.start() => Err(match ended {
                Err(serenity::Error::Gateway(GatewayError::InvalidAuthentication)) => {
                    anyhow!("Discord refused bot_token; use the token from the app's Bot page")
                }
                Err(serenity::Error::Gateway(error)) => anyhow!("{CLOSED}: {error}"),
                _ => anyhow!(CLOSED),
            }),
            given_up = self.watch(&shards) => given_up,
        }
    }

    /// serenity sends no event when it restarts a silent connection, so its state is polled.
    async fn watch(&self, shards: &ShardManager) -> anyhow::Result<Infallible> {
        let began = Instant::now();
        let mut last_up = began;
        let mut was_up = false;
        loop {
            sleep(HEALTH_POLL).await;
            let stage = shards.runners.lock().await.get(&ShardId(0)).map(|runner| runner.stage);
            let is_up = stage == Some(ConnectionStage::Connected);
            match (was_up, is_up) {
                (false, true) => self.handler.connected(),
                (true, false) => self.handler.disconnected(CLOSED),
                _ => {}
            }
            was_up = is_up;
            if is_up {
                last_up = Instant::now();
            } else if last_up.elapsed() > CONNECT_WAIT {
                bail!("{CLOSED}, and could not be opened again");
            }
            let allowed = SPARE_SESSIONS + began.elapsed().as_secs() / LONGEST_PAUSE.as_secs();
            ensure!(
                self.sessions.load(Ordering::Relaxed) <= allowed,
                "Discord keeps ending the session"
            );
        }
    }

    async fn answer(
        self,
        interaction: Interaction,
        user: String,
        input: Input,
    ) -> anyhow::Result<()> {
        let command = match input {
            Input::Command(command) => command,
            Input::Click(button) => match self.handler.click(&user, button).await {
                Opening::Dialog(dialog) => {
                    return self.bot.open_dialog(&interaction, &dialog).await;
                }
                Opening::Command(command) => command,
            },
        };
        // Only one session can acknowledge an interaction, so only one goes on to act on it.
        self.bot.acknowledge(&interaction).await?;
        let reply = self.handler.run(&user, command).await;
        self.bot.reply(&interaction, &reply).await
    }
}

#[async_trait]
impl EventHandler for Listener {
    async fn ready(&self, _: Context, ready: Ready) {
        self.sessions.fetch_add(1, Ordering::Relaxed);
        for attempt in 0..REGISTER_ATTEMPTS {
            let Err(error) = self.bot.register_commands(ready.application.id).await else { return };
            tracing::warn!(channel = "discord", "cannot register /countersign: {error:#}");
            sleep(Duration::from_secs(1 << attempt)).await;
        }
    }

    async fn interaction_create(&self, _: Context, interaction: Interaction) {
        let (user, input) = match &interaction {
            Interaction::Component(click) => {
                (click.user.id, Button::parse(&click.data.custom_id).map(Input::Click))
            }
            Interaction::Modal(dialog) => {
                (dialog.user.id, submitted(&dialog.data).map(Input::Command))
            }
            Interaction::Command(command) => {
                (command.user.id, typed(&command.data).map(Input::Command))
            }
            _ => return,
        };
        if let Some(input) = input {
            let event = interaction.id().to_string();
            self.handler.take(&event, self.clone().answer(interaction, user.to_string(), input));
        }
    }
}

fn submitted(dialog: &ModalInteractionData) -> Option<Command> {
    let input = |id: &str| {
        let mut components = dialog.components.iter().flat_map(|row| &row.components);
        components.find_map(|component| match component {
            ActionRowComponent::InputText(input) if input.custom_id == id => input.value.clone(),
            _ => None,
        })
    };
    let [text, amount] = [INPUT, AMOUNT].map(|id| input(id).unwrap_or_default());
    Some(Command::submitted(Button::parse(&dialog.custom_id)?, Typed { text, amount }))
}

/// Turns a subcommand back into the words that Slack would have sent. A note is never read as words.
fn typed(command: &CommandData) -> Option<Command> {
    let subcommand = command.options.first()?;
    let CommandDataOptionValue::SubCommand(options) = &subcommand.value else { return None };
    let option = |name: &str| Some(&options.iter().find(|option| option.name == name)?.value);
    let mut words = vec![subcommand.name.as_str()];
    // Discord sends the options in the order in which they were filled in.
    for name in ["id", "outcome", "code", "agent", "text", "until", "amount", "suspicious"] {
        match (name, option(name)) {
            ("code", Some(value)) => words.extend(["--code", value.as_str()?]),
            ("amount", Some(value)) => words.extend(["--amount", value.as_str()?]),
            (_, Some(CommandDataOptionValue::String(value))) => words.push(value),
            (_, Some(CommandDataOptionValue::Boolean(true))) => words.push("--suspicious"),
            _ => {}
        }
    }
    let mut command = Command::parse("/countersign", &words.join(" "));
    if let (Command::Deny { note, .. }, Some(typed)) = (&mut command, option("note")) {
        *note = typed.as_str()?.to_owned();
    }
    Some(command)
}
