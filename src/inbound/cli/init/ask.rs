//! `init --ask` asks for the environment and the chat, and stores their secrets as key files.

use std::path::Path;

use anyhow::{Context, ensure};

use crate::config::Config;
use crate::domain::{Environment, Service};
use crate::inbound::cli::{
    setup::{
        answers::{Answers, parsed, retrying},
        draft::Draft,
        provider::ProviderName,
        questions::{set_up_chat, set_up_provider},
    },
    terminal::{self, say, warn},
    usage_error,
};
use crate::system::random;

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
    let question = format!(
        "{}'s environment: simulator, sandbox or live? [keep {}]",
        provider.title(),
        upstream.environment()
    );
    let none = Answers::default();
    if let Some(environment) = parsed(&question).await? {
        let attempt =
            async || set_up_provider(path, provider, &upstream.name, environment, &none).await;
        let mut draft = retrying(attempt).await?;
        if environment == Environment::Live {
            add_audit_key(&mut draft, path)?;
        }
        store(draft)?;
    }
    if let Some(service) =
        parsed::<Service>("The approvers' chat: slack or discord? [no change]").await?
    {
        say!("docs/start/chat.md says how to make the bot.");
        retrying(async || set_up_chat(path, service, &none).await).await?.map(store).transpose()?;
    }
    if let Err(error) = Config::load(path)?.check_for_live() {
        warn(&format!("warning: the gateway will not start yet: {error}"));
    }
    Ok(())
}

fn add_audit_key(draft: &mut Draft, path: &Path) -> anyhow::Result<()> {
    if draft.config()?.audit_key()?.is_none() && !path.with_file_name("audit.key").exists() {
        draft.add_secret(&["audit"], "key", "audit", &hex::encode(random::bytes::<32>()))?;
        say!(
            "Live needs an audit key, so audit.key is made: keep a copy. If the ledger has been used, run `countersign seal`."
        );
    }
    Ok(())
}

fn store(draft: Draft) -> anyhow::Result<()> {
    for name in draft.save()? {
        say!("Stored {name}, which only you can read.");
    }
    Ok(())
}
