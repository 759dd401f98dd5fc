//! Streamable HTTP at `/mcp`. It says who each agent is, and bounds what a client can take up.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::BoxBody};
use hyper::{
    Method, Request, StatusCode,
    body::{Body, Incoming},
    http::request::Parts,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService,
    streamable_http_server::session::local::LocalSessionManager,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::{OwnedMutexGuard, Semaphore, mpsc},
    time::{sleep, timeout},
};

use super::{Server, callbacks, depth::Trimmer, session::Session};
use crate::{config::HttpTable, ledger::Ledger};

const MAX_CONNECTIONS: usize = 4096;
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_SESSIONS_PER_AGENT: usize = 256;
/// For the headers, and again for the body.
const SENDING_TIME: Duration = Duration::from_secs(10);
const LONGEST_TURN: Duration = Duration::from_secs(600);

pub(super) type Response = hyper::Response<BoxBody<Bytes, Infallible>>;
pub(super) type Refusal = (StatusCode, &'static str);
type Turn = tokio::sync::Mutex<()>;

struct Front {
    server: Arc<Server>,
    /// With this set, every client is this agent and needs no key.
    agent: Option<String>,
    config: StreamableHttpServerConfig,
    /// Each agent has sessions of its own, so one's session id is useless to another.
    desks: Mutex<HashMap<String, Arc<Desk>>>,
    turns: Mutex<HashMap<String, Weak<Turn>>>,
}

struct Desk {
    sessions: Arc<LocalSessionManager>,
    service: StreamableHttpService<Session, LocalSessionManager>,
}

#[derive(Default, Deserialize)]
struct Outline {
    id: Option<Value>,
    method: Option<String>,
}

pub async fn serve(
    server: Arc<Server>,
    listener: TcpListener,
    agent: Option<String>,
    table: &HttpTable,
) -> anyhow::Result<()> {
    let own = ["localhost", "127.0.0.1", "::1", &listener.local_addr()?.ip().to_string()]
        .map(str::to_owned);
    let config = StreamableHttpServerConfig::default()
        .with_allowed_hosts(own.into_iter().chain(table.hosts.iter().cloned()))
        .with_allowed_origins(
            ["http://localhost:*", "http://127.0.0.1:*"]
                .map(str::to_owned)
                .into_iter()
                .chain(table.origins.iter().cloned()),
        )
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    let front =
        Arc::new(Front { server, agent, config, desks: Mutex::default(), turns: Mutex::default() });
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let slot = slots.clone().acquire_owned().await?;
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        // Without this, a small reply can wait 40 ms for an acknowledgement.
        let _ = socket.set_nodelay(true);
        let front = front.clone();
        tokio::spawn(async move {
            let respond = service_fn(async |request| {
                Ok::<_, Infallible>(front.respond(request).await.unwrap_or_else(refusal))
            });
            let mut http = http1::Builder::new();
            let _ = http
                .timer(TokioTimer::new())
                .header_read_timeout(SENDING_TIME)
                .serve_connection(TokioIo::new(socket), respond)
                .await;
            drop(slot);
        });
    }
}

impl Front {
    async fn respond(&self, request: Request<Incoming>) -> Result<Response, Refusal> {
        let (mut head, body) = request.into_parts();
        if let Some(path) =
            head.uri.path().strip_prefix("/hooks/").filter(|_| head.method == Method::POST)
        {
            return callbacks::answer(&self.server.gate, path, &head.headers, &read(body).await?)
                .await;
        }
        if head.uri.path().trim_end_matches('/') != "/mcp" {
            return Err((StatusCode::NOT_FOUND, "MCP is served at /mcp"));
        }
        let (agent, key) = self.identify(&mut head).await?;
        let (desk, body) = (self.desk(&agent), trimmed(read(body).await?));
        let Outline { id, method } = serde_json::from_slice(&body).unwrap_or_default();
        if method.as_deref() == Some("initialize")
            && desk.sessions.sessions.read().await.len() >= MAX_SESSIONS_PER_AGENT
        {
            return Err((
                StatusCode::TOO_MANY_REQUESTS,
                "this agent has too many sessions; close some, or wait five minutes",
            ));
        }
        let turn = match (head.headers.get("mcp-session-id"), id.filter(|_| method.is_some())) {
            (Some(session), Some(id)) => {
                Some(self.turn(format!("{agent} {session:?} {id}")).await?)
            }
            _ => None,
        };
        let is_lasting =
            head.method == Method::GET || method.as_deref() == Some("subscriptions/listen");
        let response = desk.service.handle(Request::from_parts(head, Full::new(body))).await;
        let response = match turn {
            Some(turn) => response.map(|body| holding(turn, body)),
            None => response,
        };
        Ok(match key.filter(|_| is_lasting) {
            Some(key) => {
                response.map(|body| until_revoked(self.server.gate.ledger.clone(), key, body))
            }
            None => response,
        })
    }

    /// Takes the key out of the request, so that it can go no further.
    async fn identify(&self, head: &mut Parts) -> Result<(String, Option<String>), Refusal> {
        let header = head.headers.remove("authorization");
        if let Some(agent) = &self.agent {
            return Ok((agent.clone(), None));
        }
        let unknown = (
            StatusCode::UNAUTHORIZED,
            "send Authorization: Bearer KEY, with a key from `countersign agent add`",
        );
        let given = header.as_ref().and_then(|header| header.to_str().ok()?.split_once(' '));
        let (_, key) =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(unknown)?;
        let agent = self.server.gate.ledger.agent_with_key(key.trim()).await;
        let agent = agent
            .map_err(|_| (StatusCode::SERVICE_UNAVAILABLE, "the ledger cannot be read"))?
            .ok_or(unknown)?;
        Ok((agent, Some(key.trim().to_owned())))
    }

    fn desk(&self, agent: &str) -> Arc<Desk> {
        let open = || {
            let (server, agent, sessions) =
                (self.server.clone(), agent.to_owned(), Arc::<LocalSessionManager>::default());
            let new_session = move || Ok(Session::new(server.clone(), agent.clone()));
            Arc::new(Desk {
                service: StreamableHttpService::new(
                    new_session,
                    sessions.clone(),
                    self.config.clone(),
                ),
                sessions,
            })
        };
        self.desks
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(agent.to_owned())
            .or_insert_with(open)
            .clone()
    }

    /// Some clients reuse one id within a session, and rmcp would then cross the answers. Such
    /// requests take turns.
    async fn turn(&self, request: String) -> Result<OwnedMutexGuard<()>, Refusal> {
        let turn = {
            let mut turns = self.turns.lock().unwrap_or_else(PoisonError::into_inner);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&request).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(request, Arc::downgrade(&turn));
            turn
        };
        timeout(LONGEST_TURN, turn.lock_owned())
            .await
            .map_err(|_| (StatusCode::CONFLICT, "a request with this id is still running"))
    }
}

/// Keeps the turn until the answer has ended, even if its client has left.
fn holding(
    turn: OwnedMutexGuard<()>,
    mut body: BoxBody<Bytes, Infallible>,
) -> BoxBody<Bytes, Infallible> {
    let (frames, mut receiver) = mpsc::channel(8);
    tokio::spawn(timeout(LONGEST_TURN, async move {
        while let Some(frame) = body.frame().await {
            let _ = frames.send(frame).await;
        }
        drop(turn);
    }));
    BodyExt::boxed(StreamBody::new(stream::poll_fn(move |context| receiver.poll_recv(context))))
}

/// A stream that stays open is checked again before each thing that it carries.
fn until_revoked(
    ledger: Ledger,
    key: String,
    body: BoxBody<Bytes, Infallible>,
) -> BoxBody<Bytes, Infallible> {
    let (frames, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        let mut body = body;
        while let Some(frame) = body.frame().await {
            if !matches!(ledger.agent_with_key(&key).await, Ok(Some(_)))
                || frames.send(frame).await.is_err()
            {
                break;
            }
        }
    });
    BodyExt::boxed(StreamBody::new(stream::poll_fn(move |context| receiver.poll_recv(context))))
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "a request may take 4 MiB");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large);
    }
    let collected = timeout(SENDING_TIME, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let collected = collected
        .map_err(|_| (StatusCode::REQUEST_TIMEOUT, "a request must arrive within 10 s"))?;
    Ok(collected.map_err(|_| too_large)?.to_bytes())
}

fn trimmed(body: Bytes) -> Bytes {
    let mut bytes = Vec::from(body);
    // To the trimmer a line is a message. In JSON a raw line break is only ever white space.
    bytes.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b'\r');
    Trimmer::default().trim(&mut bytes);
    bytes.into()
}

fn refusal((status, why): Refusal) -> Response {
    let mut response = Response::new(Full::from(why).boxed());
    *response.status_mut() = status;
    if status == StatusCode::UNAUTHORIZED {
        response
            .headers_mut()
            .insert("www-authenticate", hyper::header::HeaderValue::from_static("Bearer"));
    }
    response
}
