//! A provider that loses, delays, reorders and misreports, and whose books are the truth. It never
//! rejects a payment that it has made, since nothing could survive that.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::domain::{
    Facts, IntentId, Money, Outcome, Refund,
    call::facts::{Dispute, PaymentStatus},
};
use crate::outbound::sender::Observed;

pub const KEY_LIFE: SignedDuration = SignedDuration::from_hours(6);
const CAPTURED: &str = "1000 USD";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rail {
    Refunds,
    Payouts,
    Cards,
}

impl Rail {
    pub const ALL: [Self; 3] = [Self::Refunds, Self::Payouts, Self::Cards];

    pub fn upstream(self) -> &'static str {
        ["paypal", "payouts", "cards"][self as usize]
    }

    pub fn tool(self) -> &'static str {
        ["create_refund", "send_payment", "request_card"][self as usize]
    }

    pub fn arguments(self, target: &str, dollars: &str, note: &str) -> Value {
        let name = ["capture_id", "payee", "vendor"][self as usize];
        match self {
            Self::Refunds => json!({
                name: target, "note_to_payer": note, "amount": {"currency_code": "USD", "value": dollars},
            }),
            _ => json!({name: target, "note_to_payer": note, "amount": dollars, "currency": "USD"}),
        }
    }

    /// The target and the amount of a call, read without the gateway's help.
    pub fn read(self, arguments: &Value) -> (String, Money) {
        let target = &arguments[["capture_id", "payee", "vendor"][self as usize]];
        let dollars = arguments["amount"].get("value").unwrap_or(&arguments["amount"]);
        let amount = format!("{} USD", dollars.as_str().unwrap()).parse().unwrap();
        (target.as_str().unwrap().to_owned(), amount)
    }
}

/// One call that a gateway has handed to its upstream.
pub struct Attempt {
    pub intent: IntentId,
    /// A postponed call is claimed again, and this counts its claims from zero.
    pub claim: u32,
    pub rail: Rail,
    pub arguments: Value,
    /// The agent's key, which the provider never sees and the judge does.
    pub agents_key: Option<String>,
    pub has_input: bool,
    /// What the provider had told the gateway by then.
    pub facts: Option<Facts>,
    pub provider_key: Option<String>,
    pub credentials: String,
    pub child: usize,
    pub started_at: Timestamp,
    pub left_at: Timestamp,
    pub stage: Stage,
}

pub type Reply = oneshot::Sender<Observed>;

pub enum Stage {
    /// The gateway has yet to check its permit, as while it waits for a child to start.
    InGateway(oneshot::Sender<()>),
    /// A child that holds the token has yet to send it.
    InChild(Reply),
    /// A child that holds no token has yet to ask the broker.
    BeforeBroker(oneshot::Sender<()>),
    AtBroker,
    OnItsWay(Reply),
    Answered(Reply, Observed),
    Over,
}

pub struct Payment {
    pub refund: Refund,
    pub rail: Rail,
    /// The attempt that made it. It is `None` for a refund that someone made by hand.
    pub attempt: Option<usize>,
    /// How long the story was when the provider began to list it.
    pub listed_since: Option<usize>,
}

pub struct Claim {
    pub capture: String,
    pub dispute: Dispute,
    /// How long the story was when it was opened, or ended.
    pub since: usize,
}

pub struct Books {
    pub now: Timestamp,
    pub random: Rng,
    /// How many requests in a hundred go wrong.
    pub faults: u32,
    pub shows_merchant: bool,
    pub attempts: Vec<Attempt>,
    pub payments: Vec<Payment>,
    pub claims: Vec<Claim>,
    pub story: Vec<String>,
}

impl Books {
    pub fn tell(&mut self, line: String) {
        self.story.push(format!("{:.0}  {line}", self.now));
    }

    pub fn goes_wrong(&mut self) -> bool {
        self.random.u32(0..100) < self.faults
    }

    /// Moves an attempt on by one stage.
    pub fn advance(&mut self, index: usize) {
        self.attempts[index].stage =
            match std::mem::replace(&mut self.attempts[index].stage, Stage::Over) {
                Stage::InGateway(go) | Stage::BeforeBroker(go) => {
                    let _ = go.send(());
                    Stage::Over
                }
                Stage::InChild(reply) => {
                    self.attempts[index].left_at = self.now;
                    Stage::OnItsWay(reply)
                }
                Stage::OnItsWay(reply) => Stage::Answered(reply, self.handle(index)),
                Stage::Answered(reply, answer) => {
                    let _ = reply.send(answer);
                    Stage::Over
                }
                still @ (Stage::AtBroker | Stage::Over) => still,
            };
    }

    fn handle(&mut self, index: usize) -> Observed {
        let fault = self.goes_wrong().then(|| self.random.u8(0..8));
        let payment = (!matches!(fault, Some(0..=2 | 6..))).then(|| self.pay_once(index));
        let error = |status| {
            let body = json!({"message": "no", "debug_id": index});
            Observed::Answered { status, body }
        };
        let answer = match (fault, payment) {
            (Some(0), _) => error(422),
            (Some(6..), _) => error(429),
            (Some(1 | 3), _) => error(503),
            (None, Some(payment)) => Observed::Answered { status: 201, body: self.record(payment) },
            _ => Observed::Lost("the connection broke".to_owned()),
        };
        let made = payment.map_or("nothing", |it| &self.payments[it].refund.id);
        self.tell(format!("attempt {index} makes {made}, and is answered {answer:?}"));
        answer
    }

    fn record(&self, payment: usize) -> Value {
        let Payment { refund: Refund { id, outcome, amount, .. }, rail, .. } =
            &self.payments[payment];
        let status = if *outcome == Outcome::Confirmed { "completed" } else { outcome.as_str() };
        match rail {
            Rail::Refunds => json!({"id": id, "status": status.to_uppercase()}),
            Rail::Payouts => {
                json!({"batch_id": id, "outcome": outcome, "amount": amount.decimal(), "currency": "USD"})
            }
            Rail::Cards => json!({"card_token": id}),
        }
    }

    /// A key is kept for a while, and for one set of credentials.
    fn pay_once(&mut self, index: usize) -> usize {
        let attempt = &self.attempts[index];
        let has_its_key = |payment: &Payment| {
            payment.attempt.map(|it| &self.attempts[it]).is_some_and(|it| {
                it.provider_key.is_some()
                    && (&it.provider_key, &it.credentials)
                        == (&attempt.provider_key, &attempt.credentials)
                    && attempt.left_at.duration_since(it.left_at).abs() < KEY_LIFE
            })
        };
        let (rail, arguments) = (attempt.rail, attempt.arguments.clone());
        let replayed = self.payments.iter().position(has_its_key);
        replayed.unwrap_or_else(|| self.pay(rail, &arguments, Some(index)))
    }

    pub fn pay(&mut self, rail: Rail, arguments: &Value, attempt: Option<usize>) -> usize {
        let outcomes = [Outcome::Pending, Outcome::Pending, Outcome::Failed];
        let is_slow = rail != Rail::Cards && self.goes_wrong();
        let outcome = if is_slow { outcomes[self.random.usize(0..3)] } else { Outcome::Confirmed };
        let (target, amount) = rail.read(arguments);
        let id = format!("A{}", self.payments.len());
        let refund = Refund { id, amount, outcome, at: self.now, target: Some(target) };
        let listed_since = (!self.goes_wrong()).then_some(self.story.len());
        self.payments.push(Payment { refund, rail, attempt, listed_since });
        self.payments.len() - 1
    }

    pub fn listed(&self, capture: &str) -> impl Iterator<Item = &Payment> {
        self.payments.iter().filter(move |payment| {
            payment.rail == Rail::Refunds
                && payment.listed_since.is_some()
                && payment.refund.target.as_deref() == Some(capture)
        })
    }

    /// A capture's status lags with its list.
    pub fn facts(&mut self, capture: &str) -> Facts {
        if self.goes_wrong() && self.random.u8(0..3) == 0 {
            return Facts::missing("the provider is down");
        }
        let refunds = Vec::from_iter(self.listed(capture).map(|it| it.refund.clone()));
        let is_refunded = refunds.iter().any(|refund| refund.outcome == Outcome::Confirmed);
        let claims = self.claims.iter().filter(|claim| claim.capture == capture);
        let disputes = Vec::from_iter(claims.map(|claim| claim.dispute.clone()));
        Facts {
            captured: CAPTURED.parse().ok(),
            captured_at: Some(self.now),
            status: Some(if is_refunded {
                PaymentStatus::PartlyRefunded
            } else {
                PaymentStatus::Captured
            }),
            refunds: Some(refunds),
            customer: Some(format!("buyer of {capture}")),
            disputed: Some(disputes.iter().any(|dispute| dispute.is_open)),
            disputes,
            merchant: self.shows_merchant.then(|| "MERCHANT".to_owned()),
            ..Facts::default()
        }
    }
}
