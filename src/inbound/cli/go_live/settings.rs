//! Turns a rehearsed `gateway.toml` into the service's own, in a private folder that is gone afterwards.

use std::{
    collections::BTreeMap,
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, ensure};
use secrecy::ExposeSecret;
use toml_edit::{InlineTable, value};

use super::{
    secrets::each_secret,
    service::{AUDIT_KEY_FILE, CONFIG_FILE, SIGNING_KEY_FILE, Service},
};
use crate::config::{Config, Setting, audit_key_from_environment, schema_text};
use crate::domain::Environment;
use crate::inbound::cli::{
    setup::{
        answers::{self, Answers, parsed, retrying},
        draft::Draft,
        provider::ProviderName,
        questions::{set_up_chat, set_up_provider, try_channel, try_provider},
    },
    terminal::say,
    usage_error,
};
use crate::ledger::Location;

const DRAFT_FOLDER: &str = ".go-live";

pub struct Settings {
    pub files: BTreeMap<String, String>,
    /// The values of the secrets, of which the user must keep no copy.
    pub secrets: Vec<String>,
}

pub async fn prepare(
    rehearsed: &Config,
    service: &Service,
    answers: &Answers,
) -> anyhow::Result<Settings> {
    // A run that was killed may have left its own.
    let _ = fs::remove_dir_all(rehearsed.folder.join(DRAFT_FOLDER));
    let mut private = tempfile::Builder::new();
    private.prefix(DRAFT_FOLDER).rand_bytes(0).permissions(Permissions::from_mode(0o700));
    let folder = private.tempdir_in(&rehearsed.folder)?;
    let path = folder.path().join(CONFIG_FILE);
    let profiles = copy(rehearsed, &path, answers)?;
    add_channel(&path, answers).await?;
    for upstream in &rehearsed.upstreams {
        if let Some(provider) = ProviderName::of(upstream) {
            take_live(&path, provider, &upstream.name, answers).await?;
        }
    }
    let mut settings = finish(&path, rehearsed, service)?;
    settings.files.extend(profiles);
    Ok(settings)
}

/// Copies the configuration, with each secret that can be read in a file beside it. Returns the
/// profiles that it has copied too.
fn copy(
    rehearsed: &Config,
    path: &Path,
    answers: &Answers,
) -> anyhow::Result<BTreeMap<String, String>> {
    fs::write(path, &rehearsed.source.text)?;
    let mut draft = Draft::of(path)?;
    if rehearsed.audit_key()?.is_some() && audit_key_from_environment()?.is_some() {
        let variable = InlineTable::from_iter([("env", "COUNTERSIGN_AUDIT_KEY")]);
        draft.table(&["audit"])?.entry("key").or_insert(value(variable));
    }
    let mut files = BTreeMap::new();
    each_secret(&mut draft.document, &mut |keys, setting| {
        let secret = setting.read(&rehearsed.folder).ok()?;
        let name = format!("{}.key", keys.join(".").replace('/', "-"));
        files.insert(name.clone(), secret.expose_secret().to_owned());
        Some(name)
    });
    let mut profiles = BTreeMap::new();
    for upstream in &rehearsed.upstreams {
        let table = draft.table(&["upstreams", &upstream.name])?;
        if table.get("profile").and_then(|it| it.as_str()).is_some_and(|it| it.contains(['/', '.']))
        {
            let name = format!("{}-profile.toml", upstream.name);
            table["profile"] = value(&name);
            profiles.insert(name, upstream.profile_text.clone());
        }
        if let Some(url) = answers.api_url.as_ref().filter(|_| ProviderName::of(upstream).is_some())
        {
            table["api_url"] = value(url.to_string());
        }
    }
    for (name, text) in files.iter().chain(&profiles) {
        fs::write(path.with_file_name(name), text)?;
    }
    draft.save()?;
    Ok(profiles)
}

/// The credentials that the file names already are kept, if the live API takes them.
async fn take_live(
    path: &Path,
    provider: ProviderName,
    name: &str,
    answers: &Answers,
) -> anyhow::Result<()> {
    let is_given = match provider {
        ProviderName::Paypal => answers.client_id.is_some() || answers.client_secret_file.is_some(),
        ProviderName::Stripe => answers.stripe_key_file.is_some(),
    };
    if !is_given {
        let mut draft = Draft::of(path)?;
        draft.table(&["upstreams", name])?["environment"] = value(Environment::Live.as_str());
        if let Ok(config) = draft.config() {
            match try_provider(&config, provider, name).await {
                Ok(()) => return draft.save().map(drop),
                // It names none that can be read.
                Err(error) if error.is::<crate::config::ConfigError>() => {}
                Err(error) => say!("The credentials in gateway.toml do not work live: {error:#}"),
            }
        }
    }
    let attempt = async || set_up_provider(path, provider, name, Environment::Live, answers).await;
    retrying(attempt).await?.save().map(drop)
}

/// Every channel is tried, since a held call whose code reaches nobody waits in silence.
async fn add_channel(path: &Path, answers: &Answers) -> anyhow::Result<()> {
    if let Some(url) = &answers.webhook_url {
        let mut draft = Draft::of(path)?;
        draft.add_secret(&["channels", "webhook"], "url", "webhook-url", url.url().as_str())?;
        draft.save()?;
    }
    let channels = Config::load(path)?.policy.channels.clone();
    let fix = "--chat, or --webhook-url for a webhook of your own";
    let mut service = answers.chat;
    if service.is_none() && channels.is_empty() {
        answers::demand_terminal("approvers' channel", fix)?;
        say!("Live needs a channel for the approvers. docs/start/chat.md says how to make a bot.");
        service = parsed("The approvers' chat: slack or discord? [stop]").await?;
    }
    let mut chat = None;
    if let Some(service) = service {
        let draft = retrying(async || set_up_chat(path, service, answers).await).await?;
        chat = draft.map(Draft::save).transpose()?.map(|_| service.to_string());
    }
    let none = usage_error("live needs a channel", &format!("run this again with {fix}"));
    ensure!(chat.is_some() || !channels.is_empty(), none);
    for name in channels.iter().filter(|name| Some(*name) != chat.as_ref()) {
        try_channel(&Config::load(path)?, name).await?;
    }
    Ok(())
}

/// Reads all that the service needs, and names the ledger and the keys that it will have.
fn finish(path: &Path, rehearsed: &Config, service: &Service) -> anyhow::Result<Settings> {
    let mut draft = Draft::of(path)?;
    let folder = path.parent().context("the draft is in no folder")?;
    let mut settings = Settings { files: BTreeMap::new(), secrets: Vec::new() };
    let mut unreadable = None;
    each_secret(&mut draft.document, &mut |keys, setting| {
        let keys = Vec::from_iter(keys.iter().map(String::as_str));
        match (setting, setting.read(folder)) {
            (Setting::File { file }, Ok(secret)) => {
                let secret = secret.expose_secret();
                settings.files.insert(file.display().to_string(), format!("{secret}\n"));
                settings.secrets.extend((!keys.contains(&"client_id")).then(|| secret.to_owned()));
            }
            _ => unreadable = unreadable.take().or(rehearsed.read(&keys, setting).err()),
        }
        None
    });
    unreadable.map_or(Ok(()), Err)?;
    if let Location::File(_) = rehearsed.location()? {
        draft.table(&["store"])?["url"] = value(service.ledger().display().to_string());
    }
    for (key, file) in [("key", AUDIT_KEY_FILE), ("signing_key", SIGNING_KEY_FILE)] {
        if !draft.table(&["audit"])?.contains_key(key) {
            draft.name_file(&["audit"], key, file)?;
        }
    }
    settings.files.insert(CONFIG_FILE.to_owned(), draft.document.to_string());
    settings.files.insert("gateway.schema.json".to_owned(), schema_text());
    Ok(settings)
}
