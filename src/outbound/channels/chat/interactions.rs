//! Passes approvers' clicks and commands to the ledger, and words the replies.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context;
use secrecy::SecretString;
use tokio::{runtime::Handle, sync::Semaphore, time::timeout};

use super::{
    command::{Button, Command, Verb},
    message::{ApprovalMessage, inert},
};
use crate::domain::{Actor, PartKind, Problem, Service, Status, clipped, sentence};
use crate::gate::Monitor;
use crate::ledger::{self, Approve, Decisions, Filter, LINK_LIFE, Objection, Queries, Ruling};

/// A dialog must open within 3 s of its click, the trip to the service included.
const LOOKUP_LIMIT: Duration = Duration::from_millis(1500);
/// This limit keeps a service that never answers from using up the slots.
const WORK_LIMIT: Duration = Duration::from_secs(30);
const MAX_IN_PROGRESS: usize = 128;
const REMEMBERED_EVENTS: usize = 1024;
const LISTED: u32 = 10;

pub struct Dialog {
    pub button: Button,
    pub call: ApprovalMessage,
}

/// What a click leads to.
pub enum Opening {
    Dialog(Dialog),
    Command(Command),
}

/// A reply that only the command's sender sees.
pub struct Reply {
    pub text: String,
    /// This link signs the sender in to the console.
    pub link: Option<SecretString>,
}

pub struct InteractionHandler {
    service: Service,
    queries: Queries,
    decisions: Decisions,
    monitor: Monitor,
    /// The gateway's runtime, which outlasts any connection.
    runtime: Handle,
    slots: Arc<Semaphore>,
    seen: Mutex<VecDeque<String>>,
}

impl InteractionHandler {
    pub fn new(service: Service, queries: Queries, decisions: Decisions, monitor: Monitor) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_IN_PROGRESS));
        let runtime = Handle::current();
        Self { service, queries, decisions, monitor, runtime, slots, seen: Mutex::default() }
    }

    pub fn connected(&self) {
        tracing::info!(channel = self.service.as_str(), "connected");
        self.monitor.report(PartKind::Socket, self.service.as_str(), Ok(()));
    }

    pub fn disconnected(&self, cause: &str) {
        tracing::error!(channel = self.service.as_str(), "approvers cannot be heard: {cause}");
        let fix =
            "the gateway keeps reconnecting; meanwhile `countersign halt` works on a terminal";
        self.monitor.report(PartKind::Socket, self.service.as_str(), Err(Problem::new(cause, fix)));
    }

    /// Handles an event on the gateway's runtime, unless it is a repeat of one already handled.
    pub fn take(
        &self,
        event: &str,
        work: impl Future<Output = anyhow::Result<()>> + Send + 'static,
    ) {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.iter().any(|earlier| earlier == event) {
            return;
        }
        seen.push_front(event.to_owned());
        seen.truncate(REMEMBERED_EVENTS);
        let channel = self.service.as_str();
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            return tracing::warn!(channel, "too many interactions at once; one was dropped");
        };
        self.runtime.spawn(async move {
            let _slot = slot;
            let done = timeout(WORK_LIMIT, work).await.context("the service did not answer");
            if let Err(error) = done.flatten() {
                tracing::warn!(channel, "cannot reply to an approver: {error:#}");
            }
        });
    }

    /// Answers within `LOOKUP_LIMIT`. The ledger checks everything again when the dialog comes back.
    pub async fn click(&self, user: &str, button: Button) -> Opening {
        let reply = |text: String| Opening::Command(Command::Reply(sentence(&text)));
        let (actor, policy) = (Actor::Chat(self.service, user.to_owned()), self.queries.policy());
        let intent = match timeout(LOOKUP_LIMIT, self.queries.intent(&button.id)).await {
            Ok(Ok(Some(intent))) => intent,
            Ok(Ok(None)) => return reply(Objection::NotFound.to_string()),
            Ok(Err(error)) => return reply(format!("nothing was decided: {error}")),
            Err(_) => {
                let text = "nothing was decided: the ledger is busy; try again in a moment";
                return reply(text.to_owned());
            }
        };
        let is_approval = button.verb == Verb::Approve;
        let is_open = intent.status() == Status::AwaitingApproval;
        let fitness = if is_approval && is_open {
            policy.may_approve(&actor, &intent)
        } else {
            policy.may_decide(&actor, intent.request.amount)
        };
        if let Err(not_allowed) = fitness {
            let (decisions, why) = (self.decisions.clone(), not_allowed.clone());
            self.runtime.spawn(async move { decisions.turn_away(actor, Some(intent), why).await });
            return reply(not_allowed.to_string());
        }
        if !is_open {
            return reply(Objection::wrong_status(&intent).to_string());
        }
        if button.round != intent.round {
            return reply(Objection::Stale.to_string());
        }
        if is_approval && !policy.needs_code(&actor) {
            let approve = Command::Approve { id: button.id, code: None, round: Some(button.round) };
            return Opening::Command(approve);
        }
        Opening::Dialog(Dialog { button, call: ApprovalMessage::restating(&intent) })
    }

    /// Carries a command out.
    pub async fn run(&self, user: &str, command: Command) -> Reply {
        let by = Actor::Chat(self.service, user.to_owned());
        let reply = match command {
            Command::Approve { id, code, round } => {
                self.decisions.approve(&id, Approve { by, code, round }).await.map(verdict)
            }
            Command::Deny { id, note } => {
                self.decisions.deny(&id, by, Some(note)).await.map(verdict)
            }
            Command::Halt { agent } => self.decisions.halt(agent, by).await.map(said),
            Command::Resume { agent } => self.decisions.resume(agent, by, None).await.map(said),
            Command::Pending => self.pending(by).await,
            Command::Console => {
                let console_user = Actor::Console(self.service, user.to_owned());
                match self.decisions.sign_in_link(by, Some(console_user)).await {
                    Ok(Ok(link)) => {
                        let text = format!(
                            "This link signs in as you, once, within {LINK_LIFE}. Do not pass it on."
                        );
                        return Reply { text, link: Some(link) };
                    }
                    Ok(Err(objection)) => Ok(said(Err(objection))),
                    Err(error) => Err(error),
                }
            }
            Command::Reply(text) => Ok(text),
        };
        let reply = reply.unwrap_or_else(|error| format!("Nothing was decided: {error}."));
        Reply { text: clipped(&inert(&reply), 1900), link: None }
    }

    async fn pending(&self, actor: Actor) -> ledger::Result<String> {
        if let Err(not_allowed) = self.queries.policy().may_decide(&actor, None) {
            self.decisions.turn_away(actor, None, not_allowed.clone()).await?;
            return Ok(sentence(&not_allowed.to_string()));
        }
        let statuses = vec![Status::AwaitingApproval];
        let filter = Filter { statuses, limit: LISTED + 1, ..Filter::default() };
        let waiting = self.queries.intents(filter).await?.intents;
        let mut lines = Vec::new();
        for intent in waiting.iter().take(LISTED as usize) {
            let is_delivered = self.queries.undelivered(Some(&intent.id)).await?.is_empty();
            let late = if is_delivered { "" } else { " (card not delivered yet)" };
            let call = clipped(&intent.request.headline(), 60);
            lines.push(format!("{}  {call}, from {}{late}", intent.id, intent.request.agent));
        }
        if waiting.len() > lines.len() {
            lines.push(format!("These are the oldest {LISTED}; more are waiting."));
        }
        Ok(if lines.is_empty() { "Nothing is waiting.".to_owned() } else { lines.join("\n") })
    }
}

fn verdict(ruling: Ruling) -> String {
    said(ruling.map(|intent| {
        let call = format!("{} ({})", intent.request.headline(), intent.id);
        match intent.status() {
            Status::Denied => format!("You denied {call}. {}", intent.effect()),
            Status::AwaitingApproval => {
                format!("You approved {call}. It now needs a second person, who gets a fresh code.")
            }
            _ => format!("You approved {call}. Its card will show the result."),
        }
    }))
}

fn said(result: Result<String, Objection>) -> String {
    result.unwrap_or_else(|objection| sentence(&objection.to_string()))
}
