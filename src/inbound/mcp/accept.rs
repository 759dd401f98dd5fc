//! Serves clients that do not ask for both JSON and an event stream, as rmcp insists that they do.

use futures_util::StreamExt;
use hyper::{HeaderMap, StatusCode, header::HeaderValue};
use serde_json::Value;
use sse_stream::SseStream;

use crate::inbound::wire::{self, Refusal, Response};

pub const EVENT_STREAM: &str = "text/event-stream";

/// Makes the request acceptable, and says whether its client had asked for a stream.
pub fn widen(headers: &mut HeaderMap) -> bool {
    let mut accepted = headers.get_all("accept").iter().filter_map(|it| it.to_str().ok());
    let takes_stream = accepted.any(|it| it.to_lowercase().contains(EVENT_STREAM));
    headers.insert("accept", HeaderValue::from_static("application/json, text/event-stream"));
    takes_stream
}

/// Waits for the response in a stream, and makes it the whole body. Notifications are dropped.
pub async fn as_json(response: Response) -> Result<Response, Refusal> {
    if wire::header(response.headers(), "content-type") != Some(EVENT_STREAM) {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    let mut events = SseStream::new(body);
    while let Some(Ok(event)) = events.next().await {
        let text = event.data.unwrap_or_default();
        if serde_json::from_str::<Value>(&text).is_ok_and(|it| it["method"].is_null()) {
            head.headers.insert("content-type", HeaderValue::from_static("application/json"));
            return Ok(Response::from_parts(head, wire::text(text).into_body()));
        }
    }
    Err((
        StatusCode::BAD_GATEWAY,
        "the request ended with no answer; check countersign_list before any retry",
    ))
}
