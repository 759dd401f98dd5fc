//! Points requests at a provider's REST API: a configured address, the real one, or a simulator.

use std::{path::PathBuf, time::Duration};

use reqwest::{Client, Method, RequestBuilder, Response};
use tokio::{
    sync::{OnceCell, watch},
    time::{Instant, timeout},
};

use crate::config::{Config, UpstreamConfig};
use crate::domain::{Environment, Problem};
use crate::simulator::{self, Service};
use crate::system::http::{self, Address};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// A good answer shows for this long that the API is up. After that it is pinged.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
const PING_WAIT: Duration = Duration::from_secs(5);

pub struct Hosts {
    pub live: &'static str,
    pub sandbox: &'static str,
    pub simulator: &'static dyn Service,
    pub simulator_file: &'static str,
}

pub struct Rest {
    hosts: Hosts,
    environment: Environment,
    api_url: Option<Address>,
    folder: PathBuf,
    /// This is made on first use, since a simulator must start and certificates must load.
    endpoint: OnceCell<(Address, Client)>,
    /// When the latest request was answered, unless it failed or was given up.
    answered: watch::Sender<Option<Instant>>,
}

/// Notes how a request ended, even one whose future is dropped.
struct Attempt<'a>(&'a Rest, bool);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.0.answered.send_replace(self.1.then(Instant::now));
    }
}

impl Rest {
    pub fn new(hosts: Hosts, config: &Config, upstream: &UpstreamConfig) -> Self {
        Self {
            hosts,
            environment: upstream.environment(),
            api_url: upstream.table.api_url.clone(),
            folder: config.folder.clone(),
            endpoint: OnceCell::new(),
            answered: watch::Sender::new(None),
        }
    }

    pub fn is_the_real_service(&self) -> bool {
        self.api_url.is_none() && self.environment != Environment::Simulator
    }

    pub async fn address(&self) -> anyhow::Result<&Address> {
        Ok(&self.endpoint().await?.0)
    }

    pub async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let (address, client) = self.endpoint().await?;
        Ok(client.request(method, format!("{address}{path}")).timeout(REQUEST_TIMEOUT))
    }

    pub async fn send(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let mut attempt = Attempt(self, false);
        let response = request.send().await?;
        attempt.1 = !is_outage(response.status().as_u16());
        Ok(response)
    }

    /// Makes `request`, a harmless one, unless the API has lately been seen to work.
    pub async fn ping(
        &self,
        request: impl Future<Output = anyhow::Result<Response>>,
    ) -> Result<(), Problem> {
        if self.answered.borrow().is_some_and(|at| at.elapsed() < TRUSTED_FOR) {
            return Ok(());
        }
        let cause = match timeout(PING_WAIT, request).await {
            Ok(Ok(response)) if !is_outage(response.status().as_u16()) => return Ok(()),
            Ok(Ok(response)) => format!("its API answers {}", response.status()),
            Ok(Err(error)) => format!("{error:#}"),
            Err(_) => "its API does not answer".to_owned(),
        };
        self.answered.send_replace(None);
        Err(outage(cause))
    }

    async fn endpoint(&self) -> anyhow::Result<&(Address, Client)> {
        let Hosts { live, sandbox, simulator, simulator_file } = self.hosts;
        let connect = async || {
            let address = match (&self.api_url, self.environment) {
                (Some(address), _) => address.clone(),
                (None, Environment::Live) => live.parse()?,
                (None, Environment::Sandbox) => sandbox.parse()?,
                (None, Environment::Simulator) => {
                    simulator::start(simulator, &self.folder.join(simulator_file), 0).await?
                }
            };
            http::client(&address).map(|client| (address, client))
        };
        self.endpoint.get_or_try_init(connect).await
    }
}

pub fn outage(cause: String) -> Problem {
    Problem::new(cause, "check the provider's status page, the network and the credentials")
}

/// Any other status, even a refusal, comes from an API that is working.
fn is_outage(status: u16) -> bool {
    matches!(status, 401 | 429 | 500..)
}
