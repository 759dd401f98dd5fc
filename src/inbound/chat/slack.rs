//! Receives clicks and commands over Socket Mode.
//!
//! slack-morphism's own listener retries a refused token for ever and reports no lost connection,
//! so health could not be told around it. This loop holds the socket, and reads the library's events.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures_util::{SinkExt, StreamExt};
use serde_json::{Value, json};
use slack_morphism::prelude::*;
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

use super::{
    command::{Command, Typed},
    interactions::{InteractionHandler, Opening},
};
use crate::outbound::{
    chat::Button,
    slack::{AMOUNT, Bot, INPUT, ReplyTo},
};

/// After this much silence we send a ping, and after as much again the socket is taken for dead.
/// Connecting, sending, and the last moments of a replaced socket may each take as long.
const WAIT: Duration = Duration::from_secs(10);
/// Slack allows 50 new connections a minute.
const CONNECTION_GAP: Duration = Duration::from_millis(1250);
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const CLOSED: &str = "Slack's socket was closed";

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

#[derive(Clone)]
struct Listener {
    bot: Arc<Bot>,
    handler: Arc<InteractionHandler>,
}

/// Slack asks for a new connection every few hours. The old one is served until the new one is open.
pub async fn listen(bot: Arc<Bot>, handler: Arc<InteractionHandler>) -> anyhow::Result<Infallible> {
    let listener = Listener { bot, handler };
    let mut socket = listener.open().await?;
    let mut replaced = JoinSet::new();
    loop {
        let earliest = Instant::now() + CONNECTION_GAP;
        listener.serve(&mut socket).await?;
        let mut opening = pin!(async {
            sleep_until(earliest).await;
            listener.open().await
        });
        let next = tokio::select! {
            next = &mut opening => next?,
            () = listener.serve_to_the_end(&mut socket) => {
                listener.handler.disconnected(CLOSED);
                opening.await?
            }
        };
        let mut old = std::mem::replace(&mut socket, next);
        let listener = listener.clone();
        while replaced.try_join_next().is_some() {}
        replaced.spawn(timeout(WAIT, async move { listener.serve_to_the_end(&mut old).await }));
    }
}

impl Listener {
    async fn open(&self) -> anyhow::Result<Socket> {
        let url = self.bot.socket_url().await?;
        let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
        let opened = timeout(WAIT, connect_async_with_config(url.as_str(), Some(limits), true));
        // The library's error can quote the URL, which holds a ticket.
        Ok(opened.await.ok().and_then(Result::ok).context("the socket could not be opened")?.0)
    }

    async fn serve_to_the_end(&self, socket: &mut Socket) {
        while self.serve(socket).await.is_ok() {}
    }

    /// It returns `Ok` when Slack asks for a new connection.
    async fn serve(&self, socket: &mut Socket) -> anyhow::Result<()> {
        let mut is_pinged = false;
        loop {
            let reply = match timeout(WAIT, socket.next()).await {
                Err(_) if is_pinged => bail!("Slack's socket has gone silent"),
                Err(_) => Some(Message::Ping(Default::default())),
                Ok(Some(Ok(Message::Text(text)))) => {
                    let envelope: Value = serde_json::from_str(&text).unwrap_or_default();
                    if envelope["type"] == "disconnect" {
                        return farewell(&envelope);
                    }
                    self.take(envelope).map(|ack| Message::text(ack.to_string()))
                }
                // Slack leaves TCP open after its Close frame.
                Ok(Some(Ok(Message::Close(_)) | Err(_)) | None) => bail!(CLOSED),
                Ok(Some(Ok(_))) => None,
            };
            is_pinged = matches!(reply, Some(Message::Ping(_)));
            if let Some(reply) = reply {
                timeout(WAIT, socket.send(reply))
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .context(CLOSED)?;
            }
        }
    }

    /// Starts the work that an envelope asks for, and returns its acknowledgement.
    fn take(&self, mut envelope: Value) -> Option<Value> {
        let mut ack = envelope.get("envelope_id").map(|id| json!({"envelope_id": id}));
        // An app that is installed for a whole organisation gets no team, which the library demands.
        if let Some(team) = envelope.pointer_mut("/payload/team").filter(|team| team.is_null()) {
            *team = json!({"id": ""});
        }
        let payload = envelope["payload"].to_string();
        let is_read = match envelope["type"].as_str() {
            Some("hello") => {
                self.handler.connected();
                true
            }
            Some("slash_commands") => {
                ack.as_mut()?["payload"] = json!({"text": "One moment…"});
                serde_json::from_str(&payload).map(|event| self.take_command(event)).is_ok()
            }
            Some("interactive") => match serde_json::from_str(&payload) {
                Ok(SlackInteractionEvent::BlockActions(click)) => self.take_click(click).is_some(),
                Ok(SlackInteractionEvent::ViewSubmission(dialog)) => {
                    self.take_dialog(dialog).is_some()
                }
                other => other.is_ok(),
            },
            _ => true,
        };
        if !is_read {
            // The cause is left out, because it can quote a code.
            tracing::warn!(channel = "slack", "an event could not be read");
        }
        ack
    }

    fn take_command(&self, event: SlackCommandEvent) {
        let command = Command::parse(&event.command.0, &event.text.unwrap_or_default());
        let work = self.clone().answer(event.user_id, command, ReplyTo::Url(event.response_url));
        self.handler.take(&event.trigger_id.0, work);
    }

    fn take_click(&self, event: SlackInteractionBlockActionsEvent) -> Option<()> {
        let button = Button::parse(event.actions?.first()?.value.as_ref()?)?;
        let reply_to = ReplyTo::Url(event.response_url?);
        let trigger = event.trigger_id;
        let work = self.clone().click(
            event.user?.id,
            button,
            trigger.clone(),
            event.channel?.id,
            reply_to,
        );
        self.handler.take(&trigger.0, work);
        Some(())
    }

    fn take_dialog(&self, event: SlackInteractionViewSubmissionEvent) -> Option<()> {
        let SlackStatefulView { state_params, view: SlackView::Modal(modal) } = event.view else {
            return None;
        };
        let metadata = modal.private_metadata?;
        let (button, channel) = metadata.rsplit_once(':')?;
        let input = |id: &str| {
            let block = state_params.state.as_ref()?.values.get(&id.into())?;
            block.get(&id.into())?.value.clone()
        };
        let [text, amount] = [INPUT, AMOUNT].map(|id| input(id).unwrap_or_default());
        let command = Command::submitted(Button::parse(button)?, Typed { text, amount });
        let work = self.clone().answer(event.user.id, command, ReplyTo::Channel(channel.into()));
        self.handler.take(&state_params.id.0, work);
        Some(())
    }

    async fn click(
        self,
        user: SlackUserId,
        button: Button,
        trigger: SlackTriggerId,
        channel: SlackChannelId,
        reply_to: ReplyTo,
    ) -> anyhow::Result<()> {
        let command = match self.handler.click(&user.0, button).await {
            Opening::Command(command) => command,
            Opening::Dialog(dialog) => match self.bot.open_dialog(trigger, &dialog, &channel).await
            {
                Ok(()) => return Ok(()),
                Err(failure) => Command::Reply(format!(
                    "The dialog did not open ({}). Try again, or use the slash command.",
                    failure.cause
                )),
            },
        };
        self.answer(user, command, reply_to).await
    }

    async fn answer(self, user: SlackUserId, command: Command, to: ReplyTo) -> anyhow::Result<()> {
        let reply = self.handler.run(&user.0, command).await;
        self.bot.reply(user, &reply, to).await.map_err(|failure| anyhow!(failure.cause))
    }
}

fn farewell(envelope: &Value) -> anyhow::Result<()> {
    match envelope["reason"].as_str() {
        Some("too_many_websockets") => {
            bail!("the Slack app has too many sockets; give each ledger an app of its own")
        }
        Some("link_disabled") => bail!("Socket Mode is off; turn it on in the app's settings"),
        _ => Ok(()),
    }
}
