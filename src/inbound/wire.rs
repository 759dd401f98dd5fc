//! Reads HTTP requests within limits and builds responses, for every route.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited, combinators::BoxBody};
use hyper::{HeaderMap, StatusCode, body::Body, header::HeaderValue, http::uri::Authority};
use tokio::time::timeout;

use crate::config::HttpTable;

pub const MAX_BODY_BYTES: usize = 4 << 20;
/// This is small because a callback is read before its sender is authenticated.
pub const MAX_CALLBACK_BYTES: usize = 256 << 10;
/// A client gets this long to send the headers, and as long again for the body.
pub const SENDING_TIME: Duration = Duration::from_secs(10);

pub type ResponseBody = BoxBody<Bytes, Infallible>;
pub type Response = hyper::Response<ResponseBody>;
pub type Refusal = (StatusCode, &'static str);

/// Only these `Host` names are served, because any other could be a DNS rebinding attack.
#[derive(Clone)]
pub struct Hosts(pub Vec<String>);

impl Hosts {
    pub fn new(listening: SocketAddr, table: &HttpTable) -> Self {
        let own = ["localhost", "127.0.0.1", "::1", &listening.ip().to_string()].map(str::to_owned);
        let public =
            table.url.as_ref().and_then(|address| address.url().host_str()).map(str::to_owned);
        Self(own.into_iter().chain(public).chain(table.hosts.iter().cloned()).collect())
    }

    pub fn admit(&self, headers: &HeaderMap) -> bool {
        let Some(Ok(asked)) = header(headers, "host").map(str::parse::<Authority>) else {
            return false;
        };
        let names = [asked.as_str(), asked.host(), asked.host().trim_matches(['[', ']'])];
        self.0.iter().any(|host| names.iter().any(|name| host.eq_ignore_ascii_case(name)))
    }
}

pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Whether a proxy has marked the request as passed on. Not every proxy does.
pub fn is_proxied(headers: &HeaderMap) -> bool {
    headers.keys().map(|name| name.as_str()).any(|name| {
        name.starts_with("x-forwarded-") || ["forwarded", "via", "x-real-ip"].contains(&name)
    })
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = header(headers, "authorization")?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub async fn read(body: axum::body::Body, limit: usize) -> Result<Bytes, Refusal> {
    let too_large =
        (StatusCode::PAYLOAD_TOO_LARGE, "a request may take 4 MiB, and a callback 256 KiB");
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large);
    }
    let collected = timeout(SENDING_TIME, Limited::new(body, limit).collect()).await;
    let collected = collected
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "a request must arrive within 10 s"))?;
    Ok(collected.map_err(|_| too_large)?.to_bytes())
}

/// Keeps `guard` for as long as the body is being sent.
pub fn holding(body: ResponseBody, guard: impl Send + Sync + 'static) -> ResponseBody {
    body.map_err(move |error| {
        let _held = &guard;
        error
    })
    .boxed()
}

pub fn text(body: impl Into<Bytes>) -> Response {
    Response::new(Full::new(body.into()).boxed())
}

pub fn typed(body: impl Into<Bytes>, content_type: &'static str) -> Response {
    let mut response = text(body);
    response.headers_mut().insert("content-type", HeaderValue::from_static(content_type));
    response
}

pub fn refusal((status, why): Refusal) -> Response {
    let mut response = text(why);
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert("www-authenticate", HeaderValue::from_static("Bearer"));
    }
    response
}
