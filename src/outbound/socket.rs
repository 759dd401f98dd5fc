//! Opens and writes to the WebSocket of a chat service.

use std::time::Duration;

use anyhow::Context;
use futures_util::SinkExt;
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream, connect_async_with_config,
    tungstenite::{Message, protocol::WebSocketConfig},
};

/// How long connecting, or sending one message, may take.
pub const WAIT: Duration = Duration::from_secs(10);
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

pub async fn open(url: &str) -> anyhow::Result<Socket> {
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE_BYTES));
    let opened = timeout(WAIT, connect_async_with_config(url, Some(limits), true)).await;
    // The library's error can quote the URL, which may hold a ticket.
    Ok(opened.ok().and_then(Result::ok).context("the socket could not be opened")?.0)
}

pub async fn send(socket: &mut Socket, message: Message) -> anyhow::Result<()> {
    let sent = timeout(WAIT, socket.send(message)).await;
    sent.ok().and_then(Result::ok).context("the socket was closed")
}
