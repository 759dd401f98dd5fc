//! Carries MCP to a server over HTTP. rmcp's own client cannot tell a lost session from an error
//! unless the status is 404, and it gives up on a message that is slightly malformed.

use std::{collections::HashMap, io, sync::Arc};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use reqwest::{
    Response, StatusCode,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use rmcp::{
    model::{ClientJsonRpcMessage, ClientRequest, ErrorData, JsonRpcMessage},
    transport::streamable_http_client::{
        HttpStatusError, SseError, StreamableHttpClient, StreamableHttpError,
        StreamableHttpPostResponse as Posted,
    },
};
use sse_stream::{Sse, SseStream};
use tokio::sync::watch;
use tokio_util::{
    codec::{AnyDelimiterCodec, FramedRead},
    io::StreamReader,
};
use url::Url;

use super::reader::{MAX_MESSAGE_BYTES, Reader};
use crate::system::http::{self, Address};

const MAX_REDIRECTS: usize = 5;

pub type HttpError = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub struct HttpClient {
    client: reqwest::Client,
    /// Where the server is, after any redirect of the handshake.
    url: watch::Sender<Url>,
    reader: Reader,
}

impl HttpClient {
    pub fn new(address: &Address, reader: Reader) -> anyhow::Result<Self> {
        Ok(Self {
            client: http::client(address)?,
            url: watch::Sender::new(address.url().clone()),
            reader,
        })
    }

    fn uri(&self) -> Arc<str> {
        self.url.borrow().as_str().into()
    }

    /// Only a handshake follows a redirect, since any other request could be a payment. It never
    /// follows one to another origin, which would get our credentials.
    async fn post(
        &self,
        message: &ClientJsonRpcMessage,
        headers: HeaderMap,
    ) -> reqwest::Result<Response> {
        let is_handshake = matches!(
            request_in(message),
            Some(ClientRequest::InitializeRequest(_) | ClientRequest::DiscoverRequest(_))
        );
        let mut redirects = if is_handshake { MAX_REDIRECTS } else { 0 };
        loop {
            let response = self
                .client
                .post(&*self.uri())
                .headers(headers.clone())
                .json(message)
                .send()
                .await?;
            let location =
                header(&response, "location").and_then(|it| response.url().join(it).ok());
            match location.filter(|it| it.origin() == response.url().origin()) {
                Some(moved) if redirects > 0 && response.status().is_redirection() => {
                    self.url.send_replace(moved)
                }
                _ => return Ok(response),
            };
            redirects -= 1;
        }
    }

    fn mended(&self, events: Events) -> Events {
        let reader = self.reader.clone();
        let mend = move |data: String| serde_json::to_string(&reader.read(data.into_bytes())?).ok();
        events
            .map_ok(move |mut event| {
                event.data = event.data.and_then(&mend);
                event
            })
            .boxed()
    }
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Posted, HttpError> {
        let mut headers = HeaderMap::from_iter(headers);
        headers.insert("accept", HeaderValue::from_static("application/json, text/event-stream"));
        headers.extend(
            session
                .as_ref()
                .and_then(|it| Some((HeaderName::from_static("mcp-session-id"), it.parse().ok()?))),
        );
        let response = self.post(&message, headers).await?;
        let (status, new_session) =
            (response.status(), header(&response, "mcp-session-id").map(str::to_owned));
        let refusal = || HttpError::from(HttpStatusError::new(status.as_u16(), None));
        // Servers have many ways to say that they have forgotten a session.
        if !status.is_success()
            && (session.is_some() || matches!(status.as_u16(), 300..=399 | 401 | 403 | 429))
        {
            return Err(refusal());
        }
        let (JsonRpcMessage::Request(request), false) = (&message, status == StatusCode::ACCEPTED)
        else {
            return if status.is_success() { Ok(Posted::Accepted) } else { Err(refusal()) };
        };
        if status.is_success()
            && header(&response, "content-type")
                .is_some_and(|it| it.to_lowercase().starts_with("text/event-stream"))
        {
            return Ok(Posted::Sse(self.mended(events_in(response)), new_session));
        }
        let body = http::body(response, MAX_MESSAGE_BYTES).await.unwrap_or_default();
        let error = match self.reader.read(body) {
            Some(JsonRpcMessage::Error(it)) if it.id.is_none() && session.is_some() => {
                return Err(HttpError::SessionExpired);
            }
            Some(JsonRpcMessage::Error(it)) if it.id.is_some() || status.is_success() => it.error,
            Some(answer) if status.is_success() => return Ok(Posted::Json(answer, new_session)),
            // This is how an older server meets a method that it does not know.
            _ if status.is_client_error()
                && matches!(request.request, ClientRequest::DiscoverRequest(_)) =>
            {
                ErrorData::invalid_request("server/discover was refused", None)
            }
            _ if status.is_success() => return Err(HttpError::UnexpectedContentType(None)),
            _ => return Err(refusal()),
        };
        Ok(Posted::Json(JsonRpcMessage::error(error, Some(request.id.clone())), new_session))
    }

    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, HttpError> {
        Ok(self
            .mended(self.client.get_stream(self.uri(), session, last_event, token, headers).await?))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), HttpError> {
        self.client.delete_session(self.uri(), session, token, headers).await
    }
}

/// Ends the stream at an event that is too large. Bytes that are not UTF-8 become U+FFFD.
fn events_in(response: Response) -> Events {
    let codec =
        AnyDelimiterCodec::new_with_max_length(b"\n".to_vec(), Vec::new(), MAX_MESSAGE_BYTES);
    let lines = FramedRead::new(
        StreamReader::new(response.bytes_stream().map_err(io::Error::other)),
        codec,
    );
    let mut event_bytes = 0;
    let lines = lines.map(move |line| {
        let line = line.map_err(io::Error::other)?;
        event_bytes = if line.trim_ascii().is_empty() { 0 } else { event_bytes + line.len() };
        let text = (event_bytes <= MAX_MESSAGE_BYTES)
            .then(|| format!("{}\n", String::from_utf8_lossy(&line)));
        text.map(Bytes::from).ok_or_else(|| io::Error::other("an event is larger than 16 MiB"))
    });
    SseStream::from_bytes_stream(lines).boxed()
}

fn request_in(message: &ClientJsonRpcMessage) -> Option<&ClientRequest> {
    if let JsonRpcMessage::Request(it) = message { Some(&it.request) } else { None }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}
