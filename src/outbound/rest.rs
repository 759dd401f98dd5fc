//! Points requests at a provider's REST API: a configured address, the real one, or a simulator.

use std::{path::PathBuf, time::Duration};

use reqwest::{Client, Method, RequestBuilder, Response};
use serde_json::Value;
use tokio::{
    sync::{OnceCell, watch},
    time::{Instant, sleep_until, timeout},
};

use crate::config::{Config, UpstreamConfig};
use crate::domain::{Environment, Period, Problem, clipped, visible};
use crate::simulator::{self, Service};
use crate::system::http::{self, Address};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// This leaves time to answer a client that gives up after 5 s.
pub const DEFAULT_FACTS_TIMEOUT: Period = Period::seconds(3);

/// A good answer shows for this long that the API is up. After that it is pinged.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
const PING_WAIT: Duration = Duration::from_secs(5);
/// After a 429, every request waits. The pause doubles with each one in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TRIES: usize = 4;
pub const MAX_TEXT_CHARS: usize = 140;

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
    pub pace: Pace,
}

/// When the latest 429 came, and the pause that follows it.
#[derive(Clone)]
pub struct Pace(watch::Sender<(Instant, Duration)>);

impl Pace {
    pub async fn wait(&self) {
        let (since, pause) = *self.0.borrow();
        if since.elapsed() < pause {
            sleep_until(since + pause).await;
        }
    }

    pub fn note(&self, response: &Response) {
        let asked =
            response.headers().get("retry-after").and_then(|it| it.to_str().ok()?.parse().ok());
        let (since, pause) = *self.0.borrow();
        // Requests that were under way together count as one.
        let longer = if since.elapsed() < pause { pause } else { pause * 2 };
        let next = asked.map_or(longer, Duration::from_secs).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        let next = if response.status() == 429 { next } else { Duration::ZERO };
        self.0.send_replace((Instant::now(), next));
    }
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
            pace: Pace(watch::Sender::new((Instant::now(), Duration::ZERO))),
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

    /// Sends a request that is safe to repeat, and does repeat it after a 429.
    pub async fn send(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        for copy in std::iter::from_fn(|| request.try_clone()).take(TRIES - 1) {
            let response = self.send_once(copy).await?;
            if response.status() != 429 {
                return Ok(response);
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let mut attempt = Attempt(self, false);
        self.pace.wait().await;
        let response = request.send().await?;
        self.pace.note(&response);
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
            Err(_) if !self.pace.0.borrow().1.is_zero() => {
                "its API is limiting the rate of requests".to_owned()
            }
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

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A buyer may have typed it, so it is cut short and made safe to show.
pub fn text(value: &Value) -> Option<String> {
    let text = value.as_str().map(str::trim).filter(|it| !it.is_empty());
    text.map(|it| visible(&clipped(it, MAX_TEXT_CHARS)))
}

/// The id by which the provider's support can find a failed request, as the end of a sentence.
pub fn support_id(error: &Value) -> String {
    let named =
        |name: &str| Some(format!(" ({name} {})", visible(&clipped(error[name].as_str()?, 64))));
    named("debug_id").or_else(|| named("debugging_request_id")).unwrap_or_default()
}

pub fn outage(cause: String) -> Problem {
    Problem::new(cause, "check the provider's status page, the network and the credentials")
}

/// Any other status, even a refusal, comes from an API that is working.
fn is_outage(status: u16) -> bool {
    matches!(status, 401 | 429 | 500..)
}
