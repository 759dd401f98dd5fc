//! Bridges a stdio client to a running gateway, for `connect`. It applies no policy itself.

use std::time::Duration;

use anyhow::bail;
use futures_util::{StreamExt, stream::FuturesUnordered};
use rmcp::{
    RoleClient,
    model::{ErrorData, JsonRpcMessage},
    transport::{
        StreamableHttpClientTransport, Transport,
        streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError},
    },
};
use secrecy::{ExposeSecret, SecretString};
use tokio::time::timeout;

use super::stdio::Stdio;
use crate::gate::MAX_CALLS_IN_FLIGHT;
use crate::system::http::{self, Address};

const CLOSING_TIME: Duration = Duration::from_secs(3);

pub async fn run(address: &Address, key: Option<SecretString>) -> anyhow::Result<()> {
    let (client, written) = Stdio::open();
    let ended = relay(client, address, key).await;
    let _ = timeout(CLOSING_TIME, written).await;
    ended
}

async fn relay(
    mut client: Stdio,
    address: &Address,
    key: Option<SecretString>,
) -> anyhow::Result<()> {
    // rmcp may resend after a 404, because the gateway sends 404 only for what it has not run.
    let mut config = StreamableHttpClientTransportConfig::with_uri(address.url().as_str());
    config.auth_header = key.map(|key| key.expose_secret().to_owned());
    config.max_concurrent_requests = MAX_CALLS_IN_FLIGHT;
    let mut gateway = StreamableHttpClientTransport::with_client(http::client(address)?, config);

    let mut sending = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            Some((id, sent)) = sending.next() => {
                if let (Some(id), Err(error)) = (id, sent) {
                    let why = explain(&error);
                    tracing::error!("{why}");
                    client.send(JsonRpcMessage::error(ErrorData::internal_error(why, None), Some(id))).await?;
                }
            }
            message = Transport::<RoleClient>::receive(&mut gateway) => match message {
                Some(message) => client.send(message).await?,
                None => bail!("the connection to {address} has ended; check that the gateway runs there, and the agent's key"),
            },
            message = client.receive(), if sending.len() < MAX_CALLS_IN_FLIGHT => {
                let Some(message) = message else {
                    // In the middle of a handshake, rmcp would wait for the rest of it for ever.
                    return Ok(timeout(CLOSING_TIME, gateway.close()).await.unwrap_or(Ok(()))?);
                };
                let id = if let JsonRpcMessage::Request(request) = &message { Some(request.id.clone()) } else { None };
                let sent = gateway.send(message);
                sending.push(async move { (id, sent.await) });
            }
        }
    }
}

fn explain(error: &StreamableHttpError<reqwest::Error>) -> String {
    match error {
        StreamableHttpError::AuthRequired(_) => {
            "the gateway rejected the agent's key; set COUNTERSIGN_AGENT_KEY, or --key-file"
                .to_owned()
        }
        StreamableHttpError::Client(error) if error.is_connect() => {
            "Not sent: the gateway could not be reached".to_owned()
        }
        error => format!(
            "the gateway's answer was lost ({error}); check countersign_list before any retry"
        ),
    }
}
