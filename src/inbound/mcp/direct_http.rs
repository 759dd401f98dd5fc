//! Decides which HTTP requests can be direct calls, and turns a direct call's messages into a response.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::{Method, StatusCode, body::Frame, header::HeaderValue, http::request::Parts};
use rmcp::model::{ErrorCode, JsonRpcMessage, ProtocolVersion, ServerJsonRpcMessage};
use tokio::{sync::mpsc, time::timeout};

use super::{accept::EVENT_STREAM, direct::DirectCall};
use crate::gate::{Gate, is_stateless_revision};
use crate::inbound::wire::{self, Hosts, Response};

/// A stream that has been silent this long gets a comment, so that no proxy closes it.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

type Messages = mpsc::Receiver<ServerJsonRpcMessage>;

/// Whether the headers leave nothing to check. rmcp judges all others, such as a browser's `Origin`.
pub fn has_plain_headers(head: &Parts, call: &DirectCall, hosts: &Hosts, gate: &Gate) -> bool {
    let header = |name| wire::header(&head.headers, name);
    let fits_revision = match (call.revision(), head.headers.get("mcp-protocol-version")) {
        (None, None) => true,
        (None, Some(named)) => ProtocolVersion::KNOWN_VERSIONS
            .iter()
            .any(|it| named == it.as_str() && !is_stateless_revision(it.as_str())),
        (Some(revision), named) => {
            named.is_some_and(|it| it == revision.as_str())
                && header("mcp-method") == Some("tools/call")
                && header("mcp-name") == Some(call.tool())
                && gate
                    .directory()
                    .route(call.tool())
                    .is_none_or(|it| !it.tool.has_header_arguments)
        }
    };
    let media_type = header("content-type").and_then(|it| it.split(';').next());
    fits_revision
        && head.method == Method::POST
        && media_type == Some("application/json")
        && head.headers.len() == head.headers.keys_len()
        && !head.headers.contains_key("origin")
        && hosts.admit(&head.headers)
}

/// As with rmcp, a session gets a stream, and a stateless client gets one only if it needs one.
pub async fn respond(mut messages: Messages, is_stateless: bool) -> Response {
    let first = match is_stateless {
        true => Some(messages.recv().await),
        false => timeout(KEEP_ALIVE, messages.recv()).await.ok(),
    };
    let mut response = match &first {
        Some(Some(last @ (JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_)))) => {
            if is_stateless {
                let mut response = wire::typed(text_of(last), "application/json");
                *response.status_mut() = status_of(last);
                return response;
            }
            wire::typed(event(Some(last)), EVENT_STREAM)
        }
        _ => {
            let first = event(first.flatten().as_ref());
            let rest = stream::unfold(messages, async |mut messages| {
                let message = match timeout(KEEP_ALIVE, messages.recv()).await {
                    Ok(message) => Some(message?),
                    Err(_) => None,
                };
                Some((event(message.as_ref()), messages))
            });
            let frames = stream::iter([first]).chain(rest).map(|it| Ok(Frame::data(it)));
            wire::typed("", EVENT_STREAM).map(|_| BodyExt::boxed(StreamBody::new(frames)))
        }
    };
    for (name, value) in [("cache-control", "no-cache"), ("x-accel-buffering", "no")] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// With no message, it is a comment.
fn event(message: Option<&ServerJsonRpcMessage>) -> Bytes {
    message.map_or(":\n\n".into(), |it| format!("data: {}\n\n", text_of(it)).into())
}

fn text_of(message: &ServerJsonRpcMessage) -> String {
    serde_json::to_string(message)
        .expect("a message that was made from JSON can be written as JSON")
}

/// From 2026-07-28, some errors have an HTTP status of their own.
fn status_of(message: &ServerJsonRpcMessage) -> StatusCode {
    let JsonRpcMessage::Error(it) = message else { return StatusCode::OK };
    match it.error.code {
        ErrorCode::UNSUPPORTED_PROTOCOL_VERSION
        | ErrorCode::MISSING_REQUIRED_CLIENT_CAPABILITY
        | ErrorCode::HEADER_MISMATCH => StatusCode::BAD_REQUEST,
        ErrorCode::METHOD_NOT_FOUND => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}
