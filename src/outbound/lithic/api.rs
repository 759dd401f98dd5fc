//! Calls Lithic's REST API, and reads its transactions as charges.

use anyhow::{Context, ensure};
use async_trait::async_trait;
use futures_util::future::BoxFuture;
use reqwest::{Method, RequestBuilder};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::config::Reloadable;
use crate::domain::{Charge, clipped, visible};
use crate::outbound::{
    rest::{Hosts, Rest, support_id},
    sender::{self, Authority, HttpRequest, Observed},
};
use crate::simulator;
use crate::system::http;

pub const HOSTS: Hosts = Hosts {
    live: "https://api.lithic.com",
    sandbox: "https://sandbox.lithic.com",
    simulator: &simulator::lithic::Lithic,
    simulator_file: simulator::lithic::FILE,
};
/// This is more than any card charge, and small enough to add up safely.
const MAX_MINOR: u64 = 1_000_000_000_000;

pub struct Api {
    pub rest: Rest,
    pub key: Reloadable<SecretString>,
}

impl Api {
    pub async fn request(&self, method: Method, path: &str) -> anyhow::Result<RequestBuilder> {
        Ok(self
            .rest
            .request(method, path)
            .await?
            .header("authorization", self.key.get().expose_secret()))
    }

    /// Sends a request that is safe to repeat. An error does not say whether it arrived.
    pub async fn call(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        let response = self
            .rest
            .send(request)
            .await
            .map_err(http::failure)
            .context("Lithic could not be reached")?;
        let status = response.status();
        let fix =
            if status == 401 { "; check api_key, and that it is for this environment" } else { "" };
        let body = http::json_body(response).await?;
        ensure!(status.is_success(), "Lithic answered {status}{}{fix}", support_id(&body));
        Ok(body)
    }

    pub async fn get(&self, path: &str, query: &[(&str, &str)]) -> anyhow::Result<Value> {
        self.call(self.request(Method::GET, path).await?.query(query)).await
    }
}

#[async_trait]
impl Authority for Api {
    async fn prepare(&self, request: &HttpRequest) -> anyhow::Result<BoxFuture<'static, Observed>> {
        let builder = self.request(request.method.parse()?, &request.path).await?;
        Ok(sender::prepare(builder, request, "Lithic", self.rest.pace.clone()).await)
    }

    async fn reauthorize(&self) -> anyhow::Result<()> {
        anyhow::bail!("Lithic's key is not a token that can be renewed")
    }
}

/// Reads a transaction as its card's token and a charge. Lithic gives debits as negative.
pub fn snapshot(transaction: &Value) -> Option<(&str, Charge)> {
    let total = |name: &str| {
        transaction["amounts"][name]["amount"].as_i64().filter(|it| it.unsigned_abs() <= MAX_MINOR)
    };
    let (hold, settlement) = (total("hold")?, total("settlement")?);
    let events = transaction["events"].as_array().map_or(&[][..], Vec::as_slice);
    let is_authorization = |event: &Value| {
        matches!(event["type"].as_str(), Some("AUTHORIZATION" | "FINANCIAL_AUTHORIZATION"))
            && event["result"] == "APPROVED"
            && event["amounts"]["cardholder"]["amount"] != 0
    };
    let charge = Charge {
        id: token(&transaction["token"])?,
        at: transaction["created"].as_str()?.parse().ok()?,
        held: (-hold).max(0),
        captured: (-settlement).max(0),
        returned: settlement.max(0),
        was_authorized: events.iter().any(is_authorization) || (events.is_empty() && hold < 0),
        version: (events.len(), transaction["updated"].as_str()?.parse().ok()?),
        answered: None,
    };
    Some((transaction["card_token"].as_str()?, charge))
}

pub fn token(value: &Value) -> Option<String> {
    value.as_str().map(|token| visible(&clipped(token, 64)))
}
