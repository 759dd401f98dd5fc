//! Hands a POST at `/hooks/UPSTREAM/ROUTE` to that upstream's provider, which checks its signature.

use hyper::{HeaderMap, StatusCode};

use crate::gate::{Callback, Gate};
use crate::inbound::wire::{self, Refusal, Response};

pub async fn answer(
    gate: &Gate,
    path: &str,
    headers: &HeaderMap,
    body: axum::body::Body,
) -> Result<Response, Refusal> {
    let (name, route) = path.split_once('/').unwrap_or_default();
    let unknown = (StatusCode::NOT_FOUND, "no upstream of this name takes callbacks");
    let provider = gate.upstream(name).and_then(|it| it.provider()).ok_or(unknown)?;
    let body = &wire::read(body, wire::MAX_CALLBACK_BYTES).await?;
    let headers = headers
        .iter()
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
        .collect();
    let (status, body) = provider.callback(&Callback { route, headers, body }).await;
    let mut response = wire::typed(body.to_string(), "application/json");
    *response.status_mut() =
        StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    Ok(response)
}
