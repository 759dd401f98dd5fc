//! Makes the requests that the broker has permitted, with the token that only the gateway has.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use reqwest::RequestBuilder;

use super::Api;
use crate::domain::{
    call::profile::requests::{HttpRequest, Observed},
    values::json::mend_surrogates,
};
use crate::outbound::{mcp::Authority, rest::Pace};
use crate::system::http;

const MAX_ANSWER_BYTES: usize = 8 << 20;
const LONGEST_REQUEST: Duration = Duration::from_secs(3600);

#[async_trait]
impl Authority for Api {
    async fn prepare(
        &self,
        request: &HttpRequest,
        headers: &BTreeMap<String, String>,
        idempotency_key: Option<String>,
    ) -> anyhow::Result<BoxFuture<'static, Observed>> {
        let mut builder = self.request(request.method.parse()?, &request.path).await?;
        for (name, value) in headers {
            builder = builder.header(name, value);
        }
        if let Some(key) = idempotency_key {
            builder = builder.header("PayPal-Request-Id", key);
        }
        if let Some(body) = &request.body {
            builder = builder.json(body);
        }
        self.rest.pace.wait().await;
        Ok(Box::pin(observe(builder.timeout(LONGEST_REQUEST), self.rest.pace.clone())))
    }

    async fn reauthorize(&self) -> anyhow::Result<()> {
        self.fetch_token().await.map(drop)
    }
}

async fn observe(request: RequestBuilder, pace: Pace) -> Observed {
    let lost = |error| Observed::Lost(format!("PayPal's reply was lost: {error}"));
    let response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_connect() => {
            return Observed::NeverSent("PayPal could not be reached".to_owned());
        }
        Err(error) => return lost(http::failure(error)),
    };
    pace.note(&response);
    let status = response.status().as_u16();
    match http::body(response, MAX_ANSWER_BYTES).await {
        Err(error) => lost(error),
        Ok(mut bytes) => {
            mend_surrogates(&mut bytes);
            let body = serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
            Observed::Answered { status, body }
        }
    }
}
