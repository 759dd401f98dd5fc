//! What happens in a shop beside the gateway: colleagues, disputes, merchants and restored disks.

use std::time::{Duration, Instant};

use super::provider::Payment;
use super::{
    process::{Connection, Copy},
    provider::{Claim, Rail},
    world::World,
};
use crate::domain::{Authorization, IntentId, Money, Response, call::facts::Dispute};
use crate::domain::{
    Outcome, Refund, Status,
    index::{Listed, Source, Transaction, TransactionKind},
};

pub struct Backup {
    rows: Copy,
    /// How many attempts had been started, and how many decisions made.
    attempts: usize,
    decisions: usize,
    /// The intents of which nothing more could come.
    ended: Vec<IntentId>,
}

impl World<'_> {
    /// A refund that has succeeded fails after all, and the index reads that.
    pub fn fail_a_completed_refund(&mut self) {
        let mut paid = self.intents();
        paid.retain(|it| it.status() == Status::Confirmed && it.request.is_refund());
        let Some(intent) = self.random.choice(paid) else { return };
        let mut books = self.books();
        let is_its_own = |it: &&mut Payment| Some(&it.refund.id) == intent.provider_id.as_ref();
        let Some(Payment { refund, .. }) = books.payments.iter_mut().find(is_its_own) else {
            return;
        };
        refund.outcome = Outcome::Failed;
        let Refund { id, amount, outcome, at, target } = refund.clone();
        books.tell(format!("{id} fails late"));
        drop(books);
        // A copy of the ledger has it as ended, and so would forget what comes of it now.
        self.backup.iter_mut().for_each(|backup| backup.ended.retain(|id| *id != intent.id));
        let kind = TransactionKind::Refund;
        let transaction =
            Transaction { id, kind, amount, fee: 0, outcome, at, payment: target, origin: None };
        let environment = intent.request.account.environment;
        let source = Source { environment, upstream: Rail::Refunds.upstream().to_owned() };
        let rows = [Listed { transaction, names: Vec::new() }];
        let after = self.operate(async |ledger| {
            ledger.index(&source, &rows).await?;
            ledger.queries.intent(&intent.id).await
        });
        assert!(matches!(after.unwrap().status(), Status::Failed | Status::Unknown));
        self.cases.insert("a refund that fails after it has succeeded");
    }

    pub fn refund_by_hand(&mut self) {
        let Some(ticket) = self.random.choice(&self.tickets).filter(|it| it.rail == Rail::Refunds)
        else {
            return;
        };
        let payment = self.books().pay(Rail::Refunds, &ticket.arguments, None);
        self.tell(format!("someone makes A{payment} by hand, as for {}", ticket.arguments));
    }

    /// A buyer disputes what a ticket is about, and usually wins.
    pub fn open_or_end_a_dispute(&mut self) {
        let Some(ticket) = self.random.choice(&self.tickets).filter(|it| it.rail == Rail::Refunds)
        else {
            return;
        };
        let (capture, amount) = Rail::Refunds.read(&ticket.arguments);
        let mut books = self.books.lock().unwrap();
        let (since, changed_at) = (books.story.len(), Some(books.now));
        let id = format!("D{}", books.claims.len());
        let open = books.claims.iter_mut().find(|it| it.capture == capture && it.dispute.is_open);
        let line = if let Some(claim) = open {
            let paid_back = (self.random.u8(0..4) > 0).then_some(amount);
            claim.dispute =
                Dispute { is_open: false, paid_back, changed_at, ..claim.dispute.clone() };
            claim.since = since;
            format!("the dispute over {capture} ends, and pays back {paid_back:?}")
        } else {
            let dispute = Dispute { id, is_open: true, changed_at, ..Dispute::default() };
            books.claims.push(Claim { capture: capture.clone(), dispute, since });
            format!("a dispute over {capture} is opened")
        };
        books.tell(line);
    }

    pub fn charge_a_card(&mut self) {
        let cards = Vec::from_iter(self.intents().into_iter().filter(|it| it.card.is_some()));
        let Some(intent) = self.random.choice(cards) else { return };
        let (token, id) = (intent.provider_id.unwrap(), self.random.u32(..).to_string());
        let amount: Money = ["15 USD", "30 USD"][self.random.usize(0..2)].parse().unwrap();
        let asked = Authorization { amount, merchant: "shop".to_owned() };
        let (account, deadline) =
            (intent.request.account, Instant::now() + Duration::from_secs(600));
        let response = self
            .operate(async |it| it.cards.authorize(&account, &token, id, asked, deadline).await);
        self.tell(format!("a charge of {amount} to {token} is answered {response:?}"));
        if response == Some(Response::Approved) {
            self.judge_charge(token, amount);
        }
    }

    pub fn back_up_or_roll_back(&mut self) {
        let attempts = self.books().attempts.len();
        let Some(backup) = self.backup.take() else {
            self.tell("the ledger is copied".to_owned());
            let ended =
                self.intents().into_iter().filter(|it| it.status().is_final() && !it.is_suspect);
            let ended = ended.map(|intent| intent.id).collect();
            let (rows, decisions) = (self.database.copy(), self.memory.decisions());
            return self.backup = Some(Backup { rows, attempts, decisions, ended });
        };
        self.tell("every gateway crashes, and the copy of the ledger is put back".to_owned());
        self.gateways.drain(..).for_each(|gateway| gateway.machine.release(true));
        let forgotten = self.intents().into_iter().map(|intent| intent.id);
        self.memory.forgotten.extend(forgotten.filter(|id| !backup.ended.contains(id)));
        self.memory.charges.clear();
        self.database.put_back(&backup.rows);
        let now = self.now();
        self.terminal = Connection::open(self.config, self.database, now);
        self.start_gateway();
        let halts = self.operate(async |ledger| ledger.queries.halts().await);
        self.memory.is_halted = !halts.is_empty();
        if attempts > backup.attempts || self.memory.decisions() > backup.decisions {
            self.cases.insert("a rollback");
            self.memory.restored_at = Some(now);
            if !self.memory.is_halted {
                self.memory.fail("a ledger that is behind was not halted".to_owned());
            }
        }
        if self.memory.is_halted && self.random.u8(0..4) > 0 {
            self.halt_or_resume();
        }
    }
}
