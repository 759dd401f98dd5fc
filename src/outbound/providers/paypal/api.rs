//! Calls PayPal's REST API for the gateway. The client secret goes no further than this file.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use reqwest::{Method, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::{sync::Mutex, time::Instant};

use crate::config::{Config, ConfigError, Reloadable, UpstreamConfig};
use crate::domain::{CREDENTIALS, Environment, Period, Problem};
use crate::outbound::providers::rest::{Hosts, Rest, outage};
use crate::simulator;
use crate::system::http::{self, Address};

const HOSTS: Hosts = Hosts {
    live: "https://api-m.paypal.com",
    sandbox: "https://api-m.sandbox.paypal.com",
    simulator: &simulator::paypal::PayPal,
    simulator_file: simulator::paypal::FILE,
};
/// This leaves time to answer a client that gives up after 5 s.
const DEFAULT_FACTS_TIMEOUT: Period = Period::seconds(3);
const LONGEST_TOKEN_SECONDS: u64 = 24 * 3600;

pub struct Api {
    pub environment: Environment,
    pub facts_timeout: Period,
    /// This names the account, so only a restart can change it.
    client_id: SecretString,
    client_secret: Reloadable<SecretString>,
    rest: Rest,
    token: Mutex<Option<Token>>,
}

#[derive(Clone)]
pub struct Token {
    pub secret: SecretString,
    pub expires: Instant,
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
            facts_timeout: table.facts_timeout.unwrap_or(DEFAULT_FACTS_TIMEOUT),
        })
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
        let request = self
            .rest
            .request(Method::POST, "/v1/oauth2/token")
            .await?
            .basic_auth(
                self.client_id.expose_secret(),
                Some(self.client_secret.get().expose_secret()),
            )
            .form(&[("grant_type", "client_credentials")]);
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
        let token = Token { secret: token.into(), expires: Instant::now() + life };
        *self.token.lock().await = Some(token.clone());
        Ok(token)
    }

    /// A write is not retried on a 401, so it starts with the token that PayPal says is current.
    pub async fn post(&self, path: &str) -> anyhow::Result<reqwest::RequestBuilder> {
        let token = self.fetch_token().await?;
        Ok(self.rest.request(Method::POST, path).await?.bearer_auth(token.secret.expose_secret()))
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
        let send = async |token: Token| {
            let request = self.rest.request(Method::GET, path).await?.query(query);
            let response = self.rest.send(request.bearer_auth(token.secret.expose_secret())).await;
            response.map_err(http::failure).context("PayPal could not be reached")
        };
        let cached = self.token.lock().await.clone().filter(|token| token.expires > Instant::now());
        let mut response =
            send(if let Some(token) = cached { token } else { self.fetch_token().await? }).await?;
        if response.status() == StatusCode::UNAUTHORIZED {
            response = send(self.fetch_token().await?).await?;
        }
        Ok(response)
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        let response = self.send_get(path, query).await?;
        let status = response.status();
        let is_forbidden = status == StatusCode::FORBIDDEN;
        let fix = if is_forbidden { "; turn this feature on for the app" } else { "" };
        ensure!(status.is_success(), "PayPal answered {status} for {path}{fix}");
        let body = http::json_body(response).await?;
        ensure!(body.is_object(), "PayPal's answer was not JSON");
        Ok(body)
    }
}
