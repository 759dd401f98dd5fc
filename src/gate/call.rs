//! The one path of a call: inspect, admit, forward, settle.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::{Delivery, Gate, Route, Upstream, inspect};
use crate::{
    audit::Draft,
    call::Call,
    intent::{Intent, IntentId, Outcome, Status},
    json::{self, Object},
    ledger::{Admission, Inspection, LedgerError, Permit, Preview, ReadPass, Report, Undelivered},
    policy::Decision,
    profile::{Profile, Reading},
    text::{clipped, visible},
};

/// How long an answer is still listened for after its call has been given up as `unknown`.
const LATE_ANSWER_WAIT: Duration = Duration::from_secs(300);
const SETTLE_RETRY: Duration = Duration::from_secs(1);
const MAX_RESULT_LEVELS: usize = 100;
/// JSON-RPC's errors for a request that was never run.
const NEVER_RUN: [i32; 4] = [-32700, -32600, -32601, -32602];

pub enum Answer {
    Read { delivery: Delivery, failed: bool, simulated: bool },
    ReadRefused(Decision),
    Intent(Box<Standing>),
}

/// An intent as its agent is told of it.
pub struct Standing {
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
        agent: &str,
        tool: &str,
        arguments: Object,
    ) -> Result<Answer, GateError> {
        let busy = || {
            GateError::Unavailable(
                "the gateway is stopping or has too many calls in flight".to_owned(),
            )
        };
        let slot = self.slots.clone().try_acquire_owned().map_err(|_| busy())?;
        let route = self.find(agent, tool).await?;
        let (gate, agent) = (self.clone(), agent.to_owned());
        let task = self.calls.spawn(async move {
            let _slot = slot;
            gate.pass_through(&agent, route, arguments).await
        });
        task.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
    }

    pub async fn dry_run(
        &self,
        agent: &str,
        tool: &str,
        arguments: Object,
    ) -> Result<Preview, GateError> {
        let route = self.find(agent, tool).await?;
        Ok(self.ledger.dry_run(self.inspect(agent, &route, arguments).await?).await?)
    }

    async fn inspect(
        &self,
        agent: &str,
        route: &Route,
        arguments: Object,
    ) -> Result<Inspection, LedgerError> {
        let mut inspection = inspect::arriving(agent, route, arguments);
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
            let draft =
                Draft::default().with("agent", agent).with("tool", visible(&clipped(tool, 128)));
            self.ledger.record("unrouted", draft.with("note", error.to_string())).await?;
        }
        found
    }

    async fn pass_through(
        self: Arc<Self>,
        agent: &str,
        route: Route,
        arguments: Object,
    ) -> Result<Answer, GateError> {
        let upstream = route.upstream.clone();
        let inspection = self.inspect(agent, &route, arguments).await?;
        let (intent, replayed) =
            match self.ledger.admit(inspection, self.claimant(upstream.as_ref())).await? {
                Admission::Read(pass, _) => return Ok(read(upstream.as_ref(), pass).await),
                Admission::ReadRefused(decision) => return Ok(Answer::ReadRefused(decision)),
                Admission::Stopped(intent) => (intent, false),
                Admission::Replay(intent) => (intent, true),
                Admission::Claimed(submitted, permit) => {
                    match self.carry_out(upstream, permit).await {
                        Ok(settled) => (settled, false),
                        Err(error) => (
                            Intent {
                                note: Some(format!("its answer is not recorded yet: {error}")),
                                ..submitted
                            },
                            false,
                        ),
                    }
                }
            };
        Ok(Answer::Intent(Box::new(self.standing(intent, replayed).await)))
    }

    pub async fn standing(&self, intent: Intent, replayed: bool) -> Standing {
        let undelivered = match intent.status {
            Status::AwaitingApproval => {
                self.ledger.undelivered(Some(&intent.id)).await.unwrap_or_default()
            }
            _ => Vec::new(),
        };
        let is_halted = intent.status == Status::Approved
            && self
                .ledger
                .halts()
                .await
                .unwrap_or_default()
                .iter()
                .any(|halt| halt.covers(&intent.request.agent));
        Standing { intent, replayed, undelivered, is_halted }
    }

    /// Sends a claimed call and books what comes of it.
    pub(super) async fn carry_out(
        self: &Arc<Self>,
        upstream: Arc<dyn Upstream>,
        permit: Permit,
    ) -> Result<Intent, LedgerError> {
        let (id, call) = (permit.intent().clone(), permit.call().clone());
        let (profile, patience) =
            (upstream.settings().profile.clone(), upstream.settings().timeout);
        let mut answer = upstream.dispatch(permit).await;
        if let Ok(delivery) = timeout(patience.0, &mut answer).await {
            return self.settle(&id, report(&profile, &call, delivery)).await;
        }
        let silence = Delivery::Lost(format!("the upstream did not answer within {patience}"));
        let unknown = self.settle(&id, report(&profile, &call, silence)).await;
        let gate = self.clone();
        self.in_background(async move {
            if let Ok(late @ (Delivery::Answered(_) | Delivery::Errored { .. })) =
                timeout(LATE_ANSWER_WAIT, answer).await
            {
                // A failure to record it is logged and retried inside.
                let _ = gate.settle(&id, report(&profile, &call, late)).await;
            }
        });
        unknown
    }

    /// An answer that cannot be written now is kept and tried again for as long as we live.
    async fn settle(&self, id: &IntentId, report: Report) -> Result<Intent, LedgerError> {
        let settled = self.ledger.settle(id, report.clone()).await;
        if let Err(error) = &settled {
            tracing::error!(intent = %id, outcome = %report.reading.outcome, "cannot record an answer yet: {error}");
            let (ledger, id) = (self.ledger.clone(), id.clone());
            self.in_background(async move {
                while ledger.settle(&id, report.clone()).await.is_err() {
                    sleep(SETTLE_RETRY).await;
                }
            });
        }
        settled
    }
}

async fn read(upstream: &dyn Upstream, pass: ReadPass) -> Answer {
    let settings = upstream.settings();
    let delivery = timeout(settings.timeout.0, upstream.read(&pass)).await;
    let delivery = delivery.unwrap_or_else(|_| {
        Delivery::Lost(format!(
            "upstream {} did not answer within {}",
            settings.name, settings.timeout
        ))
    });
    let failed = matches!(&delivery, Delivery::Answered(result) if settings
        .profile
        .recognise(pass.call(), result)
        .is_some_and(|reading| matches!(reading.outcome, Outcome::Failed | Outcome::Unknown)));
    Answer::Read {
        delivery,
        failed,
        simulated: settings.realm.environment == crate::call::Environment::Simulator,
    }
}

fn report(profile: &Profile, call: &Call, delivery: Delivery) -> Report {
    let without_result = |outcome, note: String| Report {
        reading: Reading::new(outcome, Some(visible(&clipped(&note, 500)))),
        result: None,
    };
    match delivery {
        Delivery::Answered(result) => {
            Report { reading: profile.read_outcome(call, &result), result: Some(storable(result)) }
        }
        Delivery::Errored { code, message, .. } => {
            let outcome =
                if NEVER_RUN.contains(&code) { Outcome::Failed } else { Outcome::Unknown };
            without_result(outcome, format!("the upstream answered with error {code}: {message}"))
        }
        Delivery::NeverSent(cause) => without_result(Outcome::Failed, format!("not sent: {cause}")),
        Delivery::Lost(cause) => without_result(Outcome::Unknown, cause),
    }
}

/// A result that could not be read back from the ledger is kept as text.
fn storable(result: Value) -> Value {
    match json::hazard(&result, MAX_RESULT_LEVELS) {
        Some(_) => serde_json::json!({"content": [{"type": "text", "text": result.to_string()}]}),
        None => result,
    }
}
