//! Lithic's REST API, and its transactions in our terms.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::{
    call::Environment,
    http::{self, Address},
    simulator,
    spending::Charge,
    text::{clipped, visible},
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// More than any card charge, and small enough to add up safely.
const MAX_MINOR: u64 = 1_000_000_000_000;

pub struct Api {
    pub environment: Environment,
    pub key: SecretString,
    pub api_url: Option<Address>,
    pub simulator_file: PathBuf,
    pub endpoint: OnceCell<(Address, reqwest::Client)>,
}

impl Api {
    pub async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        let connect = async || {
            let address = match (&self.api_url, self.environment) {
                (Some(address), _) => address.clone(),
                (None, Environment::Live) => "https://api.lithic.com".parse()?,
                (None, Environment::Sandbox) => "https://sandbox.lithic.com".parse()?,
                (None, Environment::Simulator) => {
                    simulator::start(&simulator::lithic::Lithic, &self.simulator_file, 0).await?
                }
            };
            http::client(&address).map(|client| (address, client))
        };
        let (address, client) = self.endpoint.get_or_try_init(connect).await?;
        Ok(client
            .request(method, format!("{address}{path}"))
            .header("authorization", self.key.expose_secret())
            .timeout(REQUEST_TIMEOUT))
    }

    /// For a request that does no harm twice.
    pub async fn call(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let response =
            request.send().await.map_err(http::failure).context("Lithic could not be reached")?;
        let fix = if response.status() == 401 {
            "; check api_key, and that it is for this environment"
        } else {
            ""
        };
        ensure!(response.status().is_success(), "Lithic answered {}{fix}", response.status());
        http::json_body(response).await
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        self.call(self.request(Method::GET, path).await?.query(query)).await
    }
}

/// A whole transaction, and the token of its card. Lithic gives debits as negative.
pub fn snapshot(transaction: &Value) -> Option<(&str, Charge)> {
    let total = |name: &str| {
        transaction["amounts"][name]["amount"].as_i64().filter(|it| it.unsigned_abs() <= MAX_MINOR)
    };
    let (hold, settlement, events) =
        (total("hold")?, total("settlement")?, transaction["events"].as_array()?);
    let is_authorization = |event: &Value| {
        matches!(event["type"].as_str(), Some("AUTHORIZATION" | "FINANCIAL_AUTHORIZATION"))
            && event["result"] == "APPROVED"
    };
    let charge = Charge {
        id: token(&transaction["token"])?,
        at: transaction["created"].as_str()?.parse().ok()?,
        held: (-hold).max(0),
        captured: (-settlement).max(0),
        returned: settlement.max(0),
        was_authorized: events.iter().any(is_authorization),
        version: (events.len(), transaction["updated"].as_str()?.parse().ok()?),
        answered: None,
    };
    Some((transaction["card_token"].as_str()?, charge))
}

pub fn token(value: &Value) -> Option<String> {
    value.as_str().map(|token| visible(&clipped(token, 64)))
}
