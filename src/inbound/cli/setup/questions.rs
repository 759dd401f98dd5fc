//! Asks for the environment and the chat's tokens. Nothing is stored until its service has taken it.

use std::{io::Write, path::Path, str::FromStr, time::Duration};

use anyhow::{Context, bail, ensure};
use tempfile::NamedTempFile;
use tokio::time::timeout;
use toml_edit::{ArrayOfTables, DocumentMut, InlineTable, Item, Table, value};

use super::provider::ProviderName;
use crate::config::{Config, Source};
use crate::domain::{ChatId, Environment, Problem, Service};
use crate::gate::Provider;
use crate::inbound::cli::{
    terminal::{self, say, warn},
    usage_error,
};
use crate::outbound::{channels, paypal, stripe};
use crate::system::random;

const TRIES: usize = 3;
const CHECK_TIME: Duration = Duration::from_secs(30);

/// An edit of `gateway.toml`, and the secrets that it names, in temporary files beside it.
struct Draft<'a> {
    path: &'a Path,
    document: DocumentMut,
    /// Each has its table, its key, and the name that its file will get.
    secrets: Vec<(Vec<String>, &'static str, String, NamedTempFile)>,
}

pub async fn ask(path: &Path, provider: ProviderName) -> anyhow::Result<()> {
    ensure!(
        terminal::is_interactive(),
        usage_error("--ask needs a terminal", "leave it out, and edit gateway.toml")
    );
    let upstreams = Config::load(path)?.upstreams;
    let upstream = upstreams
        .iter()
        .find(|it| it.provider() == Some(provider.word()))
        .with_context(|| format!("gateway.toml has no {} upstream", provider.title()))?;
    if let Some(environment) = parsed(&format!(
        "{}'s environment: simulator, sandbox or live? [keep {}]",
        provider.title(),
        upstream.environment()
    ))
    .await?
    {
        retrying(async || set_up_provider(path, provider, &upstream.name, environment).await)
            .await?;
    }
    if let Some(service) =
        parsed::<Service>("The approvers' chat: slack or discord? [no change]").await?
    {
        say!("docs/start/chat.md says how to make the bot.");
        retrying(async || set_up_chat(path, service).await).await?;
    }
    if let Err(error) = Config::load(path)?.check_for_live() {
        warn(&format!("warning: the gateway will not start yet: {error}"));
    }
    Ok(())
}

async fn set_up_provider(
    path: &Path,
    provider: ProviderName,
    name: &str,
    environment: Environment,
) -> anyhow::Result<()> {
    let (mut draft, table) = (Draft::of(path)?, ["upstreams", name]);
    draft.table(&table)?["environment"] = value(environment.as_str());
    if environment != Environment::Simulator {
        let secrets = match provider {
            ProviderName::Paypal => {
                &[("client_id", "app's client id"), ("client_secret", "app's secret")][..]
            }
            ProviderName::Stripe => &[("bearer_token", "account's secret or restricted key")],
        };
        for (key, label) in secrets {
            let typed = terminal::ask_secret(&format!("The {environment} {label}:")).await?;
            draft.add_secret(&table, key, &format!("{name}-{environment}-{key}"), &typed)?;
        }
    }
    let config = draft.config()?;
    let upstream =
        config.upstreams.iter().find(|it| it.name == name).context("the upstream is gone")?;
    if environment != Environment::Simulator {
        let note = match provider {
            ProviderName::Paypal => paypal::Api::new(&config, upstream)?.check().await?,
            ProviderName::Stripe => stripe::Api::new(&config, upstream)?.check().await?,
        };
        note.iter().for_each(|note| warn(note));
        say!("{} took them.", provider.title());
    }
    if environment == Environment::Live
        && config.audit_key()?.is_none()
        && !path.with_file_name("audit.key").exists()
    {
        draft.add_secret(&["audit"], "key", "audit", &hex::encode(random::bytes::<32>()))?;
        say!(
            "Live needs an audit key, so audit.key is made: keep a copy. If the ledger has been used, run `countersign seal`."
        );
    }
    draft.save()
}

async fn set_up_chat(path: &Path, service: Service) -> anyhow::Result<()> {
    let (mut draft, table) = (Draft::of(path)?, ["channels", service.as_str()]);
    let Some(channel) = parsed::<ChatId>("The channel's id [leave the chat as it is]:").await?
    else {
        return Ok(());
    };
    draft.table(&table)?["channel"] = value(channel.0);
    while let Some(id) = parsed::<ChatId>("An approver's user id [no more]:").await? {
        let name = terminal::ask("Their name:")
            .await?
            .filter(|it| !it.is_empty())
            .context("an approver needs a name")?;
        let approvers =
            draft.document.entry("approvers").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
        let approvers = approvers
            .as_array_of_tables_mut()
            .context("approvers are not written as [[approvers]]")?;
        let is_them = |it: &Table| it.get("name").and_then(Item::as_str) == Some(&name);
        if !approvers.iter().any(is_them) {
            approvers.push(Table::from_iter([("name", &name)]));
        }
        approvers
            .iter_mut()
            .filter(|it| is_them(it))
            .for_each(|it| it[service.as_str()] = value(&id.0));
    }
    for key in
        ["bot_token", "app_token"].into_iter().take(if service == Service::Slack { 2 } else { 1 })
    {
        let typed = terminal::ask_secret(&format!("The {}:", key.replace('_', " "))).await?;
        draft.add_secret(&table, key, &format!("{service}-{key}"), &typed)?;
    }
    let channel = channels::configured(&draft.config()?)?
        .into_iter()
        .find(|it| it.name() == service.as_str());
    timeout(CHECK_TIME, channel.context("the channel is gone")?.check())
        .await
        .context("the service did not answer")??;
    say!("A test message was posted to {service}.");
    draft.save()
}

impl<'a> Draft<'a> {
    fn of(path: &'a Path) -> anyhow::Result<Self> {
        Ok(Self { path, document: Source::read(path)?.text.parse()?, secrets: Vec::new() })
    }

    fn table(&mut self, keys: &[impl AsRef<str>]) -> anyhow::Result<&mut Table> {
        keys.iter().try_fold(self.document.as_table_mut(), |table, key| {
            let mut new = Table::new();
            new.set_implicit(true);
            let found = table.entry(key.as_ref()).or_insert(Item::Table(new)).as_table_mut();
            found.with_context(|| {
                format!("{} is not written as a table with a [header]", key.as_ref())
            })
        })
    }

    fn name_file(
        &mut self,
        table: &[impl AsRef<str>],
        key: &str,
        file: &str,
    ) -> anyhow::Result<()> {
        self.table(table)?[key] = value(InlineTable::from_iter([("file", file)]));
        Ok(())
    }

    fn add_secret(
        &mut self,
        table: &[&str],
        key: &'static str,
        name: &str,
        secret: &str,
    ) -> anyhow::Result<()> {
        let file = private_file(self.path, secret)?;
        self.name_file(table, key, &file.path().to_string_lossy())?;
        let table = table.iter().map(|it| (*it).to_owned()).collect();
        self.secrets.push((table, key, format!("{}.key", name.replace('_', "-")), file));
        Ok(())
    }

    fn config(&self) -> anyhow::Result<Config> {
        Ok(Config::from_source(Source {
            path: self.path.to_owned(),
            text: self.document.to_string(),
        })?)
    }

    fn save(mut self) -> anyhow::Result<()> {
        for (table, key, name, file) in std::mem::take(&mut self.secrets) {
            file.persist(self.path.with_file_name(&name))?;
            self.name_file(&table, key, &name)?;
            say!("Stored {name}, which only you can read.");
        }
        Ok(std::fs::write(self.path, self.document.to_string())?)
    }
}

fn private_file(beside: &Path, text: &str) -> anyhow::Result<NamedTempFile> {
    let mut file = NamedTempFile::new_in(beside.parent().context("gateway.toml is in no folder")?)?;
    writeln!(file, "{text}")?;
    Ok(file)
}

/// An empty answer is `None`.
async fn parsed<T: FromStr<Err = Problem>>(question: &str) -> anyhow::Result<Option<T>> {
    retrying(async || {
        Ok(terminal::ask(question)
            .await?
            .filter(|it| !it.is_empty())
            .map(|it| it.parse::<T>())
            .transpose()?)
    })
    .await
}

async fn retrying<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    for _ in 0..TRIES {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => warn(&format!("error: {error:#}")),
        }
    }
    bail!("that failed {TRIES} times, so it was not stored")
}
