//! Serves MCP over Streamable HTTP. It authenticates agents, and keeps their sessions apart.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{Method, Request, StatusCode, body::Incoming, http::request::Parts};
use rmcp::transport::{
    StreamableHttpServerConfig, StreamableHttpService,
    streamable_http_server::session::local::LocalSessionManager,
};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::mpsc;

use super::{
    Server,
    depth::Trimmer,
    request_locks::{LockedAnswer, RequestLocks},
    session::Session,
};
use crate::inbound::lock;
use crate::inbound::wire::{Hosts, MAX_BODY_BYTES, Refusal, Response, ResponseBody, bearer, read};
use crate::ledger::Queries;

const MAX_SESSIONS_PER_AGENT: usize = 256;

pub struct Front {
    server: Arc<Server>,
    /// With this set, every client is this agent and needs no key.
    agent: Option<String>,
    config: StreamableHttpServerConfig,
    /// Each agent has sessions of its own, so one's session id is useless to another.
    by_agent: Mutex<HashMap<String, Arc<AgentSessions>>>,
    locks: RequestLocks,
}

struct AgentSessions {
    sessions: Arc<LocalSessionManager>,
    service: StreamableHttpService<Session, LocalSessionManager>,
}

#[derive(Default, Deserialize)]
struct Outline {
    id: Option<Value>,
    method: Option<String>,
}

impl Front {
    pub fn new(
        server: Arc<Server>,
        agent: Option<String>,
        hosts: Hosts,
        origins: &[String],
    ) -> Self {
        let local = ["http://localhost:*", "http://127.0.0.1:*"].map(str::to_owned);
        let config = StreamableHttpServerConfig::default()
            .with_allowed_hosts(hosts.0)
            .with_allowed_origins(local.into_iter().chain(origins.iter().cloned()))
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_BODY_BYTES);
        Self { server, agent, config, by_agent: Mutex::default(), locks: RequestLocks::default() }
    }

    pub async fn respond(&self, mut head: Parts, body: Incoming) -> Result<Response, Refusal> {
        let (agent, key) = self.identify(&mut head).await?;
        let (own, body) = (self.sessions_of(&agent), trimmed(read(body, MAX_BODY_BYTES).await?));
        let Outline { id, method } = serde_json::from_slice(&body).unwrap_or_default();
        if method.as_deref() == Some("initialize")
            && own.sessions.sessions.read().await.len() >= MAX_SESSIONS_PER_AGENT
        {
            let why = "this agent has too many sessions; close some, or wait five minutes";
            return Err((StatusCode::TOO_MANY_REQUESTS, why));
        }
        let lock = match (head.headers.get("mcp-session-id"), id.filter(|_| method.is_some())) {
            (Some(session), Some(id)) => {
                Some(self.locks.take(format!("{agent} {session:?} {id}")).await?)
            }
            _ => None,
        };
        let is_lasting =
            head.method == Method::GET || method.as_deref() == Some("subscriptions/listen");
        let mut response = own.service.handle(Request::from_parts(head, Full::new(body))).await;
        if let Some(lock) = lock {
            let (head, body) = response.into_parts();
            response = Response::from_parts(head, LockedAnswer::begun(lock, body).await.boxed());
        }
        if let Some(key) = key.filter(|_| is_lasting) {
            response =
                response.map(|body| until_revoked(self.server.gate.queries.clone(), key, body));
        }
        Ok(response)
    }

    /// Returns the agent and its key. The key is removed from the request, so that it cannot leak.
    async fn identify(&self, head: &mut Parts) -> Result<(String, Option<String>), Refusal> {
        let key = bearer(&head.headers).map(str::to_owned);
        head.headers.remove("authorization");
        if let Some(agent) = &self.agent {
            return Ok((agent.clone(), None));
        }
        let why = "send Authorization: Bearer KEY, with a key from `countersign agent add`";
        let key = key.ok_or((StatusCode::UNAUTHORIZED, why))?;
        match self.server.gate.queries.agent_with_key(&key).await {
            Ok(Some(agent)) => Ok((agent, Some(key))),
            Ok(None) => Err((StatusCode::UNAUTHORIZED, why)),
            Err(_) => Err((StatusCode::SERVICE_UNAVAILABLE, "the ledger cannot be read")),
        }
    }

    fn sessions_of(&self, agent: &str) -> Arc<AgentSessions> {
        let open = || {
            let mut sessions = LocalSessionManager::default();
            // rmcp would keep each answer for a minute, and go through them all at every message.
            sessions.session_config.completed_cache_ttl = Duration::ZERO;
            sessions.session_config.sse_retry = None;
            let sessions = Arc::new(sessions);
            let (server, agent) = (self.server.clone(), agent.to_owned());
            let new_session = move || Ok(Session::new(server.clone(), agent.clone()));
            let service =
                StreamableHttpService::new(new_session, sessions.clone(), self.config.clone());
            Arc::new(AgentSessions { service, sessions })
        };
        lock(&self.by_agent).entry(agent.to_owned()).or_insert_with(open).clone()
    }
}

/// Checks the key again before each frame, so that revoking it ends a stream that stays open.
fn until_revoked(queries: Queries, key: String, mut body: ResponseBody) -> ResponseBody {
    let (frames, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(frame) = body.frame().await {
            let is_valid = matches!(queries.agent_with_key(&key).await, Ok(Some(_)));
            if !is_valid || frames.send(frame).await.is_err() {
                break;
            }
        }
    });
    BodyExt::boxed(StreamBody::new(stream::poll_fn(move |context| receiver.poll_recv(context))))
}

fn trimmed(body: Bytes) -> Bytes {
    let mut bytes = Vec::from(body);
    // The trimmer starts afresh at each `\n`. In JSON that is white space, so `\r` can replace it.
    bytes.iter_mut().filter(|byte| **byte == b'\n').for_each(|byte| *byte = b'\r');
    Trimmer::default().trim(&mut bytes);
    bytes.into()
}
