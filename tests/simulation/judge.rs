//! The promises, held against the provider's books and against what people really did.

use std::sync::{Arc, Mutex};

use jiff::{SignedDuration, Timestamp};

use super::{provider::Attempt, world::World};
use crate::domain::{
    Finding, Intent, IntentId, Notice, Outcome, Status, Trust, Verdict, Verifier, finding::Kind,
};

const ALLOWED_CENTS: i64 = 2500;
/// Each budget's limit, and whether it counts what a person approved.
const BUDGETS: [(i64, bool); 2] = [(12_000, true), (6000, false)];
/// The budgets' window and the look-alikes', less what two clocks can disagree by.
const WINDOW: SignedDuration = SignedDuration::from_hours(22);
/// An approver is shown at most so many look-alikes.
const MAX_SHOWN: usize = 5;

/// What a run of seeds must have met.
pub const CASES: [&str; 10] = [
    "a lowered payment",
    "a member of a set",
    "a payment that had been postponed",
    "an approved payment",
    "a resend",
    "a change of credentials",
    "a full budget",
    "a payment after a declared failure",
    "a second payment that a person chose",
    "an unknown that waits for a person",
];

pub struct Grant {
    pub intent: IntentId,
    pub look_alikes: Vec<String>,
    pub credentials: String,
    pub cents: i64,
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
    pub grants: Vec<Grant>,
    /// The intents that were denied or cancelled.
    pub stopped: Vec<IntentId>,
    pub declared_failed: Vec<Declaration>,
    pub is_halted: bool,
    /// What the agents' own tasks have noticed.
    pub faults: Arc<Mutex<Vec<String>>>,
    judged_attempts: usize,
    judged_payments: usize,
}

/// Money that has left, or is on its way, through a gateway.
struct Paid {
    /// The first attempt under its claim, by which payments are ordered.
    order: usize,
    intent: IntentId,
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
        let with_value = |value: &serde_json::Value| {
            let mut arguments = attempt.arguments.clone();
            arguments["amount"]["value"] = value.clone();
            arguments
        };
        let ticket = self
            .tickets
            .iter()
            .find(|it| it.arguments == with_value(&it.arguments["amount"]["value"]));
        let is_lowered =
            ticket.ok_or(format!("{id} is no agent's call"))?.arguments != attempt.arguments;
        ensure!(self.entries(id).iter().any(|(_, it)| it == "submitted"), "{id} is not in the log");
        let dollars: i64 = attempt.arguments["amount"]["value"]
            .as_str()
            .unwrap()
            .trim_end_matches(".00")
            .parse()
            .unwrap();
        let granted = self.grant(id).map(|it| it.cents);
        ensure!(
            granted.map_or(!is_lowered, |it| it == dollars * 100),
            "{id} is not for the amount that was approved"
        );
        self.cases.extend(is_lowered.then_some("a lowered payment"));
        match self.grant(id).map(|grant| grant.credentials == attempt.credentials) {
            None => {
                ensure!(dollars * 100 <= ALLOWED_CENTS && !attempt.has_input, "{id} has no grant")
            }
            Some(is_same) => {
                let is_proved = is_merchant_shown && self.has_records;
                ensure!(is_same || is_proved, "{id} was approved under other credentials");
                self.cases.insert("an approved payment");
            }
        }
        self.cases.extend((attempt.credentials != "paypal:0").then_some("a change of credentials"));
        Ok(())
    }

    /// A person's wrong word that a call failed frees its budget, and that is on them.
    fn judge_budgets(&mut self, last: &Paid, paid: &[Paid]) -> Result<(), String> {
        let is_approved = |it: &Paid| self.grant(&it.intent).is_some();
        for (limit, counts_approved) in
            BUDGETS.into_iter().filter(|(_, all)| *all || !is_approved(last))
        {
            let counts = |it: &&Paid| {
                last.started_at.duration_since(it.started_at) < WINDOW
                    && (counts_approved || !is_approved(it))
                    && !self.was_declared_failed(it, last)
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

    fn judge_second_payment(&mut self, first: &Paid, second: &Paid) -> Result<(), String> {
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
        let is_forgotten = second.started_at.duration_since(first.started_at) > WINDOW
            && !(is_exact && self.was_declared_failed(first, second));
        if is_forgotten && !is_one_key {
            return Ok(());
        }
        let was_shown = |it: &Grant| {
            it.look_alikes.contains(&a.to_string()) || it.look_alikes.len() >= MAX_SHOWN
        };
        ensure!(
            self.grant(b).is_some_and(was_shown),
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

    /// Everything has settled as the books have it, or waits for a reason that people were told.
    pub fn judge_end(&mut self) -> Result<(), String> {
        self.read_the_channel();
        let intents = self.intents();
        for intent in &intents {
            let (id, status, has_paid) = (&intent.id, intent.status(), self.has_paid(&intent.id));
            match status {
                Status::Approved | Status::Submitted => {
                    return Err(format!("{id} is still {status}"));
                }
                Status::Pending => ensure!(!self.has_records, "{id} is still pending"),
                Status::AwaitingApproval => ensure!(
                    self.notices(id, |it| *it == Notice::Approval) > 0,
                    "nobody was asked about {id}"
                ),
                Status::Unknown => {
                    ensure!(
                        self.notices(id, is_alert) > 0 && intent.note.is_some(),
                        "nobody was told why {id} is unknown"
                    );
                    self.cases.insert("an unknown that waits for a person");
                }
                Status::Confirmed => {
                    let was_postponed = intent.recovery.postponed > 0;
                    self.cases.extend(was_postponed.then_some("a payment that had been postponed"));
                    self.judge_confirmation(intent)?
                }
                Status::Failed if has_paid => self.judge_wrong_failure(intent, &intents)?,
                _ => ensure!(!has_paid, "{id} is {status}, and was paid"),
            }
            let is_over_budget =
                |it: &Finding| it.kind() == Kind::Budget && it.verdict == Verdict::Refuse;
            self.cases
                .extend(intent.findings.iter().any(is_over_budget).then_some("a full budget"));
        }
        let verified = self.operate(async |ledger| {
            let (mut entries, mut verifier) =
                (ledger.queries.entries(None), Verifier::new(Trust::default()));
            while let Some(entry) = entries.next().await? {
                verifier.push_stored(&entry)?;
            }
            Ok(verifier.finish().map(drop))
        });
        verified.map_err(|broken| broken.to_string())
    }

    /// An equal refund that someone makes by hand in the same minutes cannot be told from ours.
    fn judge_confirmation(&mut self, intent: &Intent) -> Result<(), String> {
        let (id, books) = (&intent.id, self.books());
        if let Some(payment) =
            books.payments.iter().find(|it| Some(&it.refund.id) == intent.provider_id.as_ref())
        {
            let maker = payment.attempt.map(|it| &books.attempts[it].intent);
            ensure!(maker.is_none_or(|it| it == id), "{id} was settled by {maker:?}'s refund");
        }
        drop(books);
        if self.memory.declared_failed.iter().any(|it| it.intent == *id)
            && intent.ended_by.is_none()
        {
            ensure!(
                self.was_alerted_late(id),
                "{id} paid after it was declared failed, with no alert"
            );
            self.cases.insert("a payment after a declared failure");
        }
        Ok(())
    }

    /// Only a person can be wrong about a failure, and then they are told if the records show it.
    fn judge_wrong_failure(&mut self, intent: &Intent, intents: &[Intent]) -> Result<(), String> {
        let id = &intent.id;
        let declared = self.memory.declared_failed.iter().rfind(|it| it.intent == *id);
        let declared = declared.ok_or(format!("{id} is failed, and was paid"))?;
        let could_own_it = |it: &Intent| {
            let is_alike =
                it.is_on_target_of(&intent.request) && it.request.amount == intent.request.amount;
            it.id != *id && is_alike && it.claim.is_some() && it.provider_id.is_none()
        };
        let can_be_found = self.has_records
            && self.now().duration_since(declared.at) < WINDOW
            && !intents.iter().any(could_own_it);
        ensure!(!can_be_found || self.was_alerted_late(id), "{id} was paid, and nobody was told");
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

    fn grant(&self, id: &IntentId) -> Option<&Grant> {
        self.memory.grants.iter().rfind(|grant| grant.intent == *id)
    }

    fn was_declared_failed(&self, payment: &Paid, before: &Paid) -> bool {
        let mut declarations = self.memory.declared_failed.iter();
        declarations.any(|it| it.intent == payment.intent && it.attempts <= before.order)
    }

    fn was_alerted_late(&self, id: &IntentId) -> bool {
        self.notices(
            id,
            |it| matches!(it, Notice::Alert { text } if text.contains("declared failed")),
        ) > 0
    }

    fn notices(&self, id: &IntentId, is_wanted: fn(&Notice) -> bool) -> usize {
        let about =
            self.inbox.iter().filter(|it| it.intent.as_ref().is_some_and(|it| it.id == *id));
        about.filter(|it| is_wanted(&it.notice)).count()
    }

    /// The number and the event of each of an intent's entries.
    fn entries(&mut self, id: &IntentId) -> Vec<(i64, String)> {
        let sql = "SELECT seq, body ->> 'event' FROM entries WHERE intent = ?1 ORDER BY seq";
        let rows = self.database.query(sql, &[id.into()]);
        rows.iter().map(|row| (row.int(0).unwrap(), row.text(1).unwrap().to_owned())).collect()
    }
}

fn is_alert(notice: &Notice) -> bool {
    matches!(notice, Notice::Alert { .. } | Notice::Unknown)
}
