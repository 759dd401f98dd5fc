//! Sets up a provider or a channel. Each returns its edit once the service has taken the answers.

use std::{path::Path, time::Duration};

use anyhow::{Context, anyhow};
use tokio::time::timeout;
use toml_edit::{ArrayOfTables, Item, Table, value};

use super::{
    answers::{self, Answers, in_file, parsed},
    draft::Draft,
    provider::ProviderName,
};
use crate::config::Config;
use crate::domain::{ChatId, Environment, Notice, OutgoingNotice, Service};
use crate::gate::Provider;
use crate::inbound::cli::terminal::{self, say, warn};
use crate::outbound::{channels, paypal, stripe};
use crate::system::random;

const CHECK_TIME: Duration = Duration::from_secs(30);

pub async fn set_up_provider<'a>(
    path: &'a Path,
    provider: ProviderName,
    name: &str,
    environment: Environment,
    answers: &Answers,
) -> anyhow::Result<Draft<'a>> {
    let mut draft = Draft::of(path)?;
    let table = ["upstreams", name];
    draft.table(&table)?["environment"] = value(environment.as_str());
    if environment == Environment::Simulator {
        return Ok(draft);
    }
    let secrets = match provider {
        ProviderName::Paypal => vec![
            ("client_id", "app's client id", "--client-id", answers.client_id.clone()),
            (
                "client_secret",
                "app's secret",
                "--client-secret-file",
                in_file(&answers.client_secret_file)?,
            ),
        ],
        ProviderName::Stripe => vec![(
            "bearer_token",
            "account's secret or restricted key",
            "--stripe-key-file",
            in_file(&answers.stripe_key_file)?,
        )],
    };
    for (key, label, flag, given) in secrets {
        let secret = answers::secret(given, &format!("{environment} {label}"), flag).await?;
        draft.add_secret(&table, key, &format!("{name}-{environment}-{key}"), &secret)?;
    }
    try_provider(&draft.config()?, provider, name).await?;
    Ok(draft)
}

pub async fn try_provider(
    config: &Config,
    provider: ProviderName,
    name: &str,
) -> anyhow::Result<()> {
    let upstream =
        config.upstreams.iter().find(|it| it.name == name).context("the upstream is gone")?;
    let note = match provider {
        ProviderName::Paypal => paypal::Api::new(config, upstream)?.check().await?,
        ProviderName::Stripe => stripe::Api::new(config, upstream)?.check().await?,
    };
    note.iter().for_each(|note| warn(note));
    say!("{} took the credentials.", provider.title());
    Ok(())
}

/// Returns `None` if the person leaves the chat as it is.
pub async fn set_up_chat<'a>(
    path: &'a Path,
    service: Service,
    answers: &Answers,
) -> anyhow::Result<Option<Draft<'a>>> {
    let mut draft = Draft::of(path)?;
    let table = ["channels", service.as_str()];
    let mut channel = answers.channel.clone();
    if channel.is_none() {
        answers::demand_terminal("channel's id", "--channel")?;
        channel = parsed("The channel's id [leave the chat as it is]:").await?;
    }
    let Some(ChatId(channel)) = channel else { return Ok(None) };
    draft.table(&table)?["channel"] = value(channel);
    for (name, id) in &answers.approver {
        add_approver(&mut draft, service, name, id)?;
    }
    if answers.approver.is_empty() && terminal::is_interactive() {
        while let Some(id) = parsed::<ChatId>("An approver's user id [no more]:").await? {
            let name = terminal::ask("Their name:").await?.filter(|name| !name.is_empty());
            add_approver(&mut draft, service, &name.context("an approver needs a name")?, &id)?;
        }
    }
    let tokens = [
        ("bot_token", "--bot-token-file", &answers.bot_token_file),
        ("app_token", "--app-token-file", &answers.app_token_file),
    ];
    for (key, flag, file) in tokens.into_iter().take(if service == Service::Slack { 2 } else { 1 })
    {
        let token = answers::secret(in_file(file)?, &key.replace('_', " "), flag).await?;
        draft.add_secret(&table, key, &format!("{service}-{key}"), &token)?;
    }
    try_channel(&draft.config()?, service.as_str()).await?;
    Ok(Some(draft))
}

fn add_approver(
    draft: &mut Draft,
    service: Service,
    name: &str,
    id: &ChatId,
) -> anyhow::Result<()> {
    let approvers =
        draft.document.entry("approvers").or_insert(Item::ArrayOfTables(ArrayOfTables::new()));
    let approvers =
        approvers.as_array_of_tables_mut().context("approvers are not written as [[approvers]]")?;
    let is_them = |approver: &Table| approver.get("name").and_then(Item::as_str) == Some(name);
    if !approvers.iter().any(is_them) {
        approvers.push(Table::from_iter([("name", name)]));
    }
    for approver in approvers.iter_mut().filter(|approver| is_them(approver)) {
        approver[service.as_str()] = value(&id.0);
    }
    Ok(())
}

/// A webhook's own check sends nothing, so it is sent a piece of news.
pub async fn try_channel(config: &Config, name: &str) -> anyhow::Result<()> {
    let channel = channels::configured(config)?.into_iter().find(|it| it.name() == name);
    let channel = channel.context("the channel is gone")?;
    let tried = async {
        if name != "webhook" {
            return channel.check().await;
        }
        let text = "Countersign can post here. There is nothing to decide.".to_owned();
        let news = OutgoingNotice::new(random::token(), Notice::News { text });
        channel.deliver(&news).await.map(drop).map_err(|failure| anyhow!(failure.cause))
    };
    let answer = timeout(CHECK_TIME, tried).await.context("it did not answer").flatten();
    answer.with_context(|| format!("the test message to the channel {name} failed"))?;
    say!("A test message was posted to {name}.");
    Ok(())
}
