//! Runs an upstream MCP server, and gives each call a working connection to it.

mod broker;
mod child;
mod client;
mod connection;
mod http;
mod listing;
mod pipes;
mod port;
mod reader;
mod request;
mod router;
mod supervisor;

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use tokio::{
    sync::{Mutex, Notify, broadcast, watch},
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::connection::Connection;
pub use self::{
    broker::{Broker, OpenCall},
    child::Program,
    connection::Endpoint,
};
use crate::gate::{Catalog, Message, Provider, UpstreamSettings, without_child_output};

const QUEUED_ANNOUNCEMENTS: usize = 256;
/// How long a call waits for one more attempt to start an upstream that is down.
const REVIVAL_WAIT: Duration = Duration::from_secs(3);

/// Says how to start the server, each time that it is started.
#[async_trait]
pub trait Launcher: Send + Sync {
    /// This changes when a secret that the server is started with has been rotated.
    fn settings_digest(&self) -> blake3::Hash;

    async fn prepare(&self) -> anyhow::Result<Launch>;
}

pub struct Launch {
    pub endpoint: Endpoint,
    /// A child has either a token or a broker, or neither.
    pub token: Option<TokenLife>,
    pub broker: Option<Arc<dyn Broker>>,
}

/// What the supervisor needs to know of the token in a child's environment.
pub struct TokenLife {
    pub digest: blake3::Hash,
    pub expires: Instant,
}

/// The servers of one gateway, so that they can be stopped together.
#[derive(Clone)]
pub struct Children {
    stop: CancellationToken,
    tasks: TaskTracker,
    pub changes: watch::Sender<()>,
    /// Carries the upstreams' notifications that belong to no single request.
    pub announcements: broadcast::Sender<Message>,
}

impl Default for Children {
    fn default() -> Self {
        let changes = watch::Sender::new(());
        let announcements = broadcast::Sender::new(QUEUED_ANNOUNCEMENTS);
        Self { stop: CancellationToken::new(), tasks: TaskTracker::new(), changes, announcements }
    }
}

impl Children {
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

pub struct McpUpstream {
    settings: UpstreamSettings,
    launcher: Arc<dyn Launcher>,
    provider: Option<Arc<dyn Provider>>,
    state: watch::Sender<State>,
    changes: watch::Sender<()>,
    /// Tells the supervisor that a call is waiting.
    wanted: Notify,
    /// Lists every open connection, since one that was replaced can still have calls in flight.
    connections: Mutex<Vec<Weak<Connection>>>,
    /// The resources that agents have subscribed to.
    watched: Mutex<BTreeSet<String>>,
}

struct State {
    phase: Phase,
    catalog: Option<Arc<Catalog>>,
}

#[derive(Clone)]
enum Phase {
    Starting,
    Ready(Arc<Connection>),
    Down(String),
}

impl McpUpstream {
    /// Returns at once. The server starts in the background.
    pub fn spawn(
        settings: UpstreamSettings,
        launcher: Arc<dyn Launcher>,
        provider: Option<Arc<dyn Provider>>,
        children: &Children,
    ) -> Arc<Self> {
        let upstream = Arc::new(Self {
            settings,
            launcher,
            provider,
            state: watch::Sender::new(State { phase: Phase::Starting, catalog: None }),
            changes: children.changes.clone(),
            wanted: Notify::new(),
            connections: Mutex::default(),
            watched: Mutex::default(),
        });
        let supervising = upstream.clone().supervise(children.clone());
        children.tasks.spawn(children.stop.clone().run_until_cancelled_owned(supervising));
        upstream
    }

    fn enter(&self, phase: Phase) {
        self.state.send_modify(|state| state.phase = phase);
        self.changes.send_replace(());
    }

    async fn connection(&self) -> Result<Arc<Connection>, String> {
        let mut state = self.state.subscribe();
        if matches!(state.borrow_and_update().phase, Phase::Down(_)) {
            self.wanted.notify_one();
            let _ = timeout(REVIVAL_WAIT, state.changed()).await;
        }
        let is_settled = |state: &State| match &state.phase {
            Phase::Starting => false,
            Phase::Ready(connection) => connection.is_usable(),
            Phase::Down(_) => true,
        };
        let waited = timeout(self.settings.timeout.0, state.wait_for(is_settled)).await;
        let name = &self.settings.name;
        match waited.ok().and_then(Result::ok).map(|state| state.phase.clone()) {
            Some(Phase::Ready(connection)) => {
                // A write to a server that hangs would end as `unknown`, so it is not sent.
                let mut is_silent = connection.is_silent.subscribe();
                let is_back = timeout(REVIVAL_WAIT, is_silent.wait_for(|it| !it)).await.is_ok();
                let is_busy = !connection.router.is_idle();
                (is_back || is_busy)
                    .then_some(connection)
                    .ok_or(format!("upstream {name} does not answer pings"))
            }
            Some(Phase::Down(cause)) => {
                Err(format!("upstream {name} is down: {}", without_child_output(&cause)))
            }
            _ => Err(format!("upstream {name} is still starting")),
        }
    }
}
