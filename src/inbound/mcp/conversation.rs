//! Runs one request to its end, passing any requests for input between upstream and agent.
//!
//! In older MCP revisions the server asks with a request of its own. From 2026-07-28 it answers
//! `input_required`, and the client calls again. The agent and the upstream may each use either.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::BoxFuture;
use rmcp::{
    Peer, RoleServer,
    model::{ClientCapabilities, ErrorData},
};
use serde_json::{Value, json};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tokio_util::sync::DropGuard;

use super::{Result, Server, client::Client, internal_error};
use crate::domain::{Object, values::json::typed};
use crate::gate::{Exchange, LogLevel, Message, PROTOCOL_META, Slot, Slots, UpstreamEvent};
use crate::inbound::lock;
use crate::ledger::KeyHolder;
use crate::system::random;

const MAX_ROUNDS: usize = 10;
const PARKING_SLOTS: usize = 2048;
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const STATE_PREFIX: &str = "countersign:";
const CAPABILITIES_META: &str = "io.modelcontextprotocol/clientCapabilities";
const LOG_LEVEL_META: &str = "io.modelcontextprotocol/logLevel";

pub type Work = BoxFuture<'static, Result<Value>>;
type Reply = oneshot::Sender<Result<Value, String>>;

/// Keeps the requests that wait for a stateless agent to call again with its answer.
pub struct Parking(Mutex<HashMap<String, Parked>>, Slots);

impl Default for Parking {
    fn default() -> Self {
        Self(Mutex::default(), Slots::new(PARKING_SLOTS))
    }
}

struct Parked {
    owner: String,
    since: Instant,
    running: Running,
    reply: Reply,
    _slot: Slot,
}

struct Running {
    work: Work,
    events: mpsc::Receiver<UpstreamEvent>,
    _cancel: DropGuard,
}

/// One request of an agent's. Dropping its future cancels it.
pub struct Conversation {
    pub server: Arc<Server>,
    pub holder: KeyHolder,
    /// The method, and the name or URI that it is for.
    pub subject: String,
    pub caller: String,
    pub meta: Object,
    /// What [`relayable`] makes of the agent's capabilities.
    pub capabilities: Value,
    pub client: Client,
    pub is_stateless: bool,
    pub log_level: LogLevel,
    pub peer: Peer<RoleServer>,
}

impl Conversation {
    /// `start` begins one round, given the agent's `inputResponses` and `requestState`.
    pub async fn run(
        &self,
        mut input: Object,
        start: impl Fn(Object, Exchange) -> Work,
    ) -> Result<Value> {
        let state = input.get("requestState").and_then(Value::as_str);
        if let Some(state) = state.filter(|state| state.starts_with(STATE_PREFIX)) {
            return self.drive(self.resume(state, &input)?).await;
        }
        for _ in 0..MAX_ROUNDS {
            let (exchange, events) =
                Exchange::new(self.caller.clone(), self.upstream_meta(), self.log_level.clone());
            let cancel = exchange.cancelled.clone().drop_guard();
            let running = Running { work: start(input, exchange), events, _cancel: cancel };
            let result = self.drive(running).await?;
            if result["resultType"] != "input_required" || self.is_stateless {
                return Ok(result);
            }
            input = Box::pin(self.gather(&result)).await?;
        }
        Err(internal_error(format!("the upstream still wanted input after {MAX_ROUNDS} rounds")))
    }

    /// Returns the agent's `_meta` for the upstream, without the gateway's and the session's keys.
    fn upstream_meta(&self) -> Object {
        let mut meta = self.meta.clone();
        meta.retain(|key, _| !key.starts_with("countersign/") && !key.starts_with(PROTOCOL_META));
        meta.insert(CAPABILITIES_META.to_owned(), self.capabilities.clone());
        meta.extend(self.log_level.name().map(|level| (LOG_LEVEL_META.to_owned(), level.into())));
        meta
    }

    /// Only the same request, for the same agent and customer, can resume a parked one.
    fn owner(&self) -> String {
        format!("{:?} {}", self.holder, self.subject)
    }

    async fn drive(&self, mut running: Running) -> Result<Value> {
        loop {
            let event = tokio::select! {
                biased;
                Some(event) = running.events.recv() => event,
                result = &mut running.work => {
                    while let Ok(UpstreamEvent::Notify(message)) = running.events.try_recv() {
                        self.notify(&message).await;
                    }
                    return result;
                }
            };
            match event {
                UpstreamEvent::Notify(message) => self.notify(&message).await,
                UpstreamEvent::Ask(question, reply) => match self.check_capability(&question) {
                    Ok(()) if self.is_stateless => {
                        return self.park(running, &question, reply);
                    }
                    // A question that the agent leaves open must not hold back an answer that has come.
                    Ok(()) => tokio::select! {
                        answer = self.ask(&question) => drop(reply.send(answer)),
                        result = &mut running.work => return result,
                    },
                    Err(why) => drop(reply.send(Err(why))),
                },
            }
        }
    }

    async fn notify(&self, message: &Message) {
        // A request that resumes a parked one has a level of its own, which the router does not know.
        if self.log_level.accepts(message)
            && let Ok(notification) = typed(&message.to_json())
        {
            // This fails only if the agent has gone. It is boxed to keep every call's task small.
            let _ = Box::pin(self.peer.send_notification(notification)).await;
        }
    }

    fn check_capability(&self, question: &Message) -> Result<(), String> {
        let needed = question.method.split('/').next().unwrap_or_default();
        let is_supported = self.capabilities.get(needed).is_some();
        if is_supported { Ok(()) } else { Err(format!("the agent does not support {needed}")) }
    }

    async fn ask(&self, question: &Message) -> Result<Value, String> {
        let request = typed(&question.to_json()).map_err(|error| error.to_string())?;
        let answer = tokio::time::timeout(LONGEST_PAUSE, Box::pin(self.peer.send_request(request)));
        let answer = answer.await.map_err(|_| "the agent did not answer")?;
        answer.map(|result| json!(result)).map_err(|error| error.to_string())
    }

    /// Puts a stateless upstream's questions to an older agent.
    async fn gather(&self, result: &Value) -> Result<Object> {
        let invalid = |why: String| ErrorData::invalid_request(why, None);
        let mut responses = Object::new();
        for (key, request) in result["inputRequests"].as_object().into_iter().flatten() {
            let question = Message::from_json(request.clone());
            self.check_capability(&question).map_err(invalid)?;
            responses.insert(key.clone(), self.ask(&question).await.map_err(invalid)?);
        }
        let state =
            result.get("requestState").map(|state| ("requestState".to_owned(), state.clone()));
        Ok(state.into_iter().chain([("inputResponses".to_owned(), responses.into())]).collect())
    }

    /// Puts an older upstream's question to a stateless agent, under a random, single-use state.
    fn park(&self, running: Running, question: &Message, reply: Reply) -> Result<Value> {
        let mut parked = lock(&self.server.parking.0);
        parked.retain(|_, it| it.since.elapsed() < LONGEST_PAUSE);
        let why = "this agent has its share of requests that wait for its input";
        let _slot =
            self.server.parking.1.take(&self.holder.agent).ok_or_else(|| internal_error(why))?;
        let state = format!("{STATE_PREFIX}{}", random::token());
        let request = Parked { owner: self.owner(), since: Instant::now(), running, reply, _slot };
        parked.insert(state.clone(), request);
        Ok(json!({
            "resultType": "input_required", "inputRequests": {"input": question.to_json()},
            "requestState": state,
        }))
    }

    fn resume(&self, state: &str, input: &Object) -> Result<Running> {
        let mut parked = lock(&self.server.parking.0);
        let is_ours = parked.get(state).is_some_and(|it| it.owner == self.owner());
        let Some(Parked { running, reply, .. }) = is_ours.then(|| parked.remove(state)).flatten()
        else {
            let why = "this requestState is not known, or has been used; start again";
            return Err(ErrorData::invalid_params(why, None));
        };
        let response =
            input.get("inputResponses").and_then(|responses| responses.get("input")).cloned();
        let _ = reply.send(response.ok_or_else(|| "the agent gave no answer".to_owned()));
        Ok(running)
    }
}

/// Returns the agent's capabilities that the gateway can relay. Tasks are not among them.
pub fn relayable(declared: Option<&ClientCapabilities>) -> Value {
    let declared = json!(declared);
    let kept = |name| Some((name, declared.get(name)?.clone()));
    ["sampling", "elicitation", "roots"].into_iter().filter_map(kept).collect()
}

#[expect(deprecated, reason = "clients still ask for log lines")]
pub fn level_name(level: Option<rmcp::model::LoggingLevel>) -> Option<String> {
    json!(level).as_str().map(str::to_owned)
}
