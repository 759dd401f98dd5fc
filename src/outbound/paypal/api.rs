//! Calls PayPal's REST API for the gateway. The client secret goes no further than this file.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use super::origins::Origins;
use crate::config::{Config, ConfigError, Reloadable, UpstreamConfig};
use crate::domain::{CREDENTIALS, Environment, Period, Problem};
use crate::ledger::Queries;
use crate::outbound::{
    rest::{DEFAULT_FACTS_TIMEOUT, Hosts, Rest, outage, support_id},
    sender::{self, Authority, HttpRequest, Observed},
};
use crate::simulator;
use crate::system::http::{self, Address};

const HOSTS: Hosts = Hosts {
    live: "https://api-m.paypal.com",
    sandbox: "https://api-m.sandbox.paypal.com",
    simulator: &simulator::paypal::PayPal,
    simulator_file: simulator::paypal::FILE,
};
const LONGEST_TOKEN_SECONDS: u64 = 24 * 3600;

pub struct Api {
    pub environment: Environment,
    pub facts_timeout: Period,
    /// This names the account, so only a restart can change it.
    client_id: SecretString,
    client_secret: Reloadable<SecretString>,
    pub(super) rest: Rest,
    token: Mutex<Option<Token>>,
    pub(super) origins: Origins,
    /// Where the index of the shop's payments is read, in a process that has a ledger.
    pub(super) index: Option<Queries>,
}

#[derive(Clone)]
pub struct Token {
    pub secret: SecretString,
    pub expires: Instant,
    /// The app's permissions when the token was made, if PayPal said.
    scopes: Option<String>,
}

/// An error that PayPal answered a read with.
#[derive(Debug, thiserror::Error)]
#[error("PayPal answered {status} for {path}{}{}", support_id(.body), if .status.as_u16() == 403 { "; turn this feature on for the app" } else { "" })]
pub struct Refused {
    pub status: StatusCode,
    pub body: Value,
    path: String,
}

impl Refused {
    /// A 404 that lacks PayPal's own error may come from a proxy, and says nothing of the record.
    pub fn is_not_found(error: &anyhow::Error) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refused| {
            refused.status == StatusCode::NOT_FOUND && refused.body["name"].is_string()
        })
    }
}

impl Api {
    pub fn new(config: &Config, upstream: &UpstreamConfig) -> Result<Self, ConfigError> {
        let (environment, table) = (upstream.environment(), &upstream.table);
        // Real credentials are never sent to a simulator, so there they need not be set.
        let credential = |key, setting: Option<_>| match setting {
            Some(setting) if environment != Environment::Simulator => {
                config.secret(&["upstreams", &upstream.name, key], setting)
            }
            _ => Ok(Reloadable::fixed("simulator".into())),
        };
        let client_secret = table.client_secret.as_ref().map(|secret| &secret.0);
        Ok(Self {
            environment,
            client_id: credential("client_id", table.client_id.as_ref())?.get(),
            client_secret: credential("client_secret", client_secret)?,
            rest: Rest::new(HOSTS, config, upstream),
            token: Mutex::default(),
            origins: Origins::default(),
            index: None,
            facts_timeout: table.facts_timeout.unwrap_or(DEFAULT_FACTS_TIMEOUT),
        })
    }

    pub fn with_index(self, index: Queries) -> Self {
        Self { index: Some(index), ..self }
    }

    /// Names the account without storing any part of its credentials.
    pub fn account(&self) -> String {
        let digest = blake3::hash(self.client_id.expose_secret().as_bytes()).to_hex();
        format!("{CREDENTIALS}{}", &digest[..16])
    }

    /// Returns the address that requests go to, unless it is PayPal's own.
    pub async fn redirected_to(&self) -> anyhow::Result<Option<&Address>> {
        Ok(Some(self.rest.address().await?).filter(|_| !self.rest.is_the_real_service()))
    }

    pub async fn fetch_token(&self) -> anyhow::Result<Token> {
        let address = self.rest.address().await?;
        let request =
            self.as_app("/v1/oauth2/token").await?.form(&[("grant_type", "client_credentials")]);
        let response = self.rest.send(request).await.map_err(http::failure);
        let response = response.with_context(|| format!("cannot reach {address} for a token"))?;
        let status = response.status();
        ensure!(
            status != StatusCode::UNAUTHORIZED,
            "PayPal rejected client_id and client_secret; check that they belong to one {} app, and restart if client_id has changed",
            self.environment
        );
        let body = http::json_body(response).await?;
        let (Some(token), Some(seconds)) =
            (body["access_token"].as_str(), body["expires_in"].as_u64())
        else {
            bail!("{address} answered {status} without a token");
        };
        let life = Duration::from_secs(seconds.clamp(1, LONGEST_TOKEN_SECONDS));
        let scopes = body["scope"].as_str().map(str::to_owned);
        let token = Token { secret: token.into(), expires: Instant::now() + life, scopes };
        *self.token.lock().await = Some(token.clone());
        Ok(token)
    }

    /// PayPal asks that a token be used for as long as it lasts.
    pub async fn token(&self) -> anyhow::Result<Token> {
        let cached = self.token.lock().await.clone().filter(|token| token.expires > Instant::now());
        if let Some(token) = cached { Ok(token) } else { self.fetch_token().await }
    }

    /// PayPal hands out the same token, with its old permissions, until it is ended.
    pub async fn end_token(&self) -> anyhow::Result<()> {
        let token = self.fetch_token().await?;
        let form = [("token", token.secret.expose_secret()), ("token_type_hint", "ACCESS_TOKEN")];
        let request = self.as_app("/v1/oauth2/token/terminate").await?.form(&form);
        let status = self.rest.send(request).await.map_err(http::failure)?.status();
        ensure!(status.is_success(), "PayPal answered {status} when asked to end the token");
        self.fetch_token().await.map(drop)
    }

    /// Says which of these permissions the token lacks. Each is a scope's end, and the feature's name.
    pub async fn lacks(&self, wanted: &[(&str, &str)]) -> anyhow::Result<Option<String>> {
        let Some(scopes) = self.token().await?.scopes else { return Ok(None) };
        let lacking =
            wanted.iter().filter(|(end, _)| !scopes.split(' ').any(|it| it.ends_with(end)));
        let lacking =
            Vec::from_iter(lacking.map(|(end, feature)| format!("{feature} ({end})"))).join(", ");
        Ok((!lacking.is_empty()).then(|| format!(
        "the PayPal app lacks {lacking}; turn that on in the app's settings, then run `countersign check --renew-token`"
    )))
    }

    pub async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let token = self.token().await?;
        Ok(self.rest.request(method, path).await?.bearer_auth(token.secret.expose_secret()))
    }

    async fn as_app(&self, path: &str) -> anyhow::Result<RequestBuilder> {
        let (id, secret) = (self.client_id.expose_secret(), self.client_secret.get());
        Ok(self
            .rest
            .request(Method::POST, path)
            .await?
            .basic_auth(id, Some(secret.expose_secret())))
    }

    /// Fetches one record. The id may come from an agent, so it is checked before it joins a path.
    pub async fn get_one(&self, collection: &str, id: &str) -> anyhow::Result<Value> {
        let is_plain = !id.is_empty()
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        ensure!(is_plain, "an id has characters that PayPal's do not");
        self.get(&format!("{collection}/{id}"), &[]).await
    }

    /// At the start, getting a token is proof enough.
    pub async fn ping(&self) -> Result<(), Problem> {
        if self.token.lock().await.is_none() {
            return self
                .fetch_token()
                .await
                .map(drop)
                .map_err(|error| outage(format!("{error:#}")));
        }
        self.rest.ping(self.send_get("/v1/customer/disputes", &[("page_size", "1")])).await
    }

    /// Tries once more with a new token if the old one is rejected.
    async fn send_get(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<reqwest::Response> {
        let send = async || {
            let response =
                self.rest.send(self.request(Method::GET, path).await?.query(query)).await;
            response.map_err(http::failure).context("PayPal could not be reached")
        };
        match send().await? {
            response if response.status() != StatusCode::UNAUTHORIZED => Ok(response),
            _ => {
                self.fetch_token().await?;
                send().await
            }
        }
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        let response = self.send_get(path, query).await?;
        let (status, body) = (response.status(), http::json_body(response).await?);
        ensure!(status.is_success(), Refused { status, body, path: path.to_owned() });
        ensure!(body.is_object(), "PayPal's answer was not JSON");
        Ok(body)
    }
}

#[async_trait]
impl Authority for Api {
    async fn prepare(&self, request: &HttpRequest) -> anyhow::Result<BoxFuture<'static, Observed>> {
        let builder = self.request(request.method.parse()?, &request.path).await?;
        Ok(sender::prepare(builder, request, "PayPal", self.rest.pace.clone()).await)
    }

    async fn reauthorize(&self) -> anyhow::Result<()> {
        self.fetch_token().await.map(drop)
    }
}
