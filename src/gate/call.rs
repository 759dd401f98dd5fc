//! The one path of a call: inspect, admit, forward, settle.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    sync::{OwnedSemaphorePermit, SemaphorePermit},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use super::{Exchange, Gate, Relayed, Route, Upstream, UpstreamSettings, answers::Reply, inspect};
use crate::domain::{
    Decision, Delivery, Draft, Event, Halt, Intent, Object, Outcome, Preview, Status, clipped,
    visible,
};
use crate::ledger::{Admission, Inspection, LedgerError, Permit, ReadPass, Undelivered};

/// How long an answer is still listened for after its call has been given up as `unknown`.
const LATE_ANSWER_WAIT: Duration = Duration::from_secs(3600);
const MAX_LOGGED_CHARS: usize = 4096;
/// A tool call as an agent sent it.
pub struct ToolRequest {
    pub agent: String,
    pub tool: String,
    pub arguments: Object,
    pub input: Object,
}

pub enum Answer {
    Read { delivery: Delivery, failed: bool, simulated: bool },
    ReadRefused(Decision),
    Intent(Box<IntentView>),
}

/// An intent as its agent is told of it.
pub struct IntentView {
    pub intent: Intent,
    pub replayed: bool,
    pub undelivered: Vec<Undelivered>,
    pub is_halted: bool,
}

/// Why a call did not get as far as a decision. Nothing was sent.
#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("{0}")]
    NoSuchTool(String),
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

impl Gate {
    /// Runs in a task of its own, so that a client which goes away cannot stop settlement.
    pub async fn call(
        self: &Arc<Self>,
        request: ToolRequest,
        exchange: Exchange,
    ) -> Result<Answer, GateError> {
        let slot = self.take_slot()?;
        let route = self.find(&request.agent, &request.tool).await?;
        let gate = self.clone();
        let task = self.calls.spawn(async move {
            let _slot = slot;
            gate.pass_through(request, route, exchange).await
        });
        task.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
    }

    pub async fn dry_run(&self, request: ToolRequest) -> Result<Preview, GateError> {
        let route = self.find(&request.agent, &request.tool).await?;
        Ok(self.ledger.dry_run(self.inspect(request, &route).await?).await?)
    }

    /// Passes on a request that is not a tool call. One that fetches content is counted and logged first.
    pub async fn relay(
        &self,
        agent: &str,
        upstream: &dyn Upstream,
        method: Relayed,
        params: Value,
        exchange: Exchange,
    ) -> Result<Delivery, GateError> {
        let (_slot, settings) = (self.take_slot()?, upstream.settings());
        if matches!(method, Relayed::ReadResource | Relayed::GetPrompt) {
            let draft =
                Draft::of("agent", agent).with("upstream", &settings.name).with("method", method);
            let draft = draft.attach("params", clipped(&params.to_string(), MAX_LOGGED_CHARS));
            if let Some(refusal) = self.ledger.admit_relayed(agent, draft).await? {
                return Err(GateError::Unavailable(refusal.message));
            }
        }
        Ok(in_time(upstream, &exchange.cancelled.clone(), upstream.relay(method, params, exchange))
            .await)
    }

    fn take_slot(&self) -> Result<OwnedSemaphorePermit, GateError> {
        let busy = "the gateway is stopping or has too many calls in flight";
        self.slots.clone().try_acquire_owned().map_err(|_| GateError::Unavailable(busy.to_owned()))
    }

    /// The gateway's own tools have slots apart, so that they cannot crowd out payments.
    pub fn take_own_tool_slot(&self) -> Result<SemaphorePermit<'_>, GateError> {
        let busy = "too many calls of the gateway's own tools are in flight; try again in a moment";
        self.own_tools.try_acquire().map_err(|_| GateError::Unavailable(busy.to_owned()))
    }

    pub fn take_waiting_slot(&self) -> Option<SemaphorePermit<'_>> {
        self.waits.try_acquire().ok()
    }

    async fn inspect(
        &self,
        request: ToolRequest,
        route: &Route,
    ) -> Result<Inspection, LedgerError> {
        self.observe_tools(route.upstream.as_ref()).await?;
        let mut inspection =
            inspect::arriving(&request.agent, route, request.arguments, request.input);
        if inspection.request.facts.is_some()
            && self.ledger.needs_facts(&inspection.request).await?
        {
            inspect::look_up(&mut inspection, route.upstream.as_ref()).await;
        }
        Ok(inspection)
    }

    async fn find(&self, agent: &str, tool: &str) -> Result<Route, GateError> {
        let found = self.route(tool).await;
        if let Err(error) = &found {
            let draft = Draft::of("agent", agent).with("tool", visible(&clipped(tool, 128)));
            self.ledger.record(Event::Unrouted, draft.with("note", error.to_string())).await?;
        }
        found
    }

    async fn pass_through(
        self: Arc<Self>,
        request: ToolRequest,
        route: Route,
        exchange: Exchange,
    ) -> Result<Answer, GateError> {
        let upstream = route.upstream.clone();
        let inspection = self.inspect(request, &route).await?;
        let access = inspection.request.access;
        let admission = self.ledger.admit(inspection, self.claimant(upstream.as_ref())).await?;
        self.metrics.admitted(access, &admission);
        let (intent, replayed) = match admission {
            Admission::Read(pass, _) => {
                let answer = read(upstream.as_ref(), pass, exchange);
                return Ok(self.metrics.timed(&upstream.settings().name, answer).await);
            }
            Admission::ReadRefused(decision) => return Ok(Answer::ReadRefused(decision)),
            Admission::Stopped(intent) => (intent, false),
            Admission::Replay(intent) => (intent, true),
            Admission::Claimed(mut submitted, permit) => {
                // The future is boxed, so that a read's task does not have to be as large.
                match Box::pin(self.send_and_settle(upstream, *permit, exchange)).await {
                    Ok(settled) => (settled, false),
                    Err(error) => {
                        submitted.note = Some(format!("its answer is not recorded yet: {error}"));
                        (submitted, false)
                    }
                }
            }
        };
        Ok(Answer::Intent(Box::new(self.view(intent, replayed).await)))
    }

    pub async fn view(&self, intent: Intent, replayed: bool) -> IntentView {
        let undelivered = match intent.status() {
            Status::AwaitingApproval => {
                self.queries.undelivered(Some(&intent.id)).await.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let covers = |halts: Vec<Halt>| halts.iter().any(|it| it.covers(&intent.request.agent));
        let is_halted =
            intent.status() == Status::Approved && self.queries.halts().await.is_ok_and(covers);
        IntentView { intent, replayed, undelivered, is_halted }
    }

    /// Sends a claimed call and books what comes of it.
    pub(super) async fn send_and_settle(
        self: &Arc<Self>,
        upstream: Arc<dyn Upstream>,
        permit: Permit,
        exchange: Exchange,
    ) -> Result<Intent, LedgerError> {
        let (id, attempt, request) =
            (permit.intent().clone(), permit.attempt(), permit.request().clone());
        let UpstreamSettings { name, profile, timeout: patience, .. } = upstream.settings().clone();
        let reply = move |delivery| Reply { intent: id.clone(), attempt, delivery };
        let mut answer = upstream.dispatch(permit, exchange).await;
        if let Ok(delivery) = self.metrics.timed(&name, timeout(patience.0, &mut answer)).await {
            return self.settle(reply(delivery), &request, &profile).await;
        }
        // An `unknown` can be declared failed, so no hung child may be left to wake up and pay it.
        upstream.kill_if_hung().await;
        let silence = Delivery::Lost(format!("the upstream did not answer within {patience}"));
        let (unknown, gate) = (self.settle(reply(silence), &request, &profile).await, self.clone());
        self.in_background(async move {
            if let Ok(late @ Delivery::Answered(_)) = timeout(LATE_ANSWER_WAIT, answer).await {
                // A failure to record it is logged and retried inside.
                let _ = gate.settle(reply(late), &request, &profile).await;
            }
        });
        unknown
    }
}

/// Limits the wait for a request that is harmless to abandon. Dropping it cancels it upstream.
async fn in_time(
    upstream: &dyn Upstream,
    cancelled: &CancellationToken,
    request: impl Future<Output = Delivery>,
) -> Delivery {
    let UpstreamSettings { name, timeout: patience, .. } = upstream.settings();
    match cancelled.run_until_cancelled(timeout(patience.0, request)).await {
        Some(Ok(delivery)) => return delivery,
        Some(Err(_)) => upstream.kill_if_hung().await,
        None => {}
    }
    Delivery::Lost(format!("upstream {name} did not answer within {patience}"))
}

async fn read(upstream: &dyn Upstream, pass: ReadPass, exchange: Exchange) -> Answer {
    let settings = upstream.settings();
    let delivery =
        in_time(upstream, &exchange.cancelled.clone(), upstream.read(&pass, exchange)).await;
    let failed = matches!(&delivery, Delivery::Answered(result) if settings
        .profile
        .recognise(&pass.request().call, result)
        .is_some_and(|reading| matches!(reading.outcome, Outcome::Failed | Outcome::Unknown)));
    Answer::Read {
        delivery,
        failed,
        simulated: settings.account.environment == crate::domain::account::Environment::Simulator,
    }
}
