//! Sends a channel's HTTP requests to one URL.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::config::{Config, ConfigError, Reloadable, Setting};
use crate::gate::Undeliverable;
use crate::system::http::{self, Address};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    address: Reloadable<Address>,
    client: OnceCell<reqwest::Client>,
}

pub struct Response {
    pub status: StatusCode,
    pub body: Value,
    retry_after: Option<Duration>,
}

impl Endpoint {
    pub fn new(address: Address) -> Self {
        Self { address: Reloadable::fixed(address), client: OnceCell::new() }
    }

    /// Reads the URL from the setting at `keys`.
    pub fn configured(config: &Config, keys: &[&str], url: &Setting) -> Result<Self, ConfigError> {
        Ok(Self { address: config.reloadable(keys, url, str::parse)?, client: OnceCell::new() })
    }

    pub fn url(&self) -> reqwest::Url {
        self.address.get().url().clone()
    }

    pub async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let address = self.address.get();
        let client = self.client.get_or_try_init(async || http::client(&address)).await?;
        let url =
            if path.is_empty() { address.url().to_string() } else { format!("{address}{path}") };
        Ok(client.request(method, url).timeout(REQUEST_TIMEOUT))
    }

    pub async fn post_json(&self, body: &Value) -> Result<(), Undeliverable> {
        send(self.request(Method::POST, "").await?.json(body)).await?.success().map(drop)
    }
}

pub async fn send(request: RequestBuilder) -> anyhow::Result<Response> {
    let response = request.send().await.map_err(http::failure)?;
    let seconds =
        response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
    let retry_after = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let status = response.status();
    let body = http::json_body(response).await.unwrap_or_default();
    Ok(Response { status, body, retry_after })
}

impl Response {
    pub fn success(self) -> Result<Value, Undeliverable> {
        if self.status.is_success() {
            return Ok(self.body);
        }
        let cause = format!("it answered {}", self.status);
        Err(Undeliverable { cause, retry_after: self.retry_after })
    }
}
