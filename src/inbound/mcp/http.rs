//! Serves MCP over Streamable HTTP. It authenticates agents, and keeps their sessions apart.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::stream;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::{Method, Request, StatusCode, body::Body, http::request::Parts};
use rmcp::{
    RoleServer,
    model::JsonRpcMessage,
    service::TxJsonRpcMessage,
    transport::{
        StreamableHttpServerConfig, StreamableHttpService,
        streamable_http_server::session::local::LocalSessionManager,
    },
};

use tokio::{
    sync::{Semaphore, mpsc},
    time::timeout,
};

use super::{
    Server, accept,
    memory::{MemoryBudget, Reservation},
    screen::{Outline, Screen, Screened},
    session::Session,
    session_limit::SessionLimit,
    streams::Sessions,
};
use crate::gate::{Gate, Slots};
use crate::inbound::lock;
use crate::inbound::wire::{
    self, Hosts, MAX_BODY_BYTES, Refusal, Response, ResponseBody, SENDING_TIME, bearer, holding,
};
use crate::ledger::{self, KeyHolder, TOKEN_PREFIX};

/// An agent can be sending this many bodies of over `SMALL_BODY_BYTES` at a time.
const LARGE_UPLOADS: usize = 4;
const SMALL_BODY_BYTES: u64 = 16 << 10;
/// An answer is kept this long for a client that resumes its stream.
const RESUMABLE_FOR: Duration = Duration::from_secs(60);
const SESSION_IDLE_LIFE: Duration = Duration::from_secs(3600);

pub struct Front {
    server: Arc<Server>,
    /// With this set, every client is this agent and needs no key.
    agent: Option<KeyHolder>,
    keys: Keys,
    config: StreamableHttpServerConfig,
    /// Each agent has sessions of its own, so one's session id is useless to another.
    by_agent: Mutex<HashMap<String, Arc<AgentSessions>>>,
    /// Each open request keeps a connection from everyone else.
    open_requests: Slots,
}

/// Finds the agent that a key or an OAuth token stands for.
#[derive(Clone)]
struct Keys {
    gate: Arc<Gate>,
    /// The gateway's public address, if clients can sign in to it.
    issuer: Option<Arc<str>>,
}

impl Keys {
    async fn holder(&self, key: &str) -> ledger::Result<Option<KeyHolder>> {
        let queries = &self.gate.queries;
        let mut holder = match self.issuer.as_ref().filter(|_| key.starts_with(TOKEN_PREFIX)) {
            Some(issuer) => queries.agent_with_token(key, &format!("{issuer}/mcp")).await?,
            None => queries.agent_with_key(key).await?,
        };
        if let Some(key) = holder.as_mut().and_then(|holder| holder.unnoted.take()) {
            self.gate.note_use(key);
        }
        Ok(holder)
    }
}

struct AgentSessions {
    sessions: Arc<Sessions>,
    service: StreamableHttpService<Session, Sessions>,
    limit: SessionLimit,
    budget: MemoryBudget,
    uploads: Semaphore,
}

impl Front {
    pub fn new(
        server: Arc<Server>,
        agent: Option<KeyHolder>,
        hosts: Hosts,
        origins: &[String],
        open_requests: usize,
        issuer: Option<String>,
    ) -> Self {
        let local = ["http://localhost:*", "http://127.0.0.1:*"].map(str::to_owned);
        let config = StreamableHttpServerConfig::default()
            .with_allowed_hosts(hosts.0)
            .with_allowed_origins(local.into_iter().chain(origins.iter().cloned()))
            .with_json_response(true)
            .with_max_request_body_bytes(MAX_BODY_BYTES);
        Self {
            keys: Keys { gate: server.gate.clone(), issuer: issuer.map(Into::into) },
            server,
            agent,
            config,
            by_agent: Mutex::default(),
            open_requests: Slots::new(open_requests),
        }
    }

    pub async fn respond(
        &self,
        mut head: Parts,
        body: axum::body::Body,
    ) -> Result<Response, Refusal> {
        let (holder, key) = match self.identify(&mut head).await {
            Ok(found) => found,
            Err(refusal) => return Ok(self.challenge(refusal)),
        };
        let why = "this agent has its share of open requests; wait for some to end";
        let slot =
            self.open_requests.take(&holder.agent).ok_or((StatusCode::TOO_MANY_REQUESTS, why))?;
        let own = self.sessions_of(&holder.agent);
        let (message, reservation) = own.read(body).await?;

        let is_lasting = head.method == Method::GET
            || message.outline.method.as_deref() == Some("subscriptions/listen");
        let session = wire::header(&head.headers, "mcp-session-id").filter(|_| !is_lasting);
        let (busy, takes_stream) =
            (session.and_then(|id| own.limit.busy(id)), accept::widen(&mut head.headers));
        head.extensions.insert(reservation.clone());
        let mut response = self.pass_to_rmcp(&own, holder, head, message).await?;
        if let Some(key) = key.filter(|_| is_lasting) {
            response = response.map(|body| until_revoked(self.keys.clone(), key, body));
        }
        if !takes_stream && !is_lasting {
            response = accept::as_json(response).await?;
        }
        Ok(response.map(|body| holding(body, (slot, reservation, busy))))
    }

    async fn pass_to_rmcp(
        &self,
        own: &AgentSessions,
        holder: KeyHolder,
        mut head: Parts,
        Screened { outline: Outline { id, method }, text, .. }: Screened,
    ) -> Result<Response, Refusal> {
        let body = match text {
            Ok(text) => text.into(),
            Err(error) => {
                let error: TxJsonRpcMessage<RoleServer> = JsonRpcMessage::error(error, id);
                let mut response =
                    wire::typed(serde_json::json!(error).to_string(), "application/json");
                *response.status_mut() = StatusCode::PAYLOAD_TOO_LARGE;
                return Ok(response);
            }
        };
        let is_opening = method.as_deref() == Some("initialize");
        if is_opening {
            own.limit.make_room(&own.sessions).await?;
        }
        head.extensions.insert(holder);
        let response =
            own.service.handle(Request::from_parts(head, Full::<bytes::Bytes>::new(body))).await;
        if let Some(id) = wire::header(response.headers(), "mcp-session-id").filter(|_| is_opening)
        {
            own.limit.opened(id);
        }
        Ok(response)
    }

    /// Returns the agent and its key. The key is removed from the request, so that it cannot leak.
    async fn identify(&self, head: &mut Parts) -> Result<(KeyHolder, Option<String>), Refusal> {
        let key = bearer(&head.headers).map(str::to_owned);
        head.headers.remove("authorization");
        if let Some(agent) = &self.agent {
            if wire::is_proxied(&head.headers) {
                let why = "a gateway with --agent has no keys, so it serves no proxy; drop --agent, and make keys with `countersign agent add`";
                return Err((StatusCode::FORBIDDEN, why));
            }
            return Ok((agent.clone(), None));
        }
        let why = "send Authorization: Bearer KEY, with a key from `countersign agent add`";
        let key = key.ok_or((StatusCode::UNAUTHORIZED, why))?;
        match self.keys.holder(&key).await {
            Ok(Some(agent)) => Ok((agent, Some(key))),
            Ok(None) => Err((
                StatusCode::UNAUTHORIZED,
                "this key is wrong, expired or revoked; make one with `countersign agent add`",
            )),
            Err(_) => Err((
                StatusCode::SERVICE_UNAVAILABLE,
                "Not sent: the ledger cannot be read to check this key; repeat the same call later",
            )),
        }
    }

    /// A 401 tells the client where to sign in, if it can.
    fn challenge(&self, refusal: Refusal) -> Response {
        let mut response = wire::refusal(refusal);
        let way = self.keys.issuer.as_ref().map(|it| {
            format!("Bearer resource_metadata=\"{it}/.well-known/oauth-protected-resource/mcp\"")
        });
        if let (Some(header), Some(Ok(way))) =
            (response.headers_mut().get_mut("www-authenticate"), way.map(TryInto::try_into))
        {
            *header = way;
        }
        response
    }

    fn sessions_of(&self, agent: &str) -> Arc<AgentSessions> {
        let open = || {
            let mut sessions = LocalSessionManager::default();
            sessions.session_config.completed_cache_ttl = RESUMABLE_FOR;
            sessions.session_config.keep_alive = Some(SESSION_IDLE_LIFE);
            let sessions = Arc::new(Sessions::new(sessions));
            let (server, agent) = (self.server.clone(), agent.to_owned());
            let new_session = move || Ok(Session::new(server.clone(), agent.clone(), None));
            let service =
                StreamableHttpService::new(new_session, sessions.clone(), self.config.clone());
            Arc::new(AgentSessions {
                service,
                sessions,
                limit: SessionLimit::default(),
                budget: MemoryBudget::default(),
                uploads: Semaphore::new(LARGE_UPLOADS),
            })
        };
        lock(&self.by_agent).entry(agent.to_owned()).or_insert_with(open).clone()
    }
}

impl AgentSessions {
    /// Reads a message, and waits until the agent's other requests leave room for it.
    async fn read(&self, body: axum::body::Body) -> Result<(Screened, Reservation), Refusal> {
        let why = "this agent's requests take up its 64 MiB; wait for some to end";
        let no_room = |_| (StatusCode::TOO_MANY_REQUESTS, why);
        let is_large = body.size_hint().upper().is_none_or(|bytes| bytes > SMALL_BODY_BYTES);
        let upload = self.uploads.acquire_many(is_large.into());
        let (_upload, mut screen) =
            (timeout(SENDING_TIME, upload).await.map_err(no_room)?, Screen::default());
        screen.push(&wire::read(body, MAX_BODY_BYTES).await?);
        let screened = screen.finish();
        let reserved = timeout(SENDING_TIME, self.budget.reserve(screened.cost)).await;
        Ok((screened, reserved.map_err(no_room)?))
    }
}

/// Checks the key again before each frame, so that revoking it ends a stream that stays open.
fn until_revoked(keys: Keys, key: String, mut body: ResponseBody) -> ResponseBody {
    let (frames, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        while let Some(frame) = body.frame().await {
            let is_valid = matches!(keys.holder(&key).await, Ok(Some(_)));
            if !is_valid || frames.send(frame).await.is_err() {
                break;
            }
        }
    });
    BodyExt::boxed(StreamBody::new(stream::poll_fn(move |context| receiver.poll_recv(context))))
}
