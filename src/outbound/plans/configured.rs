//! Says how to start or reach the server that an upstream's table names, with its secrets as they are now.

use std::{ffi::OsString, path::PathBuf};

use async_trait::async_trait;
use reqwest::header::{HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::node::Toolchain;
use crate::config::{Config, ConfigError, Reloadable, Setting, UpstreamConfig};
use crate::domain::Problem;
use crate::outbound::mcp::{Endpoint, Launch, Launcher, Program};
use crate::system::http::Address;

pub struct ConfiguredServer {
    folder: PathBuf,
    working_folder: PathBuf,
    fixed_env: Vec<(String, OsString)>,
    /// This is empty if the provider brings its own program.
    command: Vec<Word>,
    env: Vec<(String, Word)>,
    url: Option<Reloadable<Address>>,
    headers: Vec<(HeaderName, Reloadable<HeaderValue>)>,
    /// The secrets that the URL and the headers are made of.
    http_secrets: Vec<Reloadable<SecretString>>,
}

struct Word {
    text: Reloadable<SecretString>,
    is_secret: bool,
}

impl ConfiguredServer {
    pub fn new(
        config: &Config,
        upstream: &UpstreamConfig,
        toolchain: &Toolchain,
    ) -> Result<Self, ConfigError> {
        let mut fixed_env = toolchain.path_variable();
        fixed_env.extend(upstream.variables().map(|(name, value)| (name.clone(), value.into())));
        let (table, upstream) = (&upstream.table, upstream.name.as_str());
        let word = |key: &str, place: &str, setting: &Setting| {
            let text = config.secret(&["upstreams", upstream, key, place], setting)?;
            Ok::<_, ConfigError>(Word { text, is_secret: setting.is_secret() })
        };
        let header = |key: &str, name: &str, scheme: &'static str, setting| {
            let keys = ["upstreams", upstream, key, name];
            let name = name.parse().map_err(|_| config.source.error_at(&keys, &not_a_header()))?;
            let value =
                config.reloadable(&keys, setting, move |text| header_value(scheme, text))?;
            Ok::<_, ConfigError>((name, value))
        };
        let command = table.command.iter().flatten().enumerate();
        let command = command.map(|(index, it)| word("command", &index.to_string(), it));
        let env = table.env.iter().map(|(name, it)| Ok((name.clone(), word("env", name, it)?)));
        let url = table
            .url
            .as_ref()
            .map(|it| config.reloadable(&["upstreams", upstream, "url"], it, str::parse));
        let headers = table.headers.iter().map(|(name, it)| header("headers", name, "", it));
        let bearer = table
            .bearer_token
            .iter()
            .map(|it| header("bearer_token", "authorization", "Bearer ", &it.0));
        let token = table.bearer_token.iter().map(|it| &it.0);
        let secrets =
            table.url.iter().chain(table.headers.values()).chain(token).filter(|it| it.is_secret());
        let working_folder = config.folder.join(table.cwd.clone().unwrap_or_default());
        if !working_folder.is_dir() {
            let cause = format!("there is no folder {}", working_folder.display());
            let problem =
                Problem::new(cause, "make it; a relative path starts at this file's folder");
            return Err(config.source.error_at(&["upstreams", upstream, "cwd"], &problem));
        }
        Ok(Self {
            folder: config.folder.clone(),
            working_folder,
            fixed_env,
            command: command.collect::<Result<_, _>>()?,
            env: env.collect::<Result<_, ConfigError>>()?,
            url: url.transpose()?,
            headers: headers.chain(bearer).collect::<Result<_, _>>()?,
            http_secrets: secrets
                .map(|it| config.secret(&["upstreams", upstream], it))
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn program(&self) -> Program {
        let mut secrets = Vec::new();
        let mut read = |word: &Word| {
            let text = word.text.get();
            secrets.extend(word.is_secret.then(|| text.clone()));
            OsString::from(text.expose_secret())
        };
        let mut env = self.fixed_env.clone();
        env.extend(self.env.iter().map(|(name, word)| (name.clone(), read(word))));
        let mut words = self.command.iter().map(read);
        let mut path = words.next().unwrap_or_default();
        if path.to_string_lossy().contains('/') {
            path = self.folder.join(path).into();
        }
        Program {
            path,
            arguments: words.collect(),
            folder: self.working_folder.clone(),
            env,
            secrets,
        }
    }
}

#[async_trait]
impl Launcher for ConfiguredServer {
    fn settings_digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for word in self.command.iter().chain(self.env.iter().map(|(_, word)| word)) {
            hasher.update(word.text.get().expose_secret().as_bytes());
        }
        self.url.iter().for_each(|url| _ = hasher.update(url.get().url().as_str().as_bytes()));
        self.headers.iter().for_each(|(_, value)| _ = hasher.update(value.get().as_bytes()));
        hasher.finalize()
    }

    async fn prepare(&self) -> anyhow::Result<Launch> {
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.get()));
        let endpoint = match &self.url {
            Some(url) => Endpoint::Http {
                address: url.get(),
                headers: headers.collect(),
                secrets: self.http_secrets.iter().map(Reloadable::get).collect(),
            },
            None => Endpoint::Program(self.program()),
        };
        Ok(Launch { endpoint, token: None, broker: None })
    }
}

pub fn header_value(scheme: &str, text: &str) -> Result<HeaderValue, Problem> {
    let mut value =
        HeaderValue::from_str(&format!("{scheme}{text}")).map_err(|_| not_a_header())?;
    value.set_sensitive(true);
    Ok(value)
}

fn not_a_header() -> Problem {
    Problem::new("this is not a valid HTTP header", "use one line of ASCII")
}
