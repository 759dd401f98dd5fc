//! Passes approvers' clicks and commands to the ledger, and words the replies.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context;
use tokio::{sync::Semaphore, time::timeout};

use super::command::{Command, Typed};
use crate::domain::{
    Actor, Approve, Assent, Deny, Intent, IntentId, Objection, PartKind, Problem, Question, Ruling,
    Service, Status, approval::set, clipped, inert, sentence,
};
use crate::gate::{Monitor, REFRESH_WAIT, Refresher, batch_report};
use crate::ledger::{self, AgentRecord, Decisions, Filter, LINK_LIFE, Queries};
use crate::outbound::chat::{ApprovalMessage, Button, Dialog, Reply, Verb};

/// A dialog must open within 3 s of its click, the trip to the service included.
const LOOKUP_LIMIT: Duration = Duration::from_millis(1500);
/// So much of that time can go to the provider.
const FACTS_LIMIT: Duration = Duration::from_millis(1000);
/// This limit keeps a service that never answers from using up the slots.
const WORK_LIMIT: Duration = Duration::from_secs(30);
const MAX_IN_PROGRESS: usize = 128;
const REMEMBERED_EVENTS: usize = 1024;
const LISTED: u32 = 10;

/// What a click leads to.
pub enum Opening {
    Dialog(Box<Dialog>),
    Command(Command),
}

pub struct InteractionHandler {
    service: Service,
    queries: Queries,
    decisions: Decisions,
    refresher: Refresher,
    monitor: Monitor,
    slots: Arc<Semaphore>,
    seen: Mutex<VecDeque<String>>,
}

impl InteractionHandler {
    pub fn new(
        service: Service,
        queries: Queries,
        decisions: Decisions,
        refresher: Refresher,
        monitor: Monitor,
    ) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_IN_PROGRESS));
        Self { service, queries, decisions, refresher, monitor, slots, seen: Mutex::default() }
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

    /// Handles an event in a task that outlasts the connection, unless it was already handled.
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
        tokio::spawn(async move {
            let _slot = slot;
            let done = timeout(WORK_LIMIT, work).await.context("the service did not answer");
            if let Err(error) = done.flatten() {
                tracing::warn!(channel, "cannot reply to an approver: {error:#}");
            }
        });
    }

    /// Answers within `LOOKUP_LIMIT`. The ledger checks everything again when the dialog comes back.
    pub async fn click(&self, user: &str, button: Button) -> Opening {
        let (actor, policy) = (Actor::Chat(self.service, user.to_owned()), self.queries.policy());
        let takes_text = button.verb.is_denial() || policy.needs_code(&actor);
        if matches!(button.verb, Verb::Review | Verb::AskAgain) {
            return Opening::Command(Command::submitted(button, Typed::default()));
        }
        let why = match timeout(LOOKUP_LIMIT, self.restate(actor, &button)).await {
            Ok(Ok(Ok(call))) if takes_text || button.verb == Verb::Lower => {
                let call = call.localized(&policy.time_zone);
                return Opening::Dialog(Box::new(Dialog { button, call, takes_text }));
            }
            Ok(Ok(Ok(_))) => return Opening::Command(Command::submitted(button, Typed::default())),
            Ok(Ok(Err(objection))) => objection.to_string(),
            Ok(Err(error)) => format!("nothing was decided: {error}"),
            Err(_) => "nothing was decided: the ledger is busy; try again in a moment".to_owned(),
        };
        Opening::Command(Command::Reply(sentence(&why)))
    }

    /// What a dialog says of the call or the set, if this person can still decide on it.
    async fn restate(
        &self,
        actor: Actor,
        button: &Button,
    ) -> ledger::Result<Ruling<ApprovalMessage>> {
        let (policy, verb) = (self.queries.policy(), button.verb);
        let turn_away = |about: Option<Intent>, why: crate::domain::NotAllowed| {
            let (decisions, actor, logged) = (self.decisions.clone(), actor.clone(), why.clone());
            tokio::spawn(async move { decisions.turn_away(actor, about, logged).await });
            Ok(Err(why.into()))
        };
        let shown = self.queries.shown_on(&button.question(), &button.card).await?;
        let Ok(id) = button.subject.parse::<IntentId>() else {
            if let Err(why) = policy.may_decide(&actor, None) {
                return turn_away(None, why);
            }
            let Some(shown) = shown else { return Ok(Err(Objection::NoSuchSet)) };
            let ids = Vec::from_iter(shown.into_iter().map(|member| member.intent));
            return Ok(Ok(ApprovalMessage::restating_set(&self.queries.these(&ids).await?)));
        };
        let is_approving = matches!(verb, Verb::Approve | Verb::Lower);
        if is_approving && policy.may_decide(&actor, None).is_ok() {
            self.refresher.refresh(std::slice::from_ref(&id), FACTS_LIMIT).await;
        }
        let Some(intent) = self.queries.intent(&id).await? else {
            return Ok(Err(Objection::NotFound));
        };
        let is_stale = shown.is_some_and(|shown| !shown.iter().any(|it| it.is_current(&intent)));
        let is_resolving = matches!(verb, Verb::Paid | Verb::Unpaid);
        let is_open = intent.status()
            == if is_resolving { Status::Unknown } else { Status::AwaitingApproval };
        let fitness = match verb {
            Verb::Approve if is_open => policy.may_approve(&actor, &intent),
            // It is the lowered amount that must be within their limit, and a denial pays nothing.
            Verb::Lower | Verb::Deny | Verb::Suspect => policy.may_decide(&actor, None),
            _ => policy.may_decide(&actor, intent.request.amount),
        };
        match fitness {
            Err(why) => turn_away(Some(intent), why),
            Ok(()) if !is_open => Ok(Err(Objection::wrong_status(&intent))),
            Ok(()) if is_approving && is_stale => Ok(Err(Objection::stale(&intent))),
            Ok(()) => Ok(Ok(ApprovalMessage::restating(&intent))),
        }
    }

    /// Carries a command out.
    pub async fn run(&self, user: &str, command: Command) -> Reply {
        let by = Actor::Chat(self.service, user.to_owned());
        let reply = match command {
            Command::Approve { id, assent, amount } => {
                self.approve(&id, Approve { by, assent, amount }).await
            }
            Command::Deny { ids, note, is_suspicious } => {
                self.deny(&ids, Deny { by, note: Some(note), is_suspicious }).await
            }
            Command::Resolve { id, outcome, code } => {
                self.decisions.resolve(&id, outcome, by, code, None).await.map(verdict)
            }
            Command::RequestSet(ids) => self.request_set(ids, by).await,
            Command::Review { key } => self.review(&key, by).await,
            Command::ApproveSet { key, assent } => {
                self.approve_set(key, Approve { by, assent, amount: None }).await
            }
            Command::DenySet { key, card, note } => {
                self.deny_set(key, &card, Deny { by, note: Some(note), is_suspicious: false }).await
            }
            Command::Halt { agent } => self.decisions.halt(agent, by).await.map(said),
            Command::Resume { agent } => {
                self.decisions.resume(agent, None, by, None).await.map(said)
            }
            Command::ClearBreaker { agent } => {
                self.decisions.clear_breaker(agent, by, None).await.map(said)
            }
            Command::AskAgain(id) => self
                .refresher
                .ask_again(id, by)
                .await
                .map(|ruling| said(ruling.map(|it| it.as_asked_again()))),
            Command::Away { until } => self.decisions.go_away(by, until).await.map(said),
            Command::Back => self.decisions.come_back(by).await.map(said),
            Command::Revoke { agent } => self.decisions.revoke_agent(agent, by).await.map(said),
            Command::Pending | Command::Find(_) | Command::Agents
                if let Err(why) = self.queries.policy().may_decide(&by, None) =>
            {
                self.decisions
                    .turn_away(by, None, why.clone())
                    .await
                    .map(|()| sentence(&why.to_string()))
            }
            Command::Pending => self.pending().await,
            Command::Agents => self.agents().await,
            Command::Find(text) => self.find(text).await,
            Command::Console => match self.console_link(user).await {
                Ok(Ok(reply)) => return reply,
                Ok(Err(objection)) => Ok(said(Err(objection))),
                Err(error) => Err(error),
            },
            Command::Reply(text) => Ok(text),
        };
        let reply = reply.unwrap_or_else(|error| format!("Nothing was decided: {error}."));
        let reply = self.queries.policy().time_zone.localize(&reply).replace('`', "\"");
        Reply { text: clipped(&inert(&reply), 1900), link: None }
    }

    async fn console_link(&self, user: &str) -> ledger::Result<Ruling<Reply>> {
        let by = Actor::Chat(self.service, user.to_owned());
        let in_console = Actor::Console(self.service, user.to_owned());
        let text =
            format!("This link signs in as you, once, within {LINK_LIFE}. Do not pass it on.");
        let link = self.decisions.sign_in_link(by, Some(in_console)).await?;
        Ok(link.map(|link| Reply { text, link: Some(link) }))
    }

    async fn approve(&self, id: &IntentId, approve: Approve) -> ledger::Result<String> {
        if matches!(approve.assent, Assent::None) {
            self.refresh_for(&approve.by, std::slice::from_ref(id)).await;
        }
        self.decisions.approve_one(id, approve).await.map(verdict)
    }

    async fn approve_set(&self, key: String, approve: Approve) -> ledger::Result<String> {
        Ok(match self.decisions.approve(Question::ApproveSet(key), approve).await? {
            Ok(approved) => batch_report(&self.queries, &approved).await?.0.join("\n"),
            Err(objection) => said(Err(objection)),
        })
    }

    async fn review(&self, burst: &str, by: Actor) -> ledger::Result<String> {
        let members = self.queries.burst(burst).await?;
        self.request_set(members.into_iter().map(|intent| intent.id).collect(), by).await
    }

    async fn request_set(&self, ids: Vec<IntentId>, by: Actor) -> ledger::Result<String> {
        self.refresh_for(&by, &ids).await;
        let asked = self.decisions.request_set(ids, by).await?;
        Ok(said(asked.map(|card| {
            let outline = set::outline(&card.members);
            let left_out = card.left_out_line().unwrap_or_default();
            format!("A card with one code is on its way, for {outline}. {left_out}")
        })))
    }

    /// A stranger must not be able to make the gateway call the provider.
    async fn refresh_for(&self, by: &Actor, ids: &[IntentId]) {
        if self.queries.policy().may_decide(by, None).is_ok() {
            self.refresher.refresh(ids, REFRESH_WAIT).await;
        }
    }

    /// Denies the calls that were on the card, and none that it had left out.
    async fn deny_set(&self, key: String, card: &str, deny: Deny) -> ledger::Result<String> {
        let Some(shown) = self.queries.shown_on(&Question::ApproveSet(key), card).await? else {
            return Ok(said(Err(Objection::NoSuchSet)));
        };
        self.deny(&Vec::from_iter(shown.into_iter().map(|member| member.intent)), deny).await
    }

    async fn deny(&self, ids: &[IntentId], deny: Deny) -> ledger::Result<String> {
        match ids {
            [id] => self.decisions.deny(id, deny).await.map(verdict),
            _ => Ok(self.decisions.deny_all(ids, deny).await?.0.join("\n")),
        }
    }

    async fn find(&self, text: String) -> ledger::Result<String> {
        let page = self
            .queries
            .intents(Filter {
                text: Some(text),
                newest_first: true,
                limit: LISTED,
                ..Filter::default()
            })
            .await?;
        let mut lines = Vec::from_iter(
            page.intents
                .iter()
                .map(|it| clipped(&it.listing(&self.queries.policy().time_zone), 180)),
        );
        lines.extend(
            page.next.map(|_| format!("These are the latest {LISTED}. The console has the rest.")),
        );
        Ok(if lines.is_empty() { "Nothing matches.".to_owned() } else { lines.join("\n") })
    }

    /// Each agent gets a line, about its latest key or sign-in.
    async fn agents(&self) -> ledger::Result<String> {
        let (keys, zone) = (self.queries.agents().await?, self.queries.policy().time_zone.clone());
        let line = |keys: &[AgentRecord]| {
            let (latest, older) = keys.split_last()?;
            let more = if older.is_empty() {
                String::new()
            } else {
                format!(" (and {} more)", older.len())
            };
            Some(format!("{}: {}{more}", latest.name, latest.describe(&zone)))
        };
        let lines =
            Vec::from_iter(keys.chunk_by(|one, other| one.name == other.name).filter_map(line));
        Ok(if lines.is_empty() {
            "No agent has a key or a sign-in.".to_owned()
        } else {
            lines.join("\n")
        })
    }

    async fn pending(&self) -> ledger::Result<String> {
        let (mut waiting, mut lines) = (Vec::new(), Vec::new());
        for status in [Status::Unknown, Status::AwaitingApproval] {
            let filter = Filter { statuses: vec![status], limit: LISTED + 1, ..Filter::default() };
            waiting.extend(self.queries.intents(filter).await?.intents);
        }
        for intent in waiting.iter().take(LISTED as usize) {
            let is_delivered = self.queries.undelivered(Some(&intent.id)).await?.is_empty();
            let late = match intent.status() {
                Status::Unknown => " (OUTCOME UNKNOWN)",
                _ if is_delivered => "",
                _ => " (card not delivered yet)",
            };
            let call = clipped(&intent.title(), 80);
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
            Status::Confirmed | Status::Failed => {
                format!("You settled {call} as {}. {}", intent.status(), intent.effect())
            }
            Status::AwaitingApproval => {
                format!("You approved {call}. It now needs a second person, who gets a fresh code.")
            }
            _ => format!("You approved {call}. Its card will show the result."),
        }
    }))
}

fn said(result: Result<String, Objection>) -> String {
    result.unwrap_or_else(|objection| match objection {
        Objection::CodeSent => "A card with a fresh code is on its way.".to_owned(),
        objection => sentence(&objection.to_string()),
    })
}
