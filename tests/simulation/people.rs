//! Agents that retry whatever they were told, and people who are sometimes wrong.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    judge::{Declaration, Yes},
    provider::{Rail, Stage},
    world::World,
};
use crate::domain::{
    Actor, Approve, Assent, Code, Deny, Intent, IntentId, Notice, Object, Outcome, OutgoingNotice,
    Question, Receipt, Service, Status, call::finding::Kind, sentence,
};
use crate::gate::{Answer, Exchange, ToolRequest};
use crate::ledger::{Ledger, Result};

const MAX_TICKETS: usize = 7;

/// One payment that is wanted once. Several can have one target and one amount.
pub struct Ticket {
    pub rail: Rail,
    pub arguments: Value,
    key: Option<String>,
    agent: &'static str,
}

fn operator() -> Actor {
    Actor::Terminal("operator".to_owned())
}

impl World<'_> {
    fn write_a_ticket(&mut self) {
        let (note, random) = (format!("ticket {}", self.tickets.len()), &mut self.random);
        let rail = *random.choice(self.rails).unwrap();
        let target = format!("c{}", random.usize(0..4));
        self.tickets.push(Ticket {
            rail,
            arguments: rail.arguments(&target, random.choice(self.amounts).unwrap(), &note),
            key: (random.u8(0..3) > 0 || rail != Rail::Refunds).then_some(note),
            agent: ["support", "sales"][random.usize(0..2)],
        });
    }

    /// An agent makes a new call, or an old one again: as it was, under another key or none, or
    /// with input.
    pub fn call(&mut self) {
        if self.tickets.is_empty()
            || (self.tickets.len() < MAX_TICKETS && self.random.u8(0..3) == 0)
        {
            self.write_a_ticket();
        }
        let latest = self.tickets.len() - 1;
        let ticket =
            &self.tickets[if self.random.bool() { latest } else { self.random.usize(0..=latest) }];
        let (mut key, mut input) = (ticket.key.clone(), Object::new());
        match self.random.u8(0..14) {
            0 => key = Some(format!("fresh {}", self.random.u32(..))),
            1 => key = None,
            2 => drop(input.insert("requestState".to_owned(), "answered".into())),
            _ => {}
        }
        let mut arguments = ticket.arguments.as_object().unwrap().clone();
        arguments.insert("idempotency_key".to_owned(), json!(key));
        arguments.insert("reason".to_owned(), "it is owed".into());
        let what = format!("{} with {} input", json!(arguments), input.len());
        let request = ToolRequest {
            caller: crate::ledger::KeyHolder::new(ticket.agent.into(), None),
            tool: ticket.rail.tool().into(),
            arguments,
            input,
        };
        let (index, books, faults) =
            (self.any_gateway(), self.books.clone(), self.memory.faults.clone());
        let gateway = &mut self.gateways[index];
        let gate = gateway.gate.clone();
        books
            .lock()
            .unwrap()
            .tell(format!("gateway {} is asked for {what}", gateway.machine.number));
        gateway.runtime.spawn(async move {
            let Ok(Answer::Intent(view)) = gate.call(request, Exchange::unattended()).await else {
                return;
            };
            let (mut books, id, status) =
                (books.lock().unwrap(), &view.intent.id, view.intent.status());
            books.tell(format!(
                "{what} is answered with {id}, {status}, replayed: {}",
                view.replayed
            ));
            let first =
                books.attempts.iter().find(|it| it.intent == *id).filter(|_| !view.replayed);
            if status == Status::Unknown
                && first.is_some_and(|it| matches!(it.stage, Stage::InChild(_)))
            {
                faults
                    .lock()
                    .unwrap()
                    .push(format!("{id} was given up while a child could still send it"));
            }
        });
        gateway.pass(SignedDuration::ZERO);
    }

    pub fn cancel(&mut self) {
        let Some(id) = self.any_intent(Status::is_waiting) else { return };
        if self.operate(async |ledger| ledger.cancel(&id).await).is_ok() {
            self.tell(format!("{id} is cancelled"));
            self.memory.stopped.push(id);
        }
    }

    /// Someone answers a recent request for approval, which may be out of date.
    pub fn answer_a_request(&mut self) {
        self.read_the_channels();
        let requests =
            (0..self.inbox.len()).rev().filter(|it| self.inbox[*it].notice == Notice::Approval);
        let Some(index) = self.random.choice(Vec::from_iter(requests.take(3))) else { return };
        let shown = self.inbox[index].intent.clone().unwrap();
        let (id, choice) = (shown.id.clone(), self.random.u8(0..12));
        let (by, mut assent) = self.someone_answering(index);
        let deny = Deny { by: by.clone(), note: None, is_suspicious: false };
        if choice == 0 && self.operate(async |it| it.decisions.deny(&id, deny).await).is_ok() {
            self.tell(format!("{id} is denied"));
            self.memory.words.push((id.clone(), shown.request.call.arguments));
            return self.memory.stopped.push(id);
        }
        if choice == 1 {
            assent = Assent::Code(Code::from_typed("0000-0000-0000"));
        }
        let lowered = (choice >= 10).then(|| ["10", "20"][self.random.usize(0..2)]);
        let approve = Approve { by: by.clone(), assent, amount: lowered.map(str::to_owned) };
        if self.operate(async |it| it.decisions.approve_one(&id, approve).await).is_ok()
            && choice != 1
        {
            let facts = shown.request.facts.iter().flat_map(|facts| facts.lines(shown.changed_at));
            let reasons = shown.reasons().into_iter().map(|finding| sentence(&finding.message));
            let displayed = Vec::from_iter(facts.chain(reasons)).join("\n");
            self.remember_yes(&by, &shown, &displayed, lowered, &[]);
        }
    }

    /// Someone asks for a code for some of what waits, or uses one that may be out of date.
    pub fn answer_a_set(&mut self) {
        if self.random.bool() {
            let waiting =
                (0..3).filter_map(|_| self.any_intent(|it| it == Status::AwaitingApproval));
            let ids = Vec::from_iter(waiting);
            drop(self.operate(async |it| it.decisions.request_set(ids, operator()).await));
        }
        self.read_the_channels();
        let sets = (0..self.inbox.len()).rev().filter(|it| self.inbox[*it].set.is_some());
        let Some(index) = self.random.choice(Vec::from_iter(sets.take(3))) else { return };
        let Notice::Batch { key } = self.inbox[index].notice.clone() else { return };
        let set = self.inbox[index].set.clone().unwrap();
        let (by, assent) = self.someone_answering(index);
        let (question, approve) =
            (Question::ApproveSet(key), Approve { by: by.clone(), assent, amount: None });
        let Ok(approved) = self.operate(async |it| it.decisions.approve(question, approve).await)
        else {
            return;
        };
        for member in
            set.members.iter().filter(|it| approved.intents.iter().any(|one| one.id == it.id))
        {
            self.cases.insert("a member of a set");
            self.remember_yes(&by, member, &set.lines().join("\n"), None, &approved.intents);
        }
    }

    /// An approver, who gives a message's code or, where that is enough, presses its button.
    fn someone_answering(&mut self, message: usize) -> (Actor, Assent) {
        let (policy, message) = (&self.config.policy, &self.inbox[message]);
        let user = ["ULEAD1", "UBOSS1"][self.random.usize(0..2)].to_owned();
        let by =
            if policy.bots.is_empty() { operator() } else { Actor::Chat(Service::Slack, user) };
        if policy.approval.one_click {
            self.cases.insert("a click");
            return (by, Assent::Click(message.card.clone()));
        }
        (by, Assent::Code(message.code.clone().unwrap()))
    }

    /// Only what is in `displayed` counts as seen, whatever the gateway has on record.
    fn remember_yes(
        &mut self,
        by: &Actor,
        shown: &Intent,
        displayed: &str,
        lowered: Option<&str>,
        set: &[Intent],
    ) {
        let seen = shown.findings.iter().filter(|it| displayed.contains(&sentence(&it.message)));
        let is_warning =
            |kind| [Kind::PaidLookAlike, Kind::FailedLookAlike, Kind::PaidOnTarget].contains(&kind);
        let warnings = seen.clone().filter(|finding| is_warning(finding.kind()));
        let look_alikes = Vec::from_iter(warnings.map(|it| it.concern.subject.clone()));
        let facts = shown.request.facts.clone().unwrap_or_default();
        let is_displayed = facts.refund_lines().iter().all(|line| displayed.contains(line));
        let gone_back = facts.gone_back().filter(|_| is_displayed).map_or(0, |it| it.minor());
        let asked = shown.request.amount.unwrap().minor();
        let cents = lowered.map_or(asked, |dollars| dollars.parse::<i64>().unwrap() * 100);
        self.tell(format!(
            "{} is approved for {cents} by {by:?}, who saw {look_alikes:?} and {gone_back} refunded",
            shown.id
        ));
        let word = (shown.id.clone(), shown.request.call.arguments.clone());
        self.memory.words.extend((cents < asked).then_some(word));
        let moment = self.books().story.len();
        self.memory.yeses.push(Yes {
            intent: shown.id.clone(),
            rail: Rail::ALL.into_iter().find(|it| it.tool() == shown.request.call.tool).unwrap(),
            by: format!("{by:?}"),
            moment,
            cents,
            credentials: shown.request.account.id.clone(),
            look_alikes,
            gone_back,
            saw_a_dispute: displayed.contains("OPEN DISPUTE"),
            saw_a_gap: seen.clone().any(|finding| finding.kind() == Kind::Unverified),
            set: set.iter().map(|it| (it.id.clone(), it.request.amount.unwrap().minor())).collect(),
        });
    }

    /// Someone opens a waiting call in the console, which fetches its facts again.
    pub fn open_a_page(&mut self) {
        let Some(id) = self.any_intent(|it| it == Status::AwaitingApproval) else { return };
        let index = self.any_gateway();
        let refresher = self.gateways[index].gate.refresher.clone();
        self.gateways[index]
            .runtime
            .spawn(async move { refresher.refresh(&[id], Default::default()).await });
    }

    /// Someone says what became of a call, and half of the time says "failed" without looking.
    pub fn resolve(&mut self) {
        let Some(id) = self.any_intent(|it| matches!(it, Status::Unknown | Status::Pending)) else {
            return;
        };
        let outcome = if self.has_paid(&id) && self.random.bool() {
            Outcome::Confirmed
        } else {
            Outcome::Failed
        };
        let resolve = |code| {
            let id = id.clone();
            async move |ledger: Ledger| {
                ledger.decisions.resolve(&id, outcome, operator(), code, None).await
            }
        };
        let mut ruling = self.operate(resolve(None));
        if let Some(code) = self.fresh_code(&Notice::Resolution) {
            ruling = self.operate(resolve(Some(code)));
        }
        if ruling.is_ok() {
            self.tell(format!("{id} is declared {outcome}"));
            let attempts = self.books().attempts.len();
            let declaration = Declaration { intent: id, attempts, at: self.now() };
            self.memory.declared_failed.extend((outcome == Outcome::Failed).then_some(declaration));
        }
    }

    pub fn halt_or_resume(&mut self) {
        if self.memory.is_halted {
            self.operate(async |it| it.decisions.resume(None, None, operator(), None).await)
                .unwrap_err();
            let code = self.fresh_code(&Notice::Resumption { agent: None });
            self.operate(async |it| it.decisions.resume(None, None, operator(), code).await)
                .unwrap();
        } else {
            self.operate(async |it| it.decisions.halt(None, operator()).await).unwrap();
        }
        self.memory.is_halted ^= true;
        self.tell(format!("halted: {}", self.memory.is_halted));
    }

    pub fn read_the_channels(&mut self) {
        for channel in &self.config.policy.channels {
            while let Some(outgoing) =
                self.operate(async |ledger| ledger.next_notice(channel).await)
            {
                self.inbox.push(OutgoingNotice {
                    intent: outgoing.intent.clone(),
                    code: outgoing.code.clone(),
                    card: outgoing.card.clone(),
                    set: outgoing.set.clone(),
                    ..OutgoingNotice::new(String::new(), outgoing.notice.clone())
                });
                self.operate(async |it| it.delivered(channel, outgoing, Receipt::default()).await);
            }
        }
    }

    pub fn intents(&mut self) -> Vec<Intent> {
        let rows = self.database.query("SELECT record FROM intents ORDER BY seq", &[]);
        rows.iter().map(|row| row.json(0).unwrap()).collect()
    }

    fn any_intent(&mut self, is_wanted: fn(Status) -> bool) -> Option<IntentId> {
        let rows = self.database.query("SELECT id, status FROM intents ORDER BY seq", &[]);
        let wanted = Vec::from_iter(rows.iter().filter(|row| is_wanted(row.parse(1).unwrap())));
        self.random.choice(wanted).map(|row| row.parse(0).unwrap())
    }

    fn fresh_code(&mut self, notice: &Notice) -> Option<Code> {
        let read = self.inbox.len();
        self.read_the_channels();
        self.inbox[read..].iter_mut().rev().find(|it| it.notice == *notice)?.code.take()
    }

    pub fn operate<T>(&mut self, command: impl AsyncFnOnce(Ledger) -> Result<T>) -> T {
        let now = self.now();
        self.terminal.run(self.database, now, command)
    }
}
