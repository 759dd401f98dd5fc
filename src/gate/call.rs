//! The one path of a call: inspect, admit, forward, settle.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{
    Exchange, Gate, Relayed, Route, Slot, Upstream, UpstreamSettings, inspect, look_ups::Turn,
};
use crate::domain::{
    Access, Decision, Delivery, Draft, Halt, Inspection, Intent, Money, Object, Outcome, Preview,
    Reading, Request, Status, clipped, index::FIND_TOOL, payment::admit::Outlook, visible,
};
use crate::ledger::{Admission, KeyHolder, LedgerError, Permit, ReadPass, Spent, Undelivered};

/// How long an answer is still listened for after its call has been given up as `unknown`.
const LATE_ANSWER_WAIT: Duration = Duration::from_secs(3600);
const RECORD_WAIT: Duration = Duration::from_secs(3);
const MAX_LOGGED_CHARS: usize = 4096;

/// A tool call as an agent sent it.
pub struct ToolRequest {
    pub caller: KeyHolder,
    pub tool: String,
    pub arguments: Object,
    pub input: Object,
}

pub enum Answer {
    Read {
        delivery: Delivery,
        failed: bool,
        simulated: bool,
    },
    /// It was refused, and has no intent.
    Refused(Access, Decision),
    Intent(Box<IntentView>),
}

/// An intent as its agent is told of it.
pub struct IntentView {
    pub intent: Intent,
    pub replayed: bool,
    pub undelivered: Vec<Undelivered>,
    pub is_halted: bool,
    /// What the profile makes of the upstream's result, while that still stands.
    pub reading: Option<Reading>,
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
        let (inspection, route) = self.examine(request).await?;
        let slot = self.take_slot(&inspection.request.agent, inspection.request.access)?;
        // Starting and ending a task copies its future several times, and this one is large.
        let passing = Box::pin(self.clone().pass_through(inspection, route.upstream, exchange));
        let task = self.calls.spawn(async move {
            let _slot = slot;
            passing.await
        });
        task.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))
    }

    pub async fn dry_run(&self, request: ToolRequest) -> Result<Preview, GateError> {
        let (mut inspection, route) = self.examine(request).await?;
        let _turn = self.add_facts(&mut inspection, route.upstream.as_ref()).await?;
        Ok(self.ledger.dry_run(inspection).await?)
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
        let (_slot, settings) = (self.take_slot(agent, Access::Read)?, upstream.settings());
        if matches!(method, Relayed::ReadResource | Relayed::GetPrompt) {
            let draft = Draft::of("upstream", &settings.name).with("method", method);
            let params = clipped(&params.to_string(), MAX_LOGGED_CHARS);
            if let Some(refusal) = self.ledger.admit_relayed(agent, draft, params).await? {
                return Err(GateError::Unavailable(refusal.message));
            }
        }
        Ok(in_time(upstream, &exchange.cancelled.clone(), upstream.relay(method, params, exchange))
            .await)
    }

    /// Writes have slots of their own, so that slow reads cannot crowd out payments.
    fn take_slot(&self, agent: &str, access: Access) -> Result<Slot, GateError> {
        if self.is_stopping() {
            return Err(GateError::Unavailable("the gateway is stopping".to_owned()));
        }
        let slots = if access == Access::Read { &self.reads } else { &self.writes };
        slots.take(agent).ok_or_else(|| share_taken(access.as_str()))
    }

    pub fn take_own_tool_slot(&self, agent: &str) -> Result<Slot, GateError> {
        self.own_tools.take(agent).ok_or_else(|| share_taken("countersign_ call"))
    }

    pub fn take_waiting_slot(&self, agent: &str) -> Option<Slot> {
        self.waits.take(agent)
    }

    async fn examine(&self, request: ToolRequest) -> Result<(Inspection, Route), GateError> {
        let ToolRequest { caller, tool, arguments, input } = request;
        let KeyHolder { agent, customer, orders, consent_by, .. } = caller;
        let offered = |route: Route| match customer.is_none() || route.can_be_scoped() {
            true => Ok(route),
            false => Err(GateError::NoSuchTool(format!(
                "{} is not offered to an agent for one customer",
                route.name
            ))),
        };
        match self.route(&tool).await.and_then(offered) {
            Ok(route) => {
                let mut inspection = inspect::arriving(&agent, &route, arguments, input);
                inspection.request.bound_to = customer;
                inspection.request.given_orders = orders;
                inspection.request.consent_by = consent_by;
                Ok((inspection, route))
            }
            Err(error) => {
                let tool = visible(&clipped(&tool, 128));
                self.ledger.log_unrouted(agent, tool, error.to_string()).await?;
                Err(error)
            }
        }
    }

    /// Has the tool's pin noted, and asks the provider about the call if its agent is within its
    /// rate. The turn must be kept until the ledger has counted the call.
    async fn add_facts(
        &self,
        inspection: &mut Inspection,
        upstream: &dyn Upstream,
    ) -> Result<Option<Turn<'_>>, LedgerError> {
        self.observe_tools(upstream).await?;
        let request = &inspection.request;
        if request.facts.is_none() && request.bound_to.is_none() {
            return Ok(None);
        }
        let (turn, is_replay) = loop {
            let Outlook { is_replay, room } = self.ledger.outlook(request).await?;
            match room.map(|room| self.look_ups.take(&request.agent, room)) {
                Ok(Some(turn)) => break (turn, is_replay),
                Ok(None) => self.look_ups.until_counted(&request.agent).await,
                Err(refusal) => {
                    inspection.findings = vec![refusal];
                    inspection.request.facts = None;
                    return Ok(None);
                }
            }
        };
        inspect::check_owner(inspection, upstream).await;
        if inspection.request.facts.is_some() && !is_replay {
            inspect::look_up(inspection, upstream).await;
        }
        Ok(Some(turn))
    }

    async fn pass_through(
        self: Arc<Self>,
        inspection: Inspection,
        upstream: Arc<dyn Upstream>,
        exchange: Exchange,
    ) -> Result<Answer, GateError> {
        let answer = self.admit_and_send(inspection, upstream.clone(), exchange.clone()).await?;
        match &answer {
            // The provider has only replayed an old rejection, so the call itself is yet to be tried.
            Answer::Intent(view) if view.intent.was_rejected_again() => {
                let again = inspect::stored(&view.intent, upstream.as_ref());
                Box::pin(self.admit_and_send(again, upstream, exchange)).await
            }
            _ => Ok(answer),
        }
    }

    async fn admit_and_send(
        self: &Arc<Self>,
        mut inspection: Inspection,
        upstream: Arc<dyn Upstream>,
        exchange: Exchange,
    ) -> Result<Answer, GateError> {
        let turn = self.add_facts(&mut inspection, upstream.as_ref()).await?;
        let access = inspection.request.access;
        let admission = self.ledger.admit(inspection, self.claimant(upstream.as_ref())).await?;
        drop(turn);
        self.metrics.admitted(access, &admission);
        let (intent, replayed) = match admission {
            Admission::Read(pass) if pass.request().call.tool == FIND_TOOL => {
                let delivery = Box::pin(self.find_payments(pass.request())).await;
                let simulated = pass.request().is_simulated();
                return Ok(Answer::Read { delivery, failed: false, simulated });
            }
            Admission::Read(pass) => {
                let answer = read(upstream.as_ref(), pass, exchange);
                return Ok(self.metrics.timed(&upstream.settings().name, answer).await);
            }
            Admission::Refused(decision) => return Ok(Answer::Refused(access, decision)),
            Admission::Stopped(intent) => (intent, false),
            Admission::Replay(intent) => (intent, true),
            Admission::Claimed(mut submitted, permit) => {
                // The future is boxed, so that a read's task does not have to be as large.
                match Box::pin(self.send_and_settle(upstream, permit, exchange)).await {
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
        let call = &intent.request.call;
        let result = intent
            .result
            .as_ref()
            .filter(|_| intent.ended_by.is_none() && intent.status() != Status::Confirmed);
        let reading = result
            .zip(self.upstream(&call.upstream))
            .and_then(|(result, it)| it.settings().profile.recognise(call, result));
        IntentView { intent, replayed, undelivered, is_halted, reading }
    }

    /// Sends a claimed call and books what comes of it.
    pub(super) async fn send_and_settle(
        self: &Arc<Self>,
        upstream: Arc<dyn Upstream>,
        permit: Permit,
        exchange: Exchange,
    ) -> Result<Intent, LedgerError> {
        let ticket = permit.ticket().clone();
        let request = ticket.request();
        let UpstreamSettings { name, profile, timeout: patience, .. } = upstream.settings();
        if request.call.tool == FIND_TOOL {
            let found = self.find_payments(request).await;
            return self.settle(permit.spend(found), request, profile).await;
        }
        let mut answer = upstream.dispatch(permit, exchange).await;
        if let Ok(mut spent) = self.metrics.timed(name, timeout(patience.0, &mut answer)).await {
            // Only a person's yes can give one key two amounts: by lowering, or by pricing the call.
            if ticket.is_approved() && ticket.provider_key().is_some() && request.is_refund() {
                spent.recorded_amount = recorded_amount(upstream.as_ref(), request, &spent).await;
            }
            return self.settle(spent, request, profile).await;
        }
        // An `unknown` can be declared failed, so no hung child may be left to wake up and pay it.
        upstream.kill_if_hung().await;
        let silence = ticket.lost(format!("the upstream did not answer within {patience}"));
        let unknown = self.settle(silence, request, profile).await;
        let (gate, profile) = (self.clone(), profile.clone());
        self.in_background(async move {
            if let Ok(late) = timeout(LATE_ANSWER_WAIT, answer).await
                && late.is_answered()
            {
                // A failure to record it is logged and retried inside.
                let _ = gate.settle(late, ticket.request(), &profile).await;
            }
        });
        unknown
    }
}

/// A refund's answer need not say its amount, and one that the provider has replayed can have
/// another than was just sent.
async fn recorded_amount(
    upstream: &dyn Upstream,
    request: &Request,
    spent: &Spent,
) -> Option<Money> {
    let profile = &upstream.settings().profile;
    let report = spent.report(request, profile);
    let id = report.provider_id.filter(|_| report.amount.is_none())?;
    let record = upstream.provider()?.follow(profile.lookup(&request.call), &id);
    timeout(RECORD_WAIT, record).await.ok()?.ok()?.amount
}

fn share_taken(kind: &str) -> GateError {
    GateError::Unavailable(format!(
        "this agent has its share of {kind}s in flight; wait for some to end"
    ))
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

pub(super) async fn read(upstream: &dyn Upstream, pass: ReadPass, exchange: Exchange) -> Answer {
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
        simulated: settings.account.environment
            == crate::domain::call::account::Environment::Simulator,
    }
}
