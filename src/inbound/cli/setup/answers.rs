//! Gets each answer from its flag, or else from the person at the terminal.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{bail, ensure};
use secrecy::ExposeSecret;

use crate::config::{ConfigError, Setting};
use crate::domain::{ChatId, Problem, Service};
use crate::inbound::cli::{
    terminal::{self, warn},
    usage_error,
};
use crate::system::http::Address;

const TRIES: usize = 3;

/// A secret comes in a file, since other users of the machine can see a command's arguments.
#[derive(Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Answers, which are asked for if they are missing")]
pub struct Answers {
    /// The live PayPal app's client id
    #[arg(long, value_name = "ID")]
    pub client_id: Option<String>,
    /// A file with that app's secret
    #[arg(long, value_name = "PATH")]
    pub client_secret_file: Option<PathBuf>,
    /// A file with the live Stripe key
    #[arg(long, value_name = "PATH")]
    pub stripe_key_file: Option<PathBuf>,
    /// The approvers' chat: slack or discord
    #[arg(long, value_name = "SERVICE")]
    pub chat: Option<Service>,
    /// The id of the channel there
    #[arg(long, value_name = "ID", requires = "chat")]
    pub channel: Option<ChatId>,
    /// An approver's name and their user id there. Repeat it for more than one
    #[arg(long, value_name = "NAME=ID", requires = "chat", value_parser = approver)]
    pub approver: Vec<(String, ChatId)>,
    /// A file with the bot's token
    #[arg(long, value_name = "PATH", requires = "chat")]
    pub bot_token_file: Option<PathBuf>,
    /// A file with Slack's app-level token
    #[arg(long, value_name = "PATH", requires = "chat")]
    pub app_token_file: Option<PathBuf>,
    /// A webhook of your own that gets the codes, in place of a chat
    #[arg(long, value_name = "URL")]
    pub webhook_url: Option<Address>,
    /// Another address for the provider's API, such as a simulator's
    #[arg(long, value_name = "URL")]
    pub api_url: Option<Address>,
}

impl Answers {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let Self { client_secret_file, stripe_key_file, bot_token_file, app_token_file, .. } = self;
        [client_secret_file, stripe_key_file, bot_token_file, app_token_file].into_iter().flatten()
    }
}

fn approver(text: &str) -> Result<(String, ChatId), Problem> {
    let parts = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    let fix = "write a name and a user id, as in support-lead=U0123456789";
    let (name, id) = parts.ok_or_else(|| Problem::new("this is not an approver", fix))?;
    Ok((name.trim().to_owned(), id.parse()?))
}

pub fn in_file(path: &Option<PathBuf>) -> anyhow::Result<Option<String>> {
    let Some(file) = path.clone() else { return Ok(None) };
    let secret = Setting::File { file }.read(Path::new("")).map_err(ConfigError::from)?;
    Ok(Some(secret.expose_secret().to_owned()))
}

pub async fn secret(given: Option<String>, what: &str, flag: &str) -> anyhow::Result<String> {
    if let Some(secret) = given {
        return Ok(secret);
    }
    demand_terminal(what, flag)?;
    terminal::ask_secret(&format!("The {what}:")).await
}

pub fn demand_terminal(what: &str, flag: &str) -> anyhow::Result<()> {
    let cause = format!("the {what} is missing, and there is no terminal to ask on");
    ensure!(terminal::is_interactive(), usage_error(&cause, &format!("add {flag}")));
    Ok(())
}

/// An empty answer is `None`.
pub async fn parsed<T: FromStr<Err = Problem>>(question: &str) -> anyhow::Result<Option<T>> {
    retrying(async || {
        let answer = terminal::ask(question).await?.filter(|answer| !answer.is_empty());
        Ok(answer.map(|answer| answer.parse::<T>()).transpose()?)
    })
    .await
}

/// Only a person can give a better answer the next time.
pub async fn retrying<T>(attempt: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
    if !terminal::is_interactive() {
        return attempt().await;
    }
    for _ in 0..TRIES {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(error) => warn(&format!("error: {error:#}")),
        }
    }
    bail!("that failed {TRIES} times, so it was not stored")
}
