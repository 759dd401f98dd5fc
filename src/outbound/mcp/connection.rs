//! Opens and holds one MCP session with one server, over stdio or HTTP.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::{
    Peer, RoleClient,
    model::{ErrorCode, ProtocolVersion, SubscriptionFilter},
    service::{
        ClientCacheConfig, ClientInitializeError, ClientLifecycleMode, ClientServiceExt,
        RunningService, Subscription,
    },
    transport::{
        StreamableHttpClientTransport, Transport,
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use secrecy::SecretString;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Children, Launch, Program,
    child::Process,
    client::{Client, RoutingTransport, stateless_meta},
    http::HttpClient,
    pipes::Pipes,
    reader::Reader,
    request::{cause, transport_cause},
    router::Router,
};
use crate::domain::{Delivery, Object, values::json::typed};
use crate::gate::{Catalog, Message, PING_WAIT, is_stateless_revision};
use crate::system::http::Address;

const START_TIMEOUT: Duration = Duration::from_secs(45);

/// How often a server is pinged. A remote one may count its requests.
const CHILD_HEARTBEAT: Duration = Duration::from_secs(2);
const REMOTE_HEARTBEAT: Duration = Duration::from_secs(30);
const RELISTEN_PAUSE: Duration = Duration::from_secs(5);

/// Where a server is.
#[derive(Clone)]
pub enum Endpoint {
    Program(Program),
    Http { address: Address, headers: HashMap<HeaderName, HeaderValue>, secrets: Vec<SecretString> },
}

/// The session ends only when its last holder drops it, so replacing it cuts off no call.
pub struct Connection {
    pub peer: Peer<RoleClient>,
    /// What a stateless server is told of the gateway in each request.
    pub own_meta: Object,
    pub router: Arc<Router>,
    /// This is cancelled when the token or the session is no longer valid.
    pub spent: CancellationToken,
    pub is_stateless: bool,
    /// An HTTP session can expire without notice, so it is pinged before a write.
    pub has_http_session: bool,
    /// It has missed a ping, and has not answered one since.
    pub is_silent: watch::Sender<bool>,
    is_child: bool,
    /// Cancelling this kills the child at once.
    hung: CancellationToken,
    capabilities: Value,
    ended: watch::Receiver<Option<String>>,
    stop: DropGuard,
}

type Session = RunningService<RoleClient, Client>;

impl Connection {
    pub async fn open(
        name: &str,
        Launch { endpoint, broker, .. }: &Launch,
        children: &Children,
    ) -> anyhow::Result<Self> {
        let router = Arc::new(Router::new(children.announcements.clone(), broker.clone()));
        let newest_first = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: None,
        };
        let attempts = async {
            match handshake(name, endpoint, &router, newest_first).await {
                // Some older servers quit, or fail the connection, at a first message that they do not know.
                Err(_) => handshake(name, endpoint, &router, ClientLifecycleMode::Initialize).await,
                connected => connected,
            }
        };
        let (session, process) =
            timeout(START_TIMEOUT, attempts).await.context("it did not answer within 45s")??;
        let (peer, stop) = (session.peer().clone(), children.stop.child_token());
        peer.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let (report_end, ended) = watch::channel(None);
        // A child that the broker distrusts is killed as one that hangs is.
        let hung = broker.as_ref().map(|it| it.distrusted().child_token()).unwrap_or_default();
        let is_child = process.is_some();
        let running = run(session, process, stop.clone(), hung.clone());
        children.tasks.spawn(async move { report_end.send_replace(Some(running.await)) });

        let info = peer.peer_info().context("it did not describe itself")?;
        let is_stateless = is_stateless_revision(info.protocol_version.as_str());
        let connection = Self {
            peer,
            own_meta: if is_stateless {
                stateless_meta(&info.protocol_version)
            } else {
                Object::new()
            },
            router,
            spent: CancellationToken::new(),
            is_stateless,
            has_http_session: !is_stateless && matches!(endpoint, Endpoint::Http { .. }),
            is_silent: watch::Sender::new(false),
            is_child,
            hung,
            capabilities: json!(info.capabilities),
            ended,
            stop: stop.drop_guard(),
        };
        connection.subscribe_to_changes();
        Ok(connection)
    }

    pub fn is_usable(&self) -> bool {
        !self.peer.is_transport_closed() && !self.spent.is_cancelled() && !self.hung.is_cancelled()
    }

    /// Waits for the server to end, and says how it did.
    pub async fn ended(&self) -> String {
        let mut ended = self.ended.clone();
        let how = ended.wait_for(Option::is_some).await.ok().and_then(|how| how.clone());
        how.unwrap_or_default()
    }

    /// Stops the child process, if there is one, and waits until it is dead.
    pub async fn end_child(&self) {
        if self.is_child {
            self.stop.token().cancel();
            self.ended().await;
        }
    }

    /// Kills a child that does not answer a ping, and returns once it is dead.
    pub async fn kill_if_hung(self: Arc<Self>) {
        if self.is_child && !self.answers_ping().await {
            self.hung.cancel();
            self.ended().await;
        }
    }

    /// Any answer will do, an error too. The stateless revision has no ping.
    pub async fn answers_ping(self: &Arc<Self>) -> bool {
        let method = if self.is_stateless { "server/discover" } else { "ping" };
        let ping = Message { method: method.to_owned(), params: json!({}) };
        let answer = async { Some(self.send(&ping, None).await.ok()?.answer().await) };
        let answer = timeout(PING_WAIT.0, answer).await;
        // A server that knows the method and still refuses it has forgotten the session.
        if let Ok(Some(Delivery::Errored { code, .. })) = answer
            && code != ErrorCode::METHOD_NOT_FOUND.0
            && self.has_http_session
        {
            self.spent.cancel();
        }
        self.is_silent.send_replace(answer.is_err());
        answer.is_ok()
    }

    /// Pings the server until it has been silent for `patience` with no call in flight. One that is
    /// only busy is left to its calls' own deadlines.
    pub async fn until_hung(self: &Arc<Self>, patience: Duration) {
        let mut last_answer = Instant::now();
        loop {
            let is_urgent = self.is_child || *self.is_silent.borrow();
            sleep(if is_urgent { CHILD_HEARTBEAT } else { REMOTE_HEARTBEAT }).await;
            if self.answers_ping().await {
                last_answer = Instant::now();
            } else if last_answer.elapsed() > patience && self.router.is_idle() {
                return self.hung.cancel();
            }
        }
    }

    pub async fn catalog(self: &Arc<Self>) -> anyhow::Result<Catalog> {
        let mut tools = Vec::new();
        if !self.capabilities["tools"].is_null() {
            let listed = timeout(START_TIMEOUT, self.list_tools())
                .await
                .context("it did not list its tools within 45s")?;
            tools = listed.context("it did not list its tools")?;
        }
        let instructions = self.peer.peer_info().and_then(|info| info.instructions.clone());
        Ok(Catalog::new(tools, self.capabilities.clone(), instructions))
    }

    /// Holds a `subscriptions/listen` stream open. Its notifications reach the router.
    pub async fn listen(&self, filter: &Value) -> anyhow::Result<()> {
        let filter = typed(filter)?;
        self.keep_listening(Some(subscribe(&self.peer, &filter).await?), filter);
        Ok(())
    }

    /// Reopens the stream when it ends, and reloads the tools, which may have changed meanwhile.
    fn keep_listening(&self, first: Option<Subscription>, filter: SubscriptionFilter) {
        let (peer, router) = (self.peer.clone(), self.router.clone());
        tokio::spawn(self.stop.token().clone().run_until_cancelled_owned(async move {
            let mut stream = match first {
                Some(first) => Ok(first),
                None => subscribe(&peer, &filter).await,
            };
            loop {
                if let Ok(stream) = &mut stream {
                    while let Ok(Some(_)) = stream.next().await {}
                }
                sleep(RELISTEN_PAUSE).await;
                stream = subscribe(&peer, &filter).await;
                if stream.is_ok() {
                    router.tools_changed.notify_one();
                }
            }
        }));
    }

    /// Asks for every log line and list change. Each agent's session filters them.
    fn subscribe_to_changes(&self) {
        if self.is_stateless {
            let changes = |list: &str| self.capabilities[list]["listChanged"] == true;
            let lists = ["tools", "prompts", "resources"].into_iter().filter(|list| changes(list));
            let wanted: Object =
                lists.map(|list| (format!("{list}ListChanged"), true.into())).collect();
            if let (false, Ok(filter)) = (wanted.is_empty(), typed(&wanted.into())) {
                self.keep_listening(None, filter);
            }
        } else if !self.capabilities["logging"].is_null() {
            let request = json!({"method": "logging/setLevel", "params": {"level": "debug"}});
            let Ok(request) = typed(&request) else { return };
            let peer = self.peer.clone();
            tokio::spawn(timeout(START_TIMEOUT, async move { peer.send_request(request).await }));
        }
    }
}

async fn subscribe(
    peer: &Peer<RoleClient>,
    filter: &SubscriptionFilter,
) -> anyhow::Result<Subscription> {
    let opened = timeout(START_TIMEOUT, peer.listen(filter.clone())).await?;
    opened.map_err(|error| anyhow!(cause(&error)))
}

async fn handshake(
    name: &str,
    endpoint: &Endpoint,
    router: &Arc<Router>,
    mode: ClientLifecycleMode,
) -> anyhow::Result<(Session, Option<Process>)> {
    match endpoint {
        Endpoint::Program(program) => {
            let mut process = program.spawn(name)?;
            let pipes = process.child.stdout.take().zip(process.child.stdin.take());
            let (output, input) = pipes.context("the child has no pipes")?;
            let transport = Pipes::open(input, output, Reader::new(&program.secrets));
            match greet(transport, router, mode).await {
                Ok(session) => Ok((session, Some(process))),
                Err(_) => bail!("it did not start as an MCP server: {}", process.end().await),
            }
        }
        Endpoint::Http { address, headers, secrets } => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(address.url().as_str())
                .custom_headers(headers.clone());
            // Left on, a 404 would make rmcp send the request again, even a payment.
            config.reinit_on_expired_session = false;
            config.max_concurrent_requests = crate::gate::MAX_CALLS_IN_FLIGHT;
            let transport = StreamableHttpClientTransport::with_client(
                HttpClient::new(address, Reader::new(secrets))?,
                config,
            );
            match greet(transport, router, mode).await {
                Ok(session) => Ok((session, None)),
                Err(ClientInitializeError::TransportError { error, .. }) => {
                    bail!("{}", transport_cause(&error))
                }
                Err(_) => bail!("it did not answer as an MCP server; check its url"),
            }
        }
    }
}

async fn greet(
    transport: impl Transport<RoleClient> + 'static,
    router: &Arc<Router>,
    mode: ClientLifecycleMode,
) -> Result<Session, ClientInitializeError> {
    let transport = RoutingTransport(transport, router.clone());
    Client(router.clone()).serve_with_lifecycle(transport, mode).await
}

/// Runs a session until it ends, and says how it ended. Dropping it closes a child's input.
async fn run(
    session: Session,
    process: Option<Process>,
    stopped: CancellationToken,
    hung: CancellationToken,
) -> String {
    let Some(mut process) = process else {
        stopped.run_until_cancelled(session.waiting()).await;
        return "the connection closed".to_owned();
    };
    tokio::select! {
        _ = session.waiting() => {}
        _ = process.child.wait() => {}
        () = stopped.cancelled() => {}
        () = hung.cancelled() => {
            process.kill();
            return format!("it answered neither a call nor a ping, or broke its permit, so {}", process.end().await);
        }
    }
    process.end().await
}
