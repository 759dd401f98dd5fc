//! Calls Stripe's REST API with the upstream's own key.

use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use reqwest::{
    Method, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, HeaderName, HeaderValue},
};
use serde_json::Value;

use crate::config::{Config, ConfigError, Reloadable, UpstreamConfig};
use crate::domain::{Environment, Period, Problem, Profile};
use crate::outbound::{
    plans::configured::header_value,
    rest::{DEFAULT_FACTS_TIMEOUT, Hosts, Rest},
};
use crate::simulator;
use crate::system::http;

/// The key alone says whether a request is live.
const HOSTS: Hosts = Hosts {
    live: "https://api.stripe.com",
    sandbox: "https://api.stripe.com",
    simulator: &simulator::stripe::Stripe,
    simulator_file: simulator::stripe::FILE,
};
/// Without this, the account's own default would decide the shape of each record.
const VERSION: &str = "2026-07-29.dahlia";
/// Approval requests exist only in a preview.
const PREVIEW_VERSION: &str = "2026-08-26.preview";
/// These choose the account, so a read must carry them as the write does.
const ACCOUNT_HEADERS: [&str; 2] = ["stripe-account", "stripe-context"];
const PAGE_SIZE: &str = "100";
const MAX_PAGES: usize = 1000;

pub const CHARGES: &str = "/v1/charges";
pub const PAYMENT_INTENTS: &str = "/v1/payment_intents";
pub const REFUNDS: &str = "/v1/refunds";
pub const DISPUTES: &str = "/v1/disputes";
pub const CUSTOMERS: &str = "/v1/customers";
pub const APPROVAL_REQUESTS: &str = "/v2/core/approval_requests";

/// What a restricted key needs for each collection, as the dashboard names it.
pub const PERMISSIONS: [(&str, &str); 5] = [
    (CHARGES, "Charges and Refunds"),
    (REFUNDS, "Charges and Refunds"),
    (PAYMENT_INTENTS, "Payment Intents"),
    (DISPUTES, "Disputes"),
    (CUSTOMERS, "Customers"),
];

pub struct Api {
    pub(super) rest: Rest,
    pub(super) profile: Arc<Profile>,
    pub(super) facts_timeout: Period,
    pub(super) environment: Environment,
    headers: Vec<(HeaderName, Reloadable<HeaderValue>)>,
}

/// An error that Stripe answered with. Its own message can quote the key, and is left out.
#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error("Stripe has no such record")]
    NotFound,
    #[error("the key lacks the permission {0}")]
    NotPermitted(String),
    #[error("Stripe rejected bearer_token; check that the key is whole and has not been rolled")]
    BadKey,
    #[error("Stripe answered {0} for {1}")]
    Other(StatusCode, String),
}

impl Refused {
    fn new(status: StatusCode, error: &Value, path: &str) -> Self {
        match status {
            // A 404 that lacks Stripe's own code may come from a proxy, and says nothing of the record.
            StatusCode::NOT_FOUND if error["code"] == "resource_missing" => Self::NotFound,
            StatusCode::UNAUTHORIZED => Self::BadKey,
            StatusCode::FORBIDDEN => {
                let known = PERMISSIONS.iter().find(|(collection, _)| path.starts_with(collection));
                let name =
                    known.map_or_else(|| format!("for {path}"), |(_, name)| format!("\"{name}\""));
                let mut words =
                    error["message"].as_str().unwrap_or_default().split(|c| !is_id_letter(c));
                let code = words.find(|word| word.starts_with("rak_"));
                Self::NotPermitted(name + &code.map(|it| format!(" ({it})")).unwrap_or_default())
            }
            _ => Self::Other(status, path.to_owned()),
        }
    }

    pub fn is_not_found(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(Self::NotFound))
    }
}

pub struct Page {
    pub records: Vec<Value>,
    /// The id after which the next page starts, if there is one.
    pub last: Option<String>,
}

impl Api {
    pub fn new(config: &Config, upstream: &UpstreamConfig) -> Result<Self, ConfigError> {
        let (environment, table) = (upstream.environment(), &upstream.table);
        let at = |key| ["upstreams", upstream.name.as_str(), key];
        // A real key is never sent to the built-in stand-in, so there it need not be set.
        let key = match table.bearer_token.as_ref().filter(|_| upstream.names_its_server()) {
            Some(key) => config.reloadable(&at("bearer_token"), &key.0, move |key| {
                authorization(key, environment)
            })?,
            None => Reloadable::fixed(HeaderValue::from_static("Bearer sk_test_simulator")),
        };
        let mut headers = vec![(AUTHORIZATION, key)];
        for (name, setting) in &table.headers {
            if let Some(name) = ACCOUNT_HEADERS.iter().find(|it| it.eq_ignore_ascii_case(name)) {
                let value =
                    config.reloadable(&at("headers"), setting, |text| header_value("", text))?;
                headers.push((HeaderName::from_static(name), value));
            }
        }
        Ok(Self {
            rest: Rest::new(HOSTS, config, upstream),
            profile: upstream.profile.clone(),
            facts_timeout: table.facts_timeout.unwrap_or(DEFAULT_FACTS_TIMEOUT),
            environment,
            headers,
        })
    }

    pub(super) fn headers<T: FromIterator<(HeaderName, HeaderValue)>>(&self) -> T {
        self.headers.iter().map(|(name, value)| (name.clone(), value.get())).collect()
    }

    async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let version = if path.starts_with(APPROVAL_REQUESTS) { PREVIEW_VERSION } else { VERSION };
        Ok(self
            .rest
            .request(method, path)
            .await?
            .headers(self.headers())
            .header("stripe-version", version))
    }

    pub(super) async fn send_get(
        &self,
        path: &str,
        query: &[(&str, &str)],
    ) -> anyhow::Result<Response> {
        let sent = self.rest.send(self.request(Method::GET, path).await?.query(query)).await;
        sent.map_err(http::failure).context("Stripe could not be reached")
    }

    pub(super) async fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        record_in(self.send_get(path, query).await?, path).await
    }

    /// Only the self-test uses this, to make a payment with no real money.
    pub(super) async fn post(&self, path: &str, form: &[(&str, &str)]) -> anyhow::Result<Value> {
        let sent = self.rest.send(self.request(Method::POST, path).await?.form(form)).await;
        record_in(sent.map_err(http::failure).context("Stripe could not be reached")?, path).await
    }

    /// Fetches one record. The id may come from an agent, so it is checked before it joins a path.
    pub(super) async fn get_one(&self, collection: &str, id: &str) -> anyhow::Result<Value> {
        ensure!(!id.is_empty() && id.chars().all(is_id_letter), Refused::NotFound);
        self.get(&format!("{collection}/{id}"), &[]).await
    }

    /// The newest records come first.
    pub(super) async fn page(
        &self,
        collection: &str,
        filter: &[(&str, &str)],
        after: Option<&str>,
    ) -> anyhow::Result<Page> {
        let mut query = [filter, &[("limit", PAGE_SIZE)]].concat();
        query.extend(after.map(|id| ("starting_after", id)));
        let mut list = self.get(collection, &query).await?;
        let Value::Array(records) = list["data"].take() else {
            bail!("Stripe's answer was not a list")
        };
        let last = records.last().and_then(|record| record["id"].as_str()).map(str::to_owned);
        Ok(Page { last: last.filter(|_| list["has_more"] == true), records })
    }

    pub(super) async fn list(
        &self,
        collection: &str,
        filter: &[(&str, &str)],
    ) -> anyhow::Result<Vec<Value>> {
        let (mut all, mut after) = (Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let Page { records, last } = self.page(collection, filter, after.as_deref()).await?;
            all.extend(records);
            after = last;
            if after.is_none() {
                return Ok(all);
            }
        }
        bail!(
            "Stripe lists more than {} records for {collection}; ask for a shorter period",
            all.len()
        )
    }
}

async fn record_in(response: Response, path: &str) -> anyhow::Result<Value> {
    let (status, body) = (response.status(), http::json_body(response).await?);
    ensure!(status.is_success(), Refused::new(status, &body["error"], path));
    ensure!(body.is_object(), "Stripe's answer was not JSON");
    Ok(body)
}

fn is_id_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Real money must not move under the rules of a rehearsal.
fn authorization(key: &str, environment: Environment) -> Result<HeaderValue, Problem> {
    if environment != Environment::Live && key.split('_').nth(1) == Some("live") {
        let cause = format!("this is a live key, and the environment is {environment}");
        return Err(Problem::new(cause, "use a test key, or set environment = \"live\""));
    }
    header_value("Bearer ", key)
}
