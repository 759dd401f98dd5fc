//! Finds out what a client id stands for: the metadata inside it, or the document at its address.

use std::{collections::HashMap, sync::Mutex, time::Duration};

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::domain::oauth::Client;
use crate::inbound::lock;
use crate::system::http::{self, Address};

const KNOWN_HOSTS: [&str; 9] = [
    "chatgpt.com",
    "claude.ai",
    "claude.com",
    "cursor.com",
    "goose-docs.ai",
    "insiders.vscode.dev",
    "opencode.ai",
    "vscode.dev",
    "zed.dev",
];
/// These documents' host turns some data centres away, so their names and redirects are built in.
const BUILT_IN: [(&str, &str, &[&str]); 2] = [
    (
        "https://claude.ai/oauth/mcp-oauth-client-metadata",
        "Claude",
        &["https://claude.ai/api/mcp/auth_callback"],
    ),
    (
        "https://claude.ai/oauth/claude-code-client-metadata",
        "Claude Code",
        &["http://localhost/callback", "http://127.0.0.1/callback"],
    ),
];
/// This many registrations and fetches of a document are served in a minute.
const PER_MINUTE: u32 = 60;
const MAX_DOCUMENT_BYTES: usize = 5 << 10;
const FETCH_TIME: Duration = Duration::from_secs(5);
const CACHE_LIFE: Duration = Duration::from_secs(300);
/// An older copy of a document stands in for this long while its host does not answer.
const STALE_LIFE: Duration = Duration::from_secs(24 * 3600);
const MAX_DOCUMENTS: usize = 1024;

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

    pub fn takes_documents(&self) -> bool {
        !self.hosts.is_empty()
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
        lock(&self.documents).retain(|_, (at, _)| at.elapsed() < STALE_LIFE);
        let cached = lock(&self.documents).get(id).cloned();
        if let Some((_, client)) = cached.as_ref().filter(|(at, _)| at.elapsed() < CACHE_LIFE) {
            return Ok((client.clone(), Some(host)));
        }
        let fetched = match self.admit_another() {
            true => {
                fetch(&address).await.context("its document of up to 5 KiB could not be fetched")
            }
            false => Err(anyhow::anyhow!("too many new clients; try again in a minute")),
        };
        let document = match (fetched, cached.map(|(_, client)| client).or_else(|| built_in(id))) {
            (Ok(document), _) => document,
            (Err(_), Some(known)) => return Ok((known, Some(host))),
            (Err(error), None) => return Err(error),
        };
        ensure!(
            document["client_id"] == id && address.url().path() != "/",
            "its document is about another client"
        );
        let client: Client =
            serde_json::from_value(document).context("its document is not valid")?;
        let mut documents = lock(&self.documents);
        if documents.len() < MAX_DOCUMENTS || documents.contains_key(id) {
            documents.insert(id.to_owned(), (Instant::now(), client.clone()));
        }
        Ok((client, Some(host)))
    }
}

fn built_in(id: &str) -> Option<Client> {
    let (_, name, redirects) = BUILT_IN.iter().find(|(address, ..)| *address == id)?;
    serde_json::from_value(json!({"client_name": name, "redirect_uris": redirects})).ok()
}

async fn fetch(address: &Address) -> anyhow::Result<Value> {
    let response =
        http::client(address)?.get(address.url().clone()).timeout(FETCH_TIME).send().await?;
    ensure!(response.status() == 200, "the answer was {}", response.status());
    Ok(serde_json::from_slice(&http::body(response, MAX_DOCUMENT_BYTES).await?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn claudes_clients_are_known_when_their_documents_cannot_be_fetched() {
        let clients = Clients::new(None);
        // With the minute's fetches used up, nothing leaves this machine.
        while clients.admit_another() {}
        let (code, _) = clients.find(BUILT_IN[1].0).await.unwrap();
        assert!(code.redirect("http://localhost:3118/callback").is_some());
        assert!(code.redirect("https://claude.ai/api/mcp/auth_callback").is_none());
        assert!(clients.find("https://claude.ai/oauth/other").await.is_err());
        assert!(Clients::new(Some(Vec::new())).find(BUILT_IN[0].0).await.is_err());
    }
}
