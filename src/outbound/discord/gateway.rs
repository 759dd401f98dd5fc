//! Holds Discord's WebSocket, which Discord calls a gateway.
//!
//! A lost session is not resumed. Resuming replays the interactions that were missed, and an
//! interaction can only be answered for three seconds.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures_util::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_tungstenite::tungstenite::Message;

use super::{Bot, embeds, exchange, interactions};
use crate::outbound::{
    chat::{Chat, InteractionHandler},
    socket,
};

const DISPATCH: u64 = 0;
const HEARTBEAT: u64 = 1;
const IDENTIFY: u64 = 2;
const RECONNECT: u64 = 7;
const INVALID_SESSION: u64 = 9;
const HELLO: u64 = 10;
const HEARTBEAT_ACK: u64 = 11;

const LONGEST_INTERVAL_MS: u64 = 300_000;
const REGISTER_ATTEMPTS: u32 = 10;

/// Holds one connection. It returns `Ok` when Discord asks for a new one, as it does every few hours.
pub async fn listen(bot: Arc<Bot>, handler: Arc<InteractionHandler>) -> anyhow::Result<()> {
    bot.check_tokens().await?;
    let mut socket = socket::open(&address(&bot).await?).await?;
    let heartbeat = |sequence: &Value| json!({"op": HEARTBEAT, "d": sequence});
    // Discord owes us a greeting first, and after that an acknowledgement of each heartbeat.
    let (mut interval, mut is_owed) = (socket::WAIT, true);
    let (mut due, mut sequence) = (Instant::now() + interval, Value::Null);
    let mut registering = JoinSet::new();
    loop {
        let frame: Value = tokio::select! {
            () = sleep_until(due) => {
                anyhow::ensure!(!is_owed, "Discord's socket has gone silent");
                (due, is_owed) = (Instant::now() + interval, true);
                socket::send(&mut socket, Message::text(heartbeat(&sequence).to_string())).await?;
                continue;
            }
            message = socket.next() => match message {
                Some(Ok(Message::Text(text))) => serde_json::from_str(&text).unwrap_or_default(),
                Some(Ok(Message::Close(Some(close)))) => return Err(closed(close.code.into())),
                Some(Ok(_)) => continue,
                _ => bail!("Discord's socket was closed"),
            },
        };
        let mut reply = None;
        match frame["op"].as_u64() {
            Some(HELLO) => {
                let asked = frame["d"]["heartbeat_interval"].as_u64().unwrap_or(u64::MAX);
                interval = Duration::from_millis(asked.min(LONGEST_INTERVAL_MS));
                (due, is_owed) = (Instant::now() + interval / 2, false);
                reply = Some(identify(&bot));
            }
            Some(HEARTBEAT) => reply = Some(heartbeat(&sequence)),
            Some(HEARTBEAT_ACK) => is_owed = false,
            Some(RECONNECT) => return Ok(()),
            Some(INVALID_SESSION) => bail!("Discord ended the session"),
            Some(DISPATCH) => {
                sequence = frame["s"].clone();
                if frame["t"] == "READY" {
                    handler.connected();
                    registering.spawn(register(bot.clone(), frame["d"]["application"].clone()));
                } else if frame["t"] == "INTERACTION_CREATE" {
                    interactions::take(&bot, &handler, &frame["d"]);
                }
            }
            _ => {}
        }
        if let Some(reply) = reply {
            socket::send(&mut socket, Message::text(reply.to_string())).await?;
        }
    }
}

async fn address(bot: &Bot) -> anyhow::Result<String> {
    let answer = exchange(bot.request(Method::GET, "/gateway").await?).await.unwrap_or_default();
    let url = answer["url"].as_str().context("Discord did not say where its gateway is")?;
    Ok(format!("{}/?v=10&encoding=json", url.trim_end_matches('/')))
}

/// Asks for no intents, since interactions arrive without any.
fn identify(bot: &Bot) -> Value {
    let properties =
        json!({"os": std::env::consts::OS, "browser": "countersign", "device": "countersign"});
    json!({"op": IDENTIFY, "d": {"token": bot.token(), "intents": 0, "properties": properties}})
}

fn closed(code: u16) -> anyhow::Error {
    match code {
        4004 => anyhow!("Discord refused bot_token; use the token from the app's Bot page"),
        _ => anyhow!("Discord closed its socket with code {code}"),
    }
}

async fn register(bot: Arc<Bot>, application: Value) {
    let path = format!("/applications/{}/commands", application["id"].as_str().unwrap_or_default());
    for attempt in 0..REGISTER_ATTEMPTS {
        let Err(error) = bot.call(Method::PUT, &path, &embeds::commands()).await else { return };
        tracing::warn!(channel = "discord", "cannot register /countersign: {error:#}");
        sleep(Duration::from_secs(1 << attempt)).await;
    }
}
