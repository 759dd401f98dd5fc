//! Points each of the shop's clients at the service, with a key of its own.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use clap::ValueEnum;
use reqwest::StatusCode;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::service::Service;
use crate::domain::Policy;
use crate::inbound::cli::{
    arguments::{DEFAULT_AGENT, agent_name},
    setup::{
        clients::{ClientName, print_lines},
        entry::{KEY_FILE_PREFIX, Server, option_of},
        provider::ProviderName,
    },
    usage_error,
};

pub struct Connection {
    /// With none, the lines to paste are printed.
    pub client: Option<ClientName>,
    pub agent: String,
    /// The name that the rules have known it by so far.
    former_agent: String,
    pub key_file: PathBuf,
}

/// Finds the clients that have an entry for the shop, and adds those that are wanted besides.
pub fn find(shop: &Path, wanted: &[ClientName]) -> anyhow::Result<Vec<Connection>> {
    let sought = Server {
        command: String::new(),
        args: Vec::new(),
        providers: Vec::new(),
        config: shop.to_owned(),
    };
    let mut found = Vec::new();
    for client in ClientName::value_variants() {
        let entry = client.entry_for(&sought)?.or(wanted.contains(client).then_some(Value::Null));
        let Some(entry) = entry else { continue };
        let cause = format!(
            "{}'s entry is for one customer, and a lasting key would be for all",
            client.word()
        );
        let fix = "remove the entry, and have your backend make a key for each conversation with `agent add --customer`";
        ensure!(option_of(&entry, "--customer").is_none(), usage_error(&cause, fix));
        let is_settled = option_of(&entry, "--key-file").is_some();
        found.push((*client, agent_name(agent_of(&entry))?, is_settled));
    }
    let key_file = |agent: &str| shop.with_file_name(format!("{KEY_FILE_PREFIX}{agent}.key"));
    let connection = |client, agent: String, former_agent| Connection {
        client,
        key_file: key_file(&agent),
        agent,
        former_agent,
    };
    if found.is_empty() {
        return Ok(vec![connection(None, DEFAULT_AGENT.to_owned(), DEFAULT_AGENT.to_owned())]);
    }
    // A name has one lasting key, so clients that shared a name are each named after themselves.
    let named = found.iter().map(|(client, former, is_settled)| {
        let is_shared = found.iter().any(|(other, name, _)| other != client && name == former);
        let takes_own = !is_settled && (is_shared || key_file(&client.word()).exists());
        connection(
            Some(*client),
            if takes_own { client.word() } else { former.clone() },
            former.clone(),
        )
    });
    Ok(named.collect())
}

fn agent_of(entry: &Value) -> &str {
    let by_key = option_of(entry, "--key-file")
        .and_then(|file| Path::new(file).file_stem()?.to_str()?.strip_prefix(KEY_FILE_PREFIX));
    by_key.or(option_of(entry, "--agent")).unwrap_or(DEFAULT_AGENT)
}

impl Connection {
    /// A rule that names the old name would silently stop applying.
    pub fn check_against(&self, policy: &Policy) -> anyhow::Result<()> {
        let Self { agent, former_agent, .. } = self;
        let mut lists = policy
            .rules
            .iter()
            .map(|it| &it.agent)
            .chain(policy.budgets.iter().map(|it| &it.agent));
        let cause = format!(
            "several clients are the agent \"{former_agent}\", and a rule or a budget would treat \"{agent}\" differently"
        );
        let fix = "give each client's entry an --agent of its own, and name those in gateway.toml";
        ensure!(
            lists.all(|list| list.admits(agent) == list.admits(former_agent)),
            usage_error(&cause, fix)
        );
        Ok(())
    }

    /// Whether its key is missing, or the service turns it away.
    pub async fn lacks_key(&self, service: &Service) -> bool {
        let Ok(key) = std::fs::read_to_string(&self.key_file) else { return true };
        service.status_of("/mcp", Some(key.trim())).await == Some(StatusCode::UNAUTHORIZED)
    }

    pub fn keep_key(&self, key: &str) -> anyhow::Result<()> {
        let kept = || {
            let mut file = NamedTempFile::new_in(self.key_file.with_file_name(""))?;
            writeln!(file, "{key}")?;
            file.persist(&self.key_file)
                .map_err(|error| error.error)
                .and_then(|file: File| file.sync_all())
        };
        kept().with_context(|| format!("cannot write {}", self.key_file.display()))
    }

    pub fn connect(
        &self,
        service: &Service,
        shop: &Path,
        providers: &[ProviderName],
    ) -> anyhow::Result<()> {
        let url = format!("{}/mcp", service.url());
        let server = Server {
            command: service.program().display().to_string(),
            args: ["connect", &url, "--key-file", &self.key_file.display().to_string()]
                .map(str::to_owned)
                .into(),
            providers: providers.to_vec(),
            config: shop.to_owned(),
        };
        match self.client {
            Some(client) => client.connect(&server, false),
            None => print_lines(&server),
        }
    }
}
