//! The channels through which people get notices and codes.

mod webhook;

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use secrecy::ExposeSecret;
use tokio::sync::OnceCell;

use crate::{
    config::{Config, ConfigError, Setting},
    gate::{Channel, Undeliverable},
    http::{self, Address},
};

const POST_TIMEOUT: Duration = Duration::from_secs(10);

/// Reads the channels' secrets. Nothing connects yet.
pub fn configured(config: &Config) -> Result<Vec<Arc<dyn Channel>>, ConfigError> {
    let mut channels: Vec<Arc<dyn Channel>> = Vec::new();
    if let Some(table) = &config.channels.webhook {
        channels.push(Arc::new(webhook::Webhook::new(config, table)?));
    }
    Ok(channels)
}

/// A URL that takes JSON by POST.
struct Hook {
    address: Address,
    client: OnceCell<reqwest::Client>,
}

impl Hook {
    fn new(config: &Config, keys: &[&str], url: &Setting) -> Result<Self, ConfigError> {
        let address = config.read(keys, url)?.expose_secret().parse();
        let address = address.map_err(|problem| config.source.error_at(keys, &problem))?;
        Ok(Self { address, client: OnceCell::new() })
    }

    async fn post(&self, body: String, headers: &[(&str, String)]) -> Result<(), Undeliverable> {
        let client = self.client.get_or_try_init(async || http::client(&self.address)).await?;
        let mut request =
            client.post(self.address.url().clone()).header("content-type", "application/json");
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        let response =
            request.body(body).timeout(POST_TIMEOUT).send().await.map_err(http::failure)?;
        if response.status().is_success() {
            return Ok(());
        }
        let seconds =
            response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Err(Undeliverable {
            retry_after,
            ..anyhow!("the URL answered {}", response.status()).into()
        })
    }
}
