//! Agents that retry whatever they were told, and people who are sometimes wrong.

use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    judge::{Declaration, Grant},
    provider::Stage,
    world::World,
};
use crate::domain::{
    Actor, Batch, Code, Intent, IntentId, Notice, Object, Outcome, OutgoingNotice, Receipt, Status,
    finding::Kind,
};
use crate::gate::{Answer, Exchange, ToolRequest};
use crate::ledger::{Approve, Deny, Ledger, Result};

const MAX_TICKETS: usize = 7;

/// One refund that is wanted once. Several can have one capture and one amount.
pub struct Ticket {
    pub arguments: Value,
    key: Option<String>,
    agent: &'static str,
}

fn person() -> Actor {
    Actor::Terminal("approver".to_owned())
}

impl World<'_> {
    /// An agent makes a new call, or an old one again: as it was, under another key or none, or
    /// with input.
    pub fn call(&mut self) {
        if self.tickets.is_empty()
            || (self.tickets.len() < MAX_TICKETS && self.random.u8(0..3) == 0)
        {
            let (note, random) = (format!("ticket {}", self.tickets.len()), &mut self.random);
            let (capture, value) =
                (random.usize(0..3), ["20", "20", "25", "50"][random.usize(0..4)]);
            let arguments = json!({
                "capture_id": format!("C{capture}"), "note_to_payer": note,
                "amount": {"currency_code": "USD", "value": value},
            });
            let agent = ["support", "sales"][random.usize(0..2)];
            self.tickets.push(Ticket {
                arguments,
                key: (random.u8(0..3) > 0).then_some(note),
                agent,
            });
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
        let what = format!("{} with {} input", json!(arguments), input.len());
        let request = ToolRequest {
            agent: ticket.agent.into(),
            customer: None,
            tool: "create_refund".into(),
            arguments,
            input,
        };
        let (index, books, faults) =
            (self.any_gateway(), self.books.clone(), self.memory.faults.clone());
        let gateway = &mut self.gateways[index];
        let gate = gateway.gate.clone();
        books.lock().unwrap().tell(format!("gateway {} is asked for {what}", gateway.child.number));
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
        self.read_the_channel();
        let requests = self.inbox.iter().rev().filter(|it| it.notice == Notice::Approval).take(2);
        let Some(request) = self.random.choice(Vec::from_iter(requests)) else { return };
        let (shown, code) =
            (request.intent.clone().unwrap(), request.code.as_ref().unwrap().reveal());
        let (id, choice) = (shown.id.clone(), self.random.u8(0..10));
        let deny = Deny { by: person(), note: None, is_suspicious: false };
        if choice == 0 && self.operate(async |it| it.decisions.deny(&id, deny).await).is_ok() {
            self.tell(format!("{id} is denied"));
            return self.memory.stopped.push(id);
        }
        let code = Code::from_typed(if choice == 1 { "0000-0000-0000" } else { &code });
        let lowered = (choice >= 7).then(|| ["10", "20"][self.random.usize(0..2)]);
        let approve = Approve {
            by: person(),
            code: Some(code),
            round: None,
            amount: lowered.map(str::to_owned),
        };
        if self.operate(async |it| it.decisions.approve(&id, approve).await).is_ok() && choice != 1
        {
            self.remember_yes(&shown, lowered);
        }
    }

    /// Someone asks for a code for some of what waits, or uses one that may be out of date.
    pub fn answer_a_set(&mut self) {
        if self.random.bool() {
            let ids = Vec::from_iter(
                (0..3).filter_map(|_| self.any_intent(|it| it == Status::AwaitingApproval)),
            );
            drop(self.operate(async |it| it.decisions.request_batch(ids, person()).await));
        }
        self.read_the_channel();
        let sets = self
            .inbox
            .iter()
            .rev()
            .filter(|it| matches!(it.notice, Notice::Batch { .. }) && it.code.is_some());
        let Some(set) = self.random.choice(Vec::from_iter(sets.take(2))) else { return };
        let (shown, code) =
            (set.members.clone(), set.code.as_ref().map(|it| Code::from_typed(&it.reveal())));
        let key = Batch::key(&Vec::from_iter(shown.iter().map(|it| it.id.clone())));
        let Ok(ruling) =
            self.operate(async |it| it.decisions.approve_batch(key, person(), code).await)
        else {
            return;
        };
        for member in shown.iter().filter(|it| ruling.approved.contains(&it.id)) {
            self.cases.insert("a member of a set");
            self.remember_yes(member, None);
        }
    }

    fn remember_yes(&mut self, shown: &Intent, lowered: Option<&str>) {
        let kinds = [Kind::HeldLookAlike, Kind::PaidLookAlike, Kind::FailedLookAlike];
        let findings = shown.findings.iter().filter(|it| kinds.contains(&it.kind()));
        let look_alikes = Vec::from_iter(findings.map(|it| it.concern.subject.clone()));
        self.tell(format!(
            "{} is approved, lowered to {lowered:?}, by someone who was shown {look_alikes:?}",
            shown.id
        ));
        self.memory.grants.push(Grant {
            intent: shown.id.clone(),
            look_alikes,
            credentials: shown.request.account.id.clone(),
            cents: lowered.map_or(shown.request.amount.unwrap().minor(), |it| {
                it.parse::<i64>().unwrap() * 100
            }),
        });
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
                ledger.decisions.resolve(&id, outcome, person(), code, None).await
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
            self.operate(async |it| it.decisions.resume(None, person(), None).await).unwrap_err();
            let code = self.fresh_code(&Notice::Resumption { agent: None });
            self.operate(async |it| it.decisions.resume(None, person(), code).await).unwrap();
        } else {
            self.operate(async |it| it.decisions.halt(None, person()).await).unwrap();
        }
        self.memory.is_halted ^= true;
        self.tell(format!("halted: {}", self.memory.is_halted));
    }

    pub fn refund_by_hand(&mut self) {
        let Some(ticket) = self.random.choice(&self.tickets) else { return };
        let payment = self.books().pay(&ticket.arguments, None);
        self.tell(format!("someone makes R{payment} by hand, as for {}", ticket.arguments));
    }

    pub fn read_the_channel(&mut self) {
        while let Some(outgoing) = self.operate(async |ledger| ledger.next_notice("webhook").await)
        {
            let code = outgoing.code.as_ref().map(|code| Code::from_typed(&code.reveal()));
            let (notice, intent) = (outgoing.notice.clone(), outgoing.intent.clone());
            let members = outgoing.members.clone();
            self.inbox.push(OutgoingNotice {
                intent,
                code,
                members,
                ..OutgoingNotice::new(String::new(), notice)
            });
            self.operate(async |ledger| {
                ledger.delivered("webhook", outgoing, Receipt::default()).await
            });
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
        self.read_the_channel();
        self.inbox[read..].iter_mut().rev().find(|it| it.notice == *notice)?.code.take()
    }

    pub fn operate<T>(&mut self, command: impl AsyncFnOnce(Ledger) -> Result<T>) -> T {
        let now = self.now();
        self.terminal.run(self.database, now, command)
    }
}
