//! The one sender of writes to a provider's REST API, for the broker and the built-in tools alike.

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use reqwest::RequestBuilder;
use serde_json::Value;

use super::rest::Pace;
use crate::domain::values::json::mend_surrogates;
use crate::ledger::{Queries, Ticket};
use crate::system::http;

const MAX_ANSWER_BYTES: usize = 8 << 20;
/// A write that has not left within this time of its claim is checked against the halts again.
const PROMPT: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct HttpRequest {
    pub method: String,
    /// It may end in a query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: Option<Value>,
    pub timeout: Duration,
}

/// What the gateway itself saw of a request.
#[derive(Clone, Debug)]
pub enum Observed {
    NeverSent(String),
    Lost(String),
    Answered { status: u16, body: Value },
}

/// A provider's API, with the credentials that only the gateway has.
#[async_trait]
pub trait Authority: Send + Sync {
    /// Readies a request, which can take a while. Nothing leaves until the result is awaited.
    async fn prepare(&self, request: &HttpRequest) -> anyhow::Result<BoxFuture<'static, Observed>>;

    /// Replaces a token that the provider has rejected.
    async fn reauthorize(&self) -> anyhow::Result<()>;

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }
}

pub async fn write(
    api: &dyn Authority,
    queries: &Queries,
    ticket: &Ticket,
    request: &HttpRequest,
) -> Observed {
    let attempt = || write_once(api, queries, ticket, request);
    with_a_good_token(api, attempt).await
}

pub async fn read(api: &dyn Authority, request: &HttpRequest) -> Observed {
    let attempt = || async {
        match api.prepare(request).await {
            Ok(sending) => sending.await,
            Err(error) => Observed::NeverSent(format!("{error:#}")),
        }
    };
    with_a_good_token(api, attempt).await
}

/// A rejected token proves that the provider did nothing, so the request is then made once more.
async fn with_a_good_token<Attempt: Future<Output = Observed>>(
    api: &dyn Authority,
    attempt: impl Fn() -> Attempt,
) -> Observed {
    let first = attempt().await;
    if !matches!(first, Observed::Answered { status: 401, .. }) || api.reauthorize().await.is_err()
    {
        return first;
    }
    match attempt().await {
        // The first request did leave, so its answer is the outcome.
        Observed::NeverSent(_) => first,
        second => second,
    }
}

async fn write_once(
    api: &dyn Authority,
    queries: &Queries,
    ticket: &Ticket,
    request: &HttpRequest,
) -> Observed {
    let ready = async {
        let sending = api.prepare(request).await?;
        if ticket.age() > PROMPT {
            let halts = queries.halts().await?;
            if let Some(halt) = halts.iter().find(|halt| halt.covers(&ticket.request().agent)) {
                anyhow::bail!("{halt}");
            }
        }
        let departure = ticket.depart(api.now()).map_err(anyhow::Error::msg)?;
        Ok((sending, departure))
    };
    let (sending, departure) = match ready.await {
        Ok(ready) => ready,
        Err(error) => return Observed::NeverSent(format!("{error:#}")),
    };
    let observed = sending.await;
    if let Observed::NeverSent(_) = observed {
        departure.came_back();
    }
    observed
}

/// Finishes `prepare` for a real API. `builder` has the method, the address and the credentials.
pub async fn prepare(
    mut builder: RequestBuilder,
    request: &HttpRequest,
    provider: &'static str,
    pace: Pace,
) -> BoxFuture<'static, Observed> {
    for (name, value) in &request.headers {
        builder = builder.header(name, value);
    }
    if let Some(body) = &request.body {
        builder = builder.json(body);
    }
    pace.wait().await;
    Box::pin(observe(builder.timeout(request.timeout), provider, pace))
}

async fn observe(request: RequestBuilder, provider: &str, pace: Pace) -> Observed {
    let lost = |error| Observed::Lost(format!("{provider}'s reply was lost: {error}"));
    let response = match request.send().await {
        Ok(response) => response,
        Err(error) if error.is_connect() => {
            return Observed::NeverSent(format!("{provider} could not be reached"));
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
