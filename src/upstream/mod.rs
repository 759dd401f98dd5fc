//! An MCP server behind the gate.

mod child;
mod connection;
mod supervisor;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::child::Program;
use self::connection::Connection;
use crate::{
    call::Call,
    gate::{Catalog, Delivery, Health, Provider, Upstream, UpstreamSettings},
    json::Object,
    ledger::{Permit, ReadPass},
};

/// Where the bundled launcher finds the provider's idempotency key.
const REQUEST_ID_META: &str = "countersign/request-id";
/// How long a call waits for one more attempt to start an upstream that is down.
const REVIVAL_WAIT: Duration = Duration::from_secs(3);

/// Says how to start the server, each time that it is started.
#[async_trait]
pub trait Launcher: Send + Sync {
    async fn prepare(&self) -> anyhow::Result<Launch>;
}

pub struct Launch {
    pub program: Program,
    pub token: Option<TokenLife>,
}

/// What the supervisor needs to know of the token in a child's environment.
pub struct TokenLife {
    pub digest: blake3::Hash,
    pub expires: Instant,
}

#[async_trait]
impl Launcher for Program {
    async fn prepare(&self) -> anyhow::Result<Launch> {
        Ok(Launch { program: self.clone(), token: None })
    }
}

/// The servers of one gateway, so that they can be stopped together.
#[derive(Clone, Default)]
pub struct Children {
    stop: CancellationToken,
    tasks: TaskTracker,
    pub changes: watch::Sender<()>,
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
        let state = watch::Sender::new(State { phase: Phase::Starting, catalog: None });
        let changes = children.changes.clone();
        let upstream =
            Arc::new(Self { settings, launcher, provider, state, changes, wanted: Notify::new() });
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
            Some(Phase::Ready(connection)) => Ok(connection),
            Some(Phase::Down(cause)) => Err(format!("upstream {name} is down: {cause}")),
            _ => Err(format!("upstream {name} is still starting")),
        }
    }

    async fn send(
        &self,
        connection: Arc<Connection>,
        call: &Call,
        meta: Object,
    ) -> BoxFuture<'static, Delivery> {
        let (sent, profile, call) =
            (connection.send(call, meta).await, self.settings.profile.clone(), call.clone());
        Box::pin(async move {
            let delivery = match sent {
                Ok(request) => connection::answer(request).await,
                Err(cause) => Delivery::NeverSent(cause),
            };
            if let Delivery::Answered(result) = &delivery
                && profile.recognise(&call, result).is_some_and(|reading| reading.renew_token)
            {
                connection.token_rejected.cancel();
            }
            delivery
        })
    }
}

#[async_trait]
impl Upstream for McpUpstream {
    fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    fn health(&self) -> Health {
        match &self.state.borrow().phase {
            Phase::Ready(connection) if connection.is_usable() => Health::Ready,
            Phase::Ready(_) | Phase::Starting => Health::Starting,
            Phase::Down(cause) => Health::Down(cause.clone()),
        }
    }

    fn catalog(&self) -> Option<Arc<Catalog>> {
        self.state.borrow().catalog.clone()
    }

    fn provider(&self) -> Option<&dyn Provider> {
        self.provider.as_deref()
    }

    async fn read(&self, pass: &ReadPass) -> Delivery {
        let attempt = async || match self.connection().await {
            Ok(connection) => {
                let delivery =
                    self.send(connection.clone(), pass.call(), Object::new()).await.await;
                (delivery, connection.token_rejected.is_cancelled())
            }
            Err(cause) => (Delivery::NeverSent(cause), false),
        };
        // A read does no harm twice, so the agent need not hear of an expired token.
        match attempt().await {
            (_, true) => attempt().await.0,
            (delivery, false) => delivery,
        }
    }

    async fn dispatch(&self, permit: Permit) -> BoxFuture<'static, Delivery> {
        let never_sent = |cause| std::future::ready(Delivery::NeverSent(cause)).boxed();
        let connection = match self.connection().await {
            Ok(connection) => connection,
            Err(cause) => return never_sent(cause),
        };
        if !permit.is_valid(Timestamp::now()) {
            return never_sent(
                "the gateway's lease ran out before the call could leave".to_owned(),
            );
        }
        let meta = permit.provider_key().map(|key| (REQUEST_ID_META.to_owned(), key.into()));
        self.send(connection, permit.call(), meta.into_iter().collect()).await
    }
}
