//! Points requests at a provider's REST API: a configured address, the real one, or a simulator.

use std::{path::PathBuf, time::Duration};

use reqwest::{Client, Method, RequestBuilder};
use tokio::sync::OnceCell;

use crate::config::{Config, UpstreamConfig};
use crate::domain::Environment;
use crate::simulator::{self, Service};
use crate::system::http::{self, Address};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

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
}

impl Rest {
    pub fn new(hosts: Hosts, config: &Config, upstream: &UpstreamConfig) -> Self {
        Self {
            hosts,
            environment: upstream.environment(),
            api_url: upstream.table.api_url.clone(),
            folder: config.folder.clone(),
            endpoint: OnceCell::new(),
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
