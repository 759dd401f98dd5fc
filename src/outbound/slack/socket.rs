//! Receives clicks and commands over Socket Mode.

use std::{sync::Arc, time::Duration};

use anyhow::{anyhow, bail};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::Message;

use super::{Bot, blocks};
use crate::outbound::{
    chat::{Button, Command, InteractionHandler, Opening, Typed},
    endpoint::Endpoint,
    socket,
};

/// After this much silence we send a ping, and after as much again the socket is taken for dead.
const QUIET: Duration = Duration::from_secs(10);

#[derive(Clone)]
struct Listener {
    bot: Arc<Bot>,
    handler: Arc<InteractionHandler>,
}

/// A dialog's submission has no `response_url`, so its reply goes to the channel, privately.
enum ReplyTo {
    Url(String),
    Channel(String),
}

/// Holds one connection. It returns `Ok` when Slack asks for a new one, as it does every few hours.
pub async fn listen(bot: Arc<Bot>, handler: Arc<InteractionHandler>) -> anyhow::Result<()> {
    let mut socket = socket::open(&bot.socket_url().await?).await?;
    let (listener, mut is_pinged) = (Listener { bot, handler }, false);
    loop {
        let reply = match timeout(QUIET, socket.next()).await {
            Err(_) if is_pinged => bail!("Slack's socket has gone silent"),
            Err(_) => Some(Message::Ping(Default::default())),
            Ok(Some(Ok(Message::Text(text)))) => {
                let envelope: Value = serde_json::from_str(&text).unwrap_or_default();
                if envelope["type"] == "disconnect" {
                    return farewell(&envelope);
                }
                listener.take(&envelope).map(|ack| Message::text(ack.to_string()))
            }
            Ok(Some(Ok(_))) => None,
            Ok(_) => bail!("Slack's socket was closed"),
        };
        is_pinged = matches!(reply, Some(Message::Ping(_)));
        if let Some(reply) = reply {
            socket::send(&mut socket, reply).await?;
        }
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

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Listener {
    /// Starts the work that an envelope asks for, and returns its acknowledgement.
    fn take(&self, envelope: &Value) -> Option<Value> {
        if envelope["type"] == "hello" {
            self.handler.connected();
        }
        let mut ack = json!({"envelope_id": envelope["envelope_id"].as_str()?});
        let payload = &envelope["payload"];
        let (user, trigger) = (text(&payload["user"]["id"]), text(&payload["trigger_id"]));
        let (url, channel) = (text(&payload["response_url"]), text(&payload["channel"]["id"]));
        if envelope["type"] == "slash_commands" {
            let (user, command) = (
                text(&payload["user_id"]),
                Command::parse(&text(&payload["command"]), &text(&payload["text"])),
            );
            self.handler.take(&trigger, self.clone().answer(user, command, ReplyTo::Url(url)));
            ack["payload"] = json!({"text": "One moment…"});
        } else if payload["type"] == "block_actions"
            && let Some(button) = Button::parse(&text(&payload["actions"][0]["value"]))
        {
            self.handler
                .take(&trigger, self.clone().click(user, button, trigger.clone(), url, channel));
        } else if payload["type"] == "view_submission"
            && let Some(button) = Button::parse(&text(&payload["view"]["private_metadata"]))
        {
            let input = |id: &str| text(&payload["view"]["state"]["values"][id][id]["value"]);
            let command = button
                .submitted(Typed { text: input(blocks::INPUT), amount: input(blocks::AMOUNT) });
            let channel = text(&payload["view"]["private_metadata"])
                .rsplit(':')
                .next()
                .unwrap_or_default()
                .to_owned();
            let work = self.clone().answer(user, command, ReplyTo::Channel(channel));
            self.handler.take(&text(&payload["view"]["id"]), work);
        }
        Some(ack)
    }

    async fn click(
        self,
        user: String,
        button: Button,
        trigger: String,
        url: String,
        channel: String,
    ) -> anyhow::Result<()> {
        let url = ReplyTo::Url(url);
        match self.handler.click(&user, button).await {
            Opening::Command(command) => self.answer(user, command, url).await,
            Opening::Dialog(dialog) => {
                let body =
                    json!({"trigger_id": trigger, "view": blocks::dialog(&dialog, &channel)});
                let Err(failure) = self.bot.call("views.open", &body).await else { return Ok(()) };
                let cause = failure.cause;
                let text = format!(
                    "The dialog did not open ({cause}). Try again, or use the slash command."
                );
                self.answer(user, Command::Reply(text), url).await
            }
        }
    }

    async fn answer(self, user: String, command: Command, to: ReplyTo) -> anyhow::Result<()> {
        let mut reply = blocks::reply(&self.handler.run(&user, command).await);
        let sent = match to {
            ReplyTo::Url(url) => Endpoint::new(url.parse()?).post_json(&reply).await,
            ReplyTo::Channel(channel) => {
                (reply["channel"], reply["user"]) = (channel.into(), user.into());
                self.bot.call("chat.postEphemeral", &reply).await.map(drop)
            }
        };
        sent.map_err(|failure| anyhow!(failure.cause))
    }
}
