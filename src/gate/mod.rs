//! The gate: every call passes through it, and it does the background work.

mod answers;
mod call;
mod catalog;
mod directory;
mod exchange;
mod find;
pub mod inspect;
mod listener;
mod look_ups;
mod metrics;
mod monitor;
mod outcomes;
mod ports;
mod reconciliation;
mod refresher;
mod schema;
mod slots;
mod workers;

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::{
    call::{Answer, GateError, IntentView, ToolRequest},
    catalog::{Catalog, Tool},
    directory::{ConfigMismatch, Directory, OWN_PREFIX, Route},
    exchange::{
        Exchange, LogLevel, Message, PROTOCOL_META, Relayed, UpstreamEvent, is_plain_text,
        is_stateless_revision,
    },
    inspect::{KEY_ARGUMENT, MAX_KEY_CHARS, MAX_REASON_CHARS, REASON_ARGUMENT, REFERENCE_ARGUMENT},
    listener::Listener,
    metrics::{Labels, Metrics},
    monitor::Monitor,
    outcomes::{batch_report, until_run},
    ports::{
        CHILD_OUTPUT, Callback, Channel, Health, Listing, PING_WAIT, Provider, Search, SearchError,
        Undeliverable, Upstream, UpstreamSettings, without_child_output,
    },
    reconciliation::{Reconciled, reconcile},
    refresher::{REFRESH_WAIT, Refresher},
    slots::{Slot, Slots},
    workers::outbox::deliver_due,
};
use crate::domain::{
    Call, CheckpointSigner, Claimant, Draft, IntentId, Lease, Period, Problem, Ruling, clipped,
    quoted,
};
use crate::ledger::{self, Ledger, Queries};
use crate::system::random;

/// Each of these is shared among the agents, and one agent can take half of it.
const READ_SLOTS: usize = 2048;
const WRITE_SLOTS: usize = 2048;
const OWN_TOOL_SLOTS: usize = 1024;
const WAITING_SLOTS: usize = 512;
/// A transport must have room for every call and a few pings, or a call would queue in it.
pub const MAX_CALLS_IN_FLIGHT: usize = READ_SLOTS + WRITE_SLOTS + 64;
/// How long a request waits for a first start, which may include an install. Clients allow 60 s.
const FIRST_START_WAIT: Duration = Duration::from_secs(50);
/// How long a list of tools waits for slower upstreams once one is ready.
const STRAGGLER_WAIT: Duration = Duration::from_secs(3);
/// How long a stop waits for a channel. What it has not taken stays in the outbox.
const LAST_DELIVERY: Duration = Duration::from_secs(5);

/// What a gate is opened with.
pub struct Setup {
    pub upstreams: Vec<Arc<dyn Upstream>>,
    pub channels: Vec<Arc<dyn Channel>>,
    pub listeners: Vec<Arc<dyn Listener>>,
    pub refresher: Refresher,
    pub changes: watch::Sender<()>,
    pub lease: Period,
    pub checkpoint_signer: Option<CheckpointSigner>,
    /// What the `gateway_started` entry says.
    pub started: Draft,
    /// The agent that it serves without a key, if there is one.
    pub agent: Option<String>,
    /// The folder for answers that the ledger cannot take yet.
    pub spool: Option<PathBuf>,
}

pub struct Gate {
    pub queries: Queries,
    ledger: Ledger,
    pub upstreams: Vec<Arc<dyn Upstream>>,
    /// Ticks when an upstream's health or tools change.
    pub changes: watch::Sender<()>,
    /// When the policy's file was last seen to have no unapplied edit, if it is watched.
    pub policy_checked: watch::Sender<Option<Timestamp>>,
    pub metrics: Metrics,
    pub monitor: Monitor,
    pub refresher: Refresher,
    held_channels: watch::Sender<BTreeSet<&'static str>>,
    /// Ticks when a background job may have something to do.
    work_due: watch::Sender<()>,
    channels: Vec<Arc<dyn Channel>>,
    listeners: Vec<Arc<dyn Listener>>,
    checkpoint_signer: Option<CheckpointSigner>,
    lease: Lease,
    spool: Option<PathBuf>,
    directory: Mutex<Arc<Directory>>,
    stragglers_until: OnceLock<Instant>,
    look_ups: look_ups::LookUps,
    reads: Slots,
    writes: Slots,
    own_tools: Slots,
    waits: Slots,
    /// Calls that may be moving money. Stopping waits for them.
    calls: TaskTracker,
    /// Notices on their way. One that is cut off is sent again only much later, with a new code.
    deliveries: TaskTracker,
    stopped: CancellationToken,
}

impl Gate {
    /// The caller goes on to `start_workers`, unless it means to run their steps itself.
    pub async fn open(ledger: Ledger, setup: Setup) -> ledger::Result<Arc<Self>> {
        let Setup {
            upstreams,
            channels,
            listeners,
            refresher,
            changes,
            lease,
            checkpoint_signer,
            started,
            agent,
            spool,
        } = setup;
        let accounts: Vec<_> = upstreams
            .iter()
            .map(|it| (it.settings().name.clone(), it.settings().account.clone()))
            .collect();
        let process = format!("{}-{}", std::process::id(), &random::token()[..12]);
        let lease = Lease { process, length: lease, upstreams: accounts.into() };
        ledger.join(&lease, agent, started).await?;
        let gate = Arc::new(Self {
            directory: Mutex::new(Arc::new(Directory::build(&upstreams, ledger.policy()))),
            queries: ledger.queries.clone(),
            ledger,
            upstreams,
            changes,
            policy_checked: watch::Sender::default(),
            metrics: Metrics::default(),
            monitor: Monitor::default(),
            refresher,
            held_channels: watch::Sender::default(),
            work_due: watch::Sender::default(),
            channels,
            listeners,
            checkpoint_signer,
            lease,
            spool,
            stragglers_until: OnceLock::new(),
            look_ups: look_ups::LookUps::default(),
            reads: Slots::new(READ_SLOTS),
            writes: Slots::new(WRITE_SLOTS),
            own_tools: Slots::new(OWN_TOOL_SLOTS),
            waits: Slots::new(WAITING_SLOTS),
            calls: TaskTracker::new(),
            deliveries: TaskTracker::new(),
            stopped: CancellationToken::new(),
        });
        gate.settle_spooled().await?;
        Ok(gate)
    }

    /// Takes no more calls, lets those in flight settle, gives up the lease and signs the log.
    pub async fn close(&self) {
        tracing::info!(calls_in_flight = self.calls.len(), "stopping");

        self.calls.close();
        self.calls.wait().await;
        self.deliveries.close();
        let _ = timeout(LAST_DELIVERY, self.deliveries.wait()).await;
        self.stopped.cancel();
        if let Err(error) = self.ledger.leave(&self.lease).await {
            tracing::error!("cannot record the stop: {error}");
        } else if let Err(error) = self.sign_off().await {
            tracing::error!("cannot sign the audit log: {error}");
        }
    }

    /// No request waits for this, and one that fails is made again by the next.
    pub fn note_use(&self, key: String) {
        let ledger = self.ledger.clone();
        self.in_background(async move { drop(ledger.note_use(key).await) });
    }

    /// The caller has checked that the intent is this agent's own.
    pub async fn cancel(&self, id: &IntentId) -> ledger::Result<Ruling> {
        self.ledger.cancel(id).await
    }

    /// Whether the output schema of a call's tool allows this structured content.
    pub fn may_return(&self, call: &Call, structured: &Value) -> bool {
        let catalog = self.upstream(&call.upstream).and_then(|upstream| upstream.catalog());
        catalog.is_none_or(|it| it.tool(&call.tool).is_none_or(|tool| tool.may_return(structured)))
    }

    pub fn upstream(&self, name: &str) -> Option<&Arc<dyn Upstream>> {
        self.upstreams.iter().find(|it| it.settings().name == name)
    }

    pub fn is_stopping(&self) -> bool {
        self.calls.is_closed()
    }

    /// The tools that an agent is shown.
    pub async fn tools(&self, agent: &str) -> Result<Vec<Route>, GateError> {
        let directory = match self.remembered_directory().await {
            Some(remembered) => Arc::new(remembered),
            None => self.settled_directory().await,
        };
        let policy = self.ledger.policy();
        let is_offered = |route: &&Route| {
            !route.variants().iter().all(|variant| {
                policy.always_refuses(agent, &route.upstream.settings().name, variant)
            })
        };
        fitting(&directory)?;
        Ok(directory.routes.iter().filter(is_offered).cloned().collect())
    }

    /// The upstreams that can be sent this request.
    pub async fn offering(&self, method: Relayed) -> Vec<Arc<dyn Upstream>> {
        self.settled_directory().await;
        let offers = |it: &&Arc<dyn Upstream>| {
            it.catalog().is_some_and(|it| !it.capabilities[method.capability()].is_null())
        };
        let mut offering: Vec<_> = self.upstreams.iter().filter(offers).cloned().collect();
        // One that is down must not hide the others' lists.
        if offering.iter().any(|upstream| upstream.health() == Health::Ready) {
            offering.retain(|upstream| upstream.health() < Health::Hung);
        }
        offering
    }

    /// While upstreams are on their first start, this has the tools that they last listed. It serves
    /// only lists: a call waits for its upstream, and meets the definition that it has then.
    async fn remembered_directory(&self) -> Option<Directory> {
        if !self.upstreams.iter().any(is_on_first_start) {
            return None;
        }
        let mut catalogs = Vec::new();
        for upstream in &self.upstreams {
            catalogs.push(match is_on_first_start(upstream) {
                true => {
                    let tools = self.queries.listing(&upstream.settings().name).await.ok()??;
                    Some(Arc::new(Catalog::new(tools, Value::Null, None)))
                }
                false => upstream.catalog(),
            });
        }
        let directory = Directory::of(&self.upstreams, catalogs, self.ledger.policy());
        directory.mismatch.is_none().then_some(directory)
    }

    /// Waits for one upstream to start, and then briefly, and only once, for the others.
    async fn settled_directory(&self) -> Arc<Directory> {
        self.wait_for_starts(FIRST_START_WAIT, |it| !it.routes.is_empty()).await;
        let deadline = *self.stragglers_until.get_or_init(|| Instant::now() + STRAGGLER_WAIT);
        self.wait_for_starts(deadline.saturating_duration_since(Instant::now()), |_| false).await
    }

    /// Takes a directory that was built beforehand, for a policy that is about to be put in force.
    pub fn use_directory(&self, directory: Directory) {
        *self.directory.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(directory);
    }

    pub fn directory(&self) -> Arc<Directory> {
        let policy = self.ledger.policy();
        let mut directory = self.directory.lock().unwrap_or_else(PoisonError::into_inner);
        if !directory.is_current(&self.upstreams, &policy) {
            *directory = Arc::new(Directory::build(&self.upstreams, policy));
            if let Some(mismatch) = &directory.mismatch {
                tracing::error!("no call will pass: {mismatch}");
            }
        }
        directory.clone()
    }

    async fn route(&self, tool: &str) -> Result<Route, GateError> {
        let mut directory = self.directory();
        if directory.route(tool).is_none() {
            // It may belong to an upstream that has never been up.
            let unseen = self
                .upstreams
                .iter()
                .filter(|it| it.catalog().is_none() && it.health() != Health::Starting);
            futures_util::future::join_all(unseen.map(|upstream| upstream.revive())).await;
            let has_routes = !self.settled_directory().await.routes.is_empty();
            let limit = if has_routes { STRAGGLER_WAIT } else { Duration::ZERO };
            directory = self.wait_for_starts(limit, |it| it.route(tool).is_some()).await;
        }
        fitting(&directory)?;
        directory.route(tool).cloned().ok_or_else(|| {
            if self.upstreams.iter().any(|upstream| upstream.catalog().is_none()) {
                let faults: Vec<_> = self.upstreams.iter().filter_map(|it| it.fault()).collect();
                let told: Vec<_> = faults.iter().map(|it| without_child_output(it)).collect();
                return GateError::Unavailable(told.join("; "));
            }
            let (cause, names) =
                (format!("there is no tool {}", quoted(tool)), directory.routes.iter());
            let problem =
                Problem::unknown_word(cause, &clipped(tool, 128), names.map(|route| &*route.name));
            GateError::NoSuchTool(clipped(&problem.one_line(), 300))
        })
    }

    /// Waits until the directory is `enough`, or no upstream is on its first start.
    async fn wait_for_starts(
        &self,
        limit: Duration,
        enough: impl Fn(&Directory) -> bool,
    ) -> Arc<Directory> {
        let (deadline, mut changes) = (Instant::now() + limit, self.changes.subscribe());
        loop {
            let starting = self.upstreams.iter().any(is_on_first_start);
            let directory = self.directory();
            if !starting
                || enough(&directory)
                || timeout_at(deadline, changes.changed()).await.is_err()
            {
                return directory;
            }
        }
    }

    fn claimant(&self, upstream: &dyn Upstream) -> Claimant {
        let settings = upstream.settings();
        // Nobody may give a call up while its child is still being pinged, or killed.
        let timeout = Period(settings.timeout.0 + PING_WAIT.0 * 2);
        Claimant { lease: self.lease.clone(), timeout, keyed: settings.keyed }
    }

    /// Runs work that may be dropped at any point when the gateway stops.
    pub fn in_background(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(work));
    }
}

fn is_on_first_start(upstream: &Arc<dyn Upstream>) -> bool {
    upstream.health() == Health::Starting && upstream.catalog().is_none()
}

fn fitting(directory: &Directory) -> Result<(), GateError> {
    directory
        .mismatch
        .as_ref()
        .map_or(Ok(()), |mismatch| Err(GateError::Unavailable(mismatch.to_string())))
}
