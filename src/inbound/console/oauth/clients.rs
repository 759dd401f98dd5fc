//! Finds out what a client id stands for: the metadata inside it, or the document at its address.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Context, ensure};
use serde_json::Value;
use tokio::time::Instant;

use crate::domain::oauth::Client;
use crate::inbound::lock;
use crate::system::http::{self, Address};

const KNOWN_HOSTS: [&str; 4] = ["claude.ai", "claude.com", "chatgpt.com", "vscode.dev"];
/// This many registrations and fetches of a document are served in a minute.
const PER_MINUTE: u32 = 60;
const MAX_DOCUMENT_BYTES: usize = 5 << 10;
const FETCH_TIME: Duration = Duration::from_secs(5);
const CACHE_LIFE: Duration = Duration::from_secs(300);

pub struct Clients {
    hosts: Vec<String>,
    documents: Mutex<HashMap<String, (Instant, Client)>>,
    minute: Mutex<(Instant, u32)>,
}

impl Clients {
    pub fn new(hosts: Option<Vec<String>>) -> Self {
        let hosts = hosts.unwrap_or(KNOWN_HOSTS.map(str::to_owned).into());
        Self { hosts, documents: Mutex::default(), minute: Mutex::new((Instant::now(), 0)) }
    }

    pub fn admit_another(&self) -> bool {
        let mut minute = lock(&self.minute);
        if minute.0.elapsed() >= Duration::from_secs(60) {
            *minute = (Instant::now(), 0);
        }
        minute.1 = minute.1.saturating_add(1);
        minute.1 <= PER_MINUTE
    }

    /// Also returns the host that vouches for the client, if it has a document.
    pub async fn find(&self, id: &str) -> anyhow::Result<(Client, Option<String>)> {
        if let Some(client) = Client::from_id(id) {
            return Ok((client, None));
        }
        let address: Address = id.parse().ok().context("it has not registered here")?;
        let host = address.url().authority().to_owned();
        ensure!(
            self.hosts.iter().any(|it| it.trim().eq_ignore_ascii_case(&host)),
            "its host is not in oauth_hosts under [http]"
        );
        lock(&self.documents).retain(|_, (at, _)| at.elapsed() < CACHE_LIFE);
        let cached = lock(&self.documents).get(id).cloned();
        if let Some((_, client)) = cached {
            return Ok((client, Some(host)));
        }
        ensure!(self.admit_another(), super::BUSY.1);
        let document =
            fetch(&address).await.context("its document of up to 5 KiB could not be fetched")?;
        ensure!(
            document["client_id"] == id && address.url().path() != "/",
            "its document is about another client"
        );
        let client: Client =
            serde_json::from_value(document).context("its document is not valid")?;
        lock(&self.documents).insert(id.to_owned(), (Instant::now(), client.clone()));
        Ok((client, Some(host)))
    }
}

async fn fetch(address: &Address) -> anyhow::Result<Value> {
    let response =
        http::client(address)?.get(address.url().clone()).timeout(FETCH_TIME).send().await?;
    ensure!(response.status() == 200, "the answer was {}", response.status());
    Ok(serde_json::from_slice(&http::body(response, MAX_DOCUMENT_BYTES).await?)?)
}
