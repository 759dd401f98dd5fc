//! Makes HTTP clients that never retry or follow a redirect, since either could pay twice.

use std::{fmt, str::FromStr, time::Duration};

use anyhow::{anyhow, ensure};
use url::{Host, Url};

use crate::domain::{
    Problem,
    values::{json::mend_surrogates, parse::serde_as_text},
};

const MAX_BODY_BYTES: usize = 8 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A URL that secrets may be sent to: HTTPS, or HTTP that stays on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address(Url);

impl Address {
    pub fn url(&self) -> &Url {
        &self.0
    }

    pub fn is_loopback(&self) -> bool {
        match self.0.host() {
            Some(Host::Domain(name)) => name == "localhost",
            Some(Host::Ipv4(ip)) => ip.is_loopback(),
            Some(Host::Ipv6(ip)) => ip.is_loopback(),
            None => false,
        }
    }
}

impl FromStr for Address {
    type Err = Problem;

    /// The text is never quoted back: a webhook's URL is a secret.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let fix = "write https://host/path, or http://127.0.0.1:PORT for this machine";
        let address = Url::parse(text.trim()).map(Self);
        let address =
            address.map_err(|error| Problem::new(format!("this is not a URL: {error}"), fix))?;
        match address.0.scheme() {
            "https" => Ok(address),
            "http" if address.is_loopback() => Ok(address),
            _ => Err(Problem::new("this URL would carry secrets unencrypted", fix)),
        }
    }
}

/// Omits the trailing slash, so that a path can be appended.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str().trim_end_matches('/'))
    }
}
serde_as_text!(Address);

#[expect(
    deprecated,
    reason = "the chat crates already build ring; aws-lc would be a second C library"
)]
pub fn tls_backend() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Makes a client for `address`. The caller gives each request its time-out.
pub fn client(address: &Address) -> anyhow::Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT);
    if address.is_loopback() {
        builder = builder.no_proxy();
    }
    if address.0.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(failure)
}

/// Keeps an error's causes and drops its URL, which can be a secret.
pub fn failure(error: reqwest::Error) -> anyhow::Error {
    anyhow!("{:#}", anyhow::Error::from(error.without_url()))
}

/// Reads the body as JSON, or as `null` if it is something else.
pub async fn json_body(response: reqwest::Response) -> anyhow::Result<serde_json::Value> {
    let mut body = body(response, MAX_BODY_BYTES).await?;
    mend_surrogates(&mut body);
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

pub async fn body(mut response: reqwest::Response, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        ensure!(body.len() + chunk.len() <= limit, "the reply is larger than {} MiB", limit >> 20);
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
