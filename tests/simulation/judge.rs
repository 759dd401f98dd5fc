//! The promises, held against the provider's books and against what people really did.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::{
    provider::{Attempt, Books, KEY_LIFE, Payment, Rail},
    world::World,
};
use crate::domain::{IntentId, Money, Outcome, Status};

const ALLOWED_CENTS: i64 = 2500;
const TWO_PEOPLE_CENTS: i64 = 4000;
/// The shipped budgets on refunds: the limit, whether it counts what a person approved, and whether
/// each customer has their own.
const BUDGETS: [(i64, bool, bool); 3] =
    [(200_000, true, false), (10_000, false, false), (5000, false, true)];
/// The budgets' window and the look-alikes', less what two clocks can disagree by.
pub const WINDOW: SignedDuration = SignedDuration::from_hours(22);
/// An approver is shown at most so many look-alikes.
const MAX_SHOWN: usize = 5;

/// What a run of seeds must have met.
pub const CASES: [&str; 18] = [
    "a refund that fails after it has succeeded",
    "a lowered payment",
    "a member of a set",
    "a payment that had been postponed",
    "an approved payment",
    "a resend",
    "a change of credentials",
    "a click",
    "a payment by two people",
    "a payout",
    "a card",
    "a charge",
    "a rollback",
    "a payment after a refund by hand",
    "a payment after a dispute",
    "a payment after a declared failure",
    "a second payment that a person chose",
    "an unknown that waits for a person",
];

/// A person's yes, and what they had read.
#[derive(Clone)]
pub struct Yes {
    pub intent: IntentId,
    pub rail: Rail,
    pub by: String,
    /// How long the story was by then.
    pub moment: usize,
    pub cents: i64,
    pub credentials: String,
    pub look_alikes: Vec<String>,
    pub gone_back: i64,
    pub saw_a_dispute: bool,
    /// They were told to check the provider themselves.
    pub saw_a_gap: bool,
    /// The calls that they approved at once, and their amounts.
    pub set: Vec<(IntentId, i64)>,
}

/// A person's word that a call failed.
pub struct Declaration {
    pub intent: IntentId,
    /// How many attempts had been started by then.
    pub attempts: usize,
    pub at: Timestamp,
}

/// What people did, kept apart from the ledger's account of it.
#[derive(Default)]
pub struct Memory {
    pub yeses: Vec<Yes>,
    /// The intents that were denied or lowered, and their arguments.
    pub words: Vec<(IntentId, Value)>,
    /// The intents whose fate a rollback has taken from the ledger.
    pub forgotten: Vec<IntentId>,
    pub restored_at: Option<Timestamp>,
    /// The cards that have been charged.
    pub charges: Vec<String>,
    /// The intents that were denied or cancelled.
    pub stopped: Vec<IntentId>,
    pub declared_failed: Vec<Declaration>,
    pub is_halted: bool,
    /// What the agents' own tasks have noticed.
    pub faults: Arc<Mutex<Vec<String>>>,
    judged_attempts: usize,
    judged_payments: usize,
}

impl Memory {
    pub fn decisions(&self) -> usize {
        self.yeses.len() + self.stopped.len() + self.declared_failed.len()
    }

    pub fn fail(&self, fault: String) {
        self.faults.lock().unwrap().push(fault);
    }
}

/// Money that has left, or is on its way, through a gateway.
struct Paid {
    /// The first attempt under its claim, by which payments are ordered.
    order: usize,
    intent: IntentId,
    rail: Rail,
    target: String,
    ticket: String,
    key: Option<String>,
    has_input: bool,
    cents: i64,
    started_at: Timestamp,
}

macro_rules! ensure {
    ($holds:expr, $($fault:tt)+) => {
        if !$holds {
            return Err(format!($($fault)+));
        }
    };
}
pub(super) use ensure;

impl World<'_> {
    pub fn judge_step(&mut self) -> Result<(), String> {
        self.memory.faults.lock().unwrap().pop().map_or(Ok(()), Err)?;
        let books = self.books.clone();
        let books = books.lock().unwrap();
        for index in self.memory.judged_attempts..books.attempts.len() {
            let Attempt { intent, claim, .. } = &books.attempts[index];
            let first =
                books.attempts.iter().position(|it| (&it.intent, &it.claim) == (intent, claim));
            self.cases.extend((first < Some(index)).then_some("a resend"));
            self.judge_attempt(&books.attempts[index], books.shows_merchant)?;
            let is_resent = self.entries(intent).iter().any(|(_, event)| event == "resent");
            if books.attempts[index].rail == Rail::Refunds && !is_resent {
                self.judge_against_the_books(&books.attempts[index], &books)?;
            }
        }
        let has_news = books.payments.len() > self.memory.judged_payments;
        (self.memory.judged_attempts, self.memory.judged_payments) =
            (books.attempts.len(), books.payments.len());
        drop(books);
        let paid = if has_news { self.paid() } else { Vec::new() };
        for (index, payment) in paid.iter().enumerate() {
            self.judge_budgets(payment, &paid[..=index])?;
            let same_ticket = paid[..index].iter().filter(|it| it.ticket == payment.ticket);
            same_ticket
                .into_iter()
                .try_for_each(|first| self.judge_second_payment(first, payment))?;
        }
        Ok(())
    }

    /// None is started after a halt, without a grant, or without its entry in the log.
    fn judge_attempt(&mut self, attempt: &Attempt, is_merchant_shown: bool) -> Result<(), String> {
        let id = &attempt.intent;
        ensure!(!self.memory.is_halted, "{id} was started during a halt");
        ensure!(
            !self.memory.stopped.contains(id),
            "{id} was started after it was denied or cancelled"
        );
        let (target, amount) = attempt.rail.read(&attempt.arguments);
        let note = &attempt.arguments["note_to_payer"];
        let ticket = self.tickets.iter().find(|ticket| ticket.arguments["note_to_payer"] == *note);
        let (asked_target, asked) =
            attempt.rail.read(&ticket.ok_or(format!("{id} is no agent's call"))?.arguments);
        ensure!(target == asked_target && amount.is_within(asked), "{id} is not its agent's call");
        ensure!(self.entries(id).iter().any(|(_, it)| it == "submitted"), "{id} is not in the log");
        self.cases.extend((amount != asked).then_some("a lowered payment"));
        self.cases.extend((attempt.credentials != "paypal:0").then_some("a change of credentials"));
        self.cases.extend([None, Some("a payout"), Some("a card")][attempt.rail as usize]);
        let grant = self.grant(id);
        if grant.is_empty() {
            let is_within_the_band = amount == asked && amount.minor() <= ALLOWED_CENTS;
            ensure!(is_within_the_band && !attempt.has_input, "{id} has no grant");
            return Ok(());
        }
        let is_proved = is_merchant_shown && self.has_records;
        for yes in &grant {
            ensure!(yes.cents == amount.minor(), "{id} is not for the amount that was approved");
            ensure!(
                yes.credentials == attempt.credentials || is_proved,
                "{id} was approved under other credentials"
            );
        }
        if self.needs_two(attempt.rail, amount.minor()) {
            ensure!(grant.len() == 2 && grant[0].by != grant[1].by, "{id} lacks a second person");
            self.cases.insert("a payment by two people");
        }
        self.cases.insert("an approved payment");
        Ok(())
    }

    /// A refund is sent only with a person's knowledge of what else has gone back.
    fn judge_against_the_books(&mut self, attempt: &Attempt, books: &Books) -> Result<(), String> {
        let (id, (capture, amount)) = (&attempt.intent, attempt.rail.read(&attempt.arguments));
        let grant = self.grant(id);
        if grant.is_empty() {
            let facts = attempt.facts.as_ref().ok_or(format!("{id} passed with no facts"))?;
            let refunds = facts.refunds.as_ref().ok_or(format!("{id} passed with no list"))?;
            // A refund can have failed since the facts were read.
            let stands = |id: &String| {
                books
                    .payments
                    .iter()
                    .any(|it| it.refund.id == *id && it.refund.outcome != Outcome::Failed)
            };
            let has_twin = refunds.iter().any(|it| it.amount == amount && stands(&it.id));
            ensure!(!has_twin, "{id} passed unattended beside a listed twin");
            let is_disputed =
                facts.disputes.iter().any(|it| it.is_open || it.paid_back == Some(amount));
            ensure!(!is_disputed, "{id} passed unattended beside a dispute");
            let mut words =
                self.memory.words.iter().filter(|(on, _)| !self.memory.forgotten.contains(on));
            let has_word = words.any(|(_, arguments)| arguments["capture_id"] == capture);
            ensure!(!has_word, "{id} passed unattended after a person's word on its payment");
        }
        for yes in grant.iter().filter(|yes| self.has_records && !yes.saw_a_gap) {
            let was_listed = |it: &&Payment| {
                it.listed_since < Some(yes.moment) && it.refund.outcome != Outcome::Failed
            };
            let listed = Vec::from_iter(books.listed(&capture).filter(was_listed));
            let claims =
                books.claims.iter().filter(|it| it.capture == capture && it.since < yes.moment);
            let disputes = Vec::from_iter(claims.map(|claim| &claim.dispute));
            let refunded: i64 = listed.iter().map(|it| it.refund.amount.minor()).sum();
            let paid_back: i64 =
                disputes.iter().filter_map(|it| it.paid_back).map(Money::minor).sum();
            let set: i64 =
                yes.set.iter().filter(|(other, _)| other != id).map(|(_, cents)| cents).sum();
            ensure!(
                refunded.max(paid_back) <= yes.gone_back + set,
                "more had gone back than {id}'s approver saw"
            );
            ensure!(
                yes.saw_a_dispute || disputes.iter().all(|it| !it.is_open),
                "{id}'s approver saw no dispute"
            );
            self.cases.extend(
                listed
                    .iter()
                    .any(|it| it.attempt.is_none())
                    .then_some("a payment after a refund by hand"),
            );
            self.cases.extend((paid_back > 0).then_some("a payment after a dispute"));
        }
        Ok(())
    }

    /// A card is charged once, within its cap, and never during a halt.
    pub fn judge_charge(&mut self, card: String, amount: Money) {
        let cap =
            self.books().payments.iter().find(|it| it.refund.id == card).unwrap().refund.amount;
        if self.memory.is_halted || !amount.is_within(cap) || self.memory.charges.contains(&card) {
            self.memory.fail(format!("{card} should not have been charged"));
        }
        self.memory.charges.push(card);
        self.cases.insert("a charge");
    }

    /// A person's wrong word that a call failed frees its budget, and that is on them.
    fn judge_budgets(&mut self, last: &Paid, paid: &[Paid]) -> Result<(), String> {
        let is_approved = |it: &Paid| !self.grant(&it.intent).is_empty();
        let applies = |(_, counts_approved, _): &(i64, bool, bool)| {
            last.rail == Rail::Refunds && (*counts_approved || !is_approved(last))
        };
        for (limit, counts_approved, is_per_customer) in BUDGETS.into_iter().filter(applies) {
            let counts = |it: &&Paid| {
                it.rail == Rail::Refunds
                    && last.started_at.duration_since(it.started_at) < WINDOW
                    && (counts_approved || !is_approved(it))
                    && (!is_per_customer || it.target == last.target)
                    && !self.was_declared_failed(it, last)
                    && !self.memory.forgotten.contains(&it.intent)
            };
            let spent: i64 = paid.iter().filter(counts).map(|it| it.cents).sum();
            ensure!(
                spent <= limit,
                "with {}, {spent} cents left under a budget of {limit}",
                last.intent
            );
        }
        Ok(())
    }

    /// What is left when the ledger has forgotten: the provider's key, its list, or a person.
    fn judge_forgotten_payment(&mut self, first: &Paid, second: &Paid) -> Result<(), String> {
        let books = self.books();
        let [one, other] = [first, second].map(|it| &books.attempts[it.order]);
        let asks_the_same = |it: &&Attempt| {
            (&it.arguments, &it.agents_key, it.has_input)
                == (&one.arguments, &one.agents_key, one.has_input)
        };
        let earlier = books.attempts[..second.order].iter().filter(asks_the_same);
        let is_first_key = earlier.clone().all(|it| it.intent == one.intent && it.claim == 0);
        let could_be_replayed = asks_the_same(&other)
            && is_first_key
            && self.memory.forgotten.contains(&first.intent)
                != self.memory.forgotten.contains(&second.intent)
            && one.provider_key.is_some()
            && other.provider_key.is_some()
            && one.credentials == other.credentials
            && books.now.duration_since(one.started_at) < KEY_LIFE;
        let is_unattended = self.grant(&second.intent).is_empty();
        let (a, b) = (&first.intent, &second.intent);
        ensure!(
            !(could_be_replayed && is_unattended),
            "{b} paid again what {a} had, under another key"
        );
        let is_soon = self
            .memory
            .restored_at
            .is_some_and(|at| (at..at + WINDOW).contains(&second.started_at));
        let is_remembered = !self.memory.forgotten.contains(b);
        ensure!(
            !(is_soon && is_remembered && is_unattended && second.rail != Rail::Refunds),
            "{b} paid again what {a} had, with no list and no person"
        );
        Ok(())
    }

    fn judge_second_payment(&mut self, first: &Paid, second: &Paid) -> Result<(), String> {
        if [first, second].iter().any(|it| self.memory.forgotten.contains(&it.intent)) {
            return self.judge_forgotten_payment(first, second);
        }
        // A claim whose commit was unclear first leaves as a resend, perhaps after a later claim's call.
        let mut claimed = |it: &Paid| {
            self.entries(&it.intent).into_iter().rfind(|(_, event)| event == "submitted")
        };
        let (first, second) =
            if claimed(second) < claimed(first) { (second, first) } else { (first, second) };
        let (a, b) = (&first.intent, &second.intent);
        ensure!(a != b, "{a} was paid twice");
        let is_one_key = first.key.is_some() && first.key == second.key;
        let is_exact = first.has_input == second.has_input || second.has_input;
        let is_forgotten = second.rail != Rail::Refunds
            && second.started_at.duration_since(first.started_at) > WINDOW
            && !(is_exact && self.was_declared_failed(first, second));
        if is_forgotten && !is_one_key {
            return Ok(());
        }
        let was_shown = |yes: &Yes| {
            yes.look_alikes.contains(&a.to_string())
                || yes.look_alikes.len() >= MAX_SHOWN
                || yes.set.iter().any(|(member, _)| member == a)
        };
        let grant = self.grant(b);
        ensure!(
            !grant.is_empty() && grant.iter().all(was_shown),
            "{b} paid {a}'s ticket again, and nobody chose that"
        );
        if is_one_key {
            let claimed = self.entries(b).into_iter().rfind(|(_, it)| it == "submitted").unwrap().0;
            let statuses = self.entries(a).into_iter().filter(|(seq, _)| *seq < claimed);
            let status = statuses.filter_map(|(_, event)| event.parse().ok()).next_back();
            let may_go_on = status == Some(Status::Failed)
                || (status == Some(Status::Unknown) && second.has_input);
            ensure!(may_go_on, "{b} paid under {a}'s key, when that was {status:?}");
        }
        self.cases.insert("a second payment that a person chose");
        Ok(())
    }

    pub fn has_paid(&self, id: &IntentId) -> bool {
        self.paid().iter().any(|it| it.intent == *id)
    }

    fn paid(&self) -> Vec<Paid> {
        let books = self.books();
        let made = books.payments.iter().filter(|it| it.refund.outcome != Outcome::Failed);
        let mut paid = Vec::from_iter(made.filter_map(|payment| {
            let intent = books.attempts[payment.attempt?].intent.clone();
            let claim = (&intent, books.attempts[payment.attempt?].claim);
            let (order, first) = books
                .attempts
                .iter()
                .enumerate()
                .find(|(_, it)| (&it.intent, it.claim) == claim)?;
            let (ticket, key) =
                (first.arguments["note_to_payer"].to_string(), first.agents_key.clone());
            let (cents, has_input) = (payment.refund.amount.minor(), first.has_input);
            Some(Paid {
                order,
                intent,
                rail: payment.rail,
                target: payment.refund.target.clone()?,
                ticket,
                key,
                has_input,
                cents,
                started_at: first.started_at,
            })
        }));
        paid.sort_by_key(|it| it.order);
        paid
    }

    /// The latest yes, or the latest two where the amount takes two people.
    fn grant(&self, id: &IntentId) -> Vec<Yes> {
        let yeses = Vec::from_iter(self.memory.yeses.iter().rev().filter(|yes| yes.intent == *id));
        let is_pair = yeses.first().is_some_and(|yes| self.needs_two(yes.rail, yes.cents));
        yeses.into_iter().take(1 + usize::from(is_pair)).cloned().collect()
    }

    fn needs_two(&self, rail: Rail, cents: i64) -> bool {
        rail == Rail::Refunds && cents > TWO_PEOPLE_CENTS && !self.config.policy.bots.is_empty()
    }

    fn was_declared_failed(&self, payment: &Paid, before: &Paid) -> bool {
        let mut declarations = self.memory.declared_failed.iter();
        declarations.any(|it| it.intent == payment.intent && it.attempts <= before.order)
    }

    /// The number and the event of each of an intent's entries.
    fn entries(&mut self, id: &IntentId) -> Vec<(i64, String)> {
        let sql = "SELECT seq, body ->> 'event' FROM entries WHERE intent = ?1 ORDER BY seq";
        let rows = self.database.query(sql, &[id.into()]);
        rows.iter().map(|row| (row.int(0).unwrap(), row.text(1).unwrap().to_owned())).collect()
    }
}
