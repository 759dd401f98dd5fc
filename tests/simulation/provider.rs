//! A provider that loses, delays, reorders and misreports, and whose books are the truth. It never
//! rejects a payment that it has made, since nothing could survive that.

use std::sync::{Arc, LazyLock, Mutex};

use async_trait::async_trait;
use fastrand::Rng;
use futures_util::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::domain::{Delivery, Facts, IntentId, Lookup, Money, Outcome, Reading, Refund};
use crate::gate::{Catalog, Exchange, Health, Provider, Relayed, Upstream, UpstreamSettings};
use crate::ledger::{Permit, ReadPass};

const KEY_LIFE: SignedDuration = SignedDuration::from_hours(6);

static CATALOG: LazyLock<Arc<Catalog>> = LazyLock::new(|| {
    let tool = json!({"name": "create_refund", "inputSchema": {"type": "object"}});
    Arc::new(Catalog::new(vec![tool], json!({"tools": {}}), None))
});

/// One call that a gateway has handed to its upstream.
pub struct Attempt {
    pub intent: IntentId,
    /// A postponed call is claimed again, and this counts its claims from zero.
    pub claim: u32,
    pub arguments: Value,
    /// The agent's key, which the provider never sees and the judge does.
    pub agents_key: Option<String>,
    pub has_input: bool,
    pub provider_key: Option<String>,
    pub credentials: String,
    pub child: usize,
    pub started_at: Timestamp,
    pub left_at: Timestamp,
    pub stage: Stage,
}

type Reply = oneshot::Sender<Delivery>;

pub enum Stage {
    /// The gateway has yet to check its permit, as while it waits for a child to start.
    InGateway(oneshot::Sender<()>),
    InChild(Reply),
    OnItsWay(Reply),
    Answered(Reply, Delivery),
    Over,
}

pub struct Payment {
    pub refund: Refund,
    /// The attempt that made it. It is `None` for a refund that someone made by hand.
    pub attempt: Option<usize>,
    pub is_listed: bool,
}

pub struct Books {
    pub now: Timestamp,
    pub random: Rng,
    /// How many requests in a hundred go wrong.
    pub faults: u32,
    pub shows_merchant: bool,
    pub attempts: Vec<Attempt>,
    pub payments: Vec<Payment>,
    pub story: Vec<String>,
}

impl Books {
    pub fn tell(&mut self, line: String) {
        self.story.push(format!("{:.0}  {line}", self.now));
    }

    fn goes_wrong(&mut self) -> bool {
        self.random.u32(0..100) < self.faults
    }

    /// Moves an attempt on by one stage.
    pub fn advance(&mut self, index: usize) {
        self.attempts[index].stage =
            match std::mem::replace(&mut self.attempts[index].stage, Stage::Over) {
                Stage::InGateway(go) => {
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
                Stage::Over => Stage::Over,
            };
    }

    fn handle(&mut self, index: usize) -> Delivery {
        let fault = self.goes_wrong().then(|| self.random.u8(0..11));
        let payment = (!matches!(fault, Some(0..=2 | 9..))).then(|| self.pay_once(index));
        let error = |status: u16| text(&json!({"ok": false, "status": status}));
        let answer = match (fault, payment) {
            (Some(0), _) => error(422),
            (Some(9..), _) => error(429),
            (Some(1 | 3), _) => error(503),
            (Some(4), _) => Delivery::Errored { code: -32602, message: String::new(), data: None },
            (Some(5), _) => Delivery::Answered(json!({"resultType": "input_required"})),
            (Some(6), _) => text(&json!("nonsense")),
            (None, Some(payment)) => {
                let Refund { id, outcome, .. } = &self.payments[payment].refund;
                let status =
                    if *outcome == Outcome::Confirmed { "completed" } else { outcome.as_str() };
                text(&json!({"id": id, "status": status.to_uppercase()}))
            }
            _ => Delivery::Lost("the connection broke".to_owned()),
        };
        let made = payment.map_or("nothing", |it| &self.payments[it].refund.id);
        self.tell(format!("attempt {index} makes {made}, and is answered {answer:?}"));
        answer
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
        let arguments = attempt.arguments.clone();
        self.payments
            .iter()
            .position(has_its_key)
            .unwrap_or_else(|| self.pay(&arguments, Some(index)))
    }

    pub fn pay(&mut self, arguments: &Value, attempt: Option<usize>) -> usize {
        let outcomes = [Outcome::Pending, Outcome::Pending, Outcome::Failed];
        let outcome =
            if self.goes_wrong() { outcomes[self.random.usize(0..3)] } else { Outcome::Confirmed };
        let refund = Refund {
            id: format!("R{}", self.payments.len()),
            amount: format!("{} USD", arguments["amount"]["value"].as_str().unwrap())
                .parse()
                .unwrap(),
            outcome,
            at: self.now,
            target: arguments["capture_id"].as_str().map(str::to_owned),
        };
        let is_listed = !self.goes_wrong();
        self.payments.push(Payment { refund, attempt, is_listed });
        self.payments.len() - 1
    }
}

fn text(json: &Value) -> Delivery {
    Delivery::Answered(json!({"content": [{"type": "text", "text": json.to_string()}]}))
}

/// One gateway's upstream, and that machine's clock.
pub struct Child {
    pub number: usize,
    pub settings: UpstreamSettings,
    pub books: Arc<Mutex<Books>>,
    /// Whether the gateway can read the provider's records.
    pub has_records: bool,
    pub skew: Mutex<SignedDuration>,
    pub is_hung: Mutex<bool>,
}

impl Child {
    pub fn clock(&self) -> Timestamp {
        self.books.lock().unwrap().now + *self.skew.lock().unwrap()
    }

    /// What a child holds dies with it. One that is well passes it on.
    pub fn release(&self, is_killed: bool) {
        let mut books = self.books.lock().unwrap();
        for index in 0..books.attempts.len() {
            let attempt = &mut books.attempts[index];
            match attempt.stage {
                Stage::InChild(_) if attempt.child == self.number && is_killed => {
                    attempt.stage = Stage::Over
                }
                Stage::InChild(_) if attempt.child == self.number => books.advance(index),
                _ => {}
            }
        }
    }
}

#[async_trait]
impl Upstream for Child {
    fn settings(&self) -> &UpstreamSettings {
        &self.settings
    }

    fn health(&self) -> Health {
        Health::Ready
    }

    fn catalog(&self) -> Option<Arc<Catalog>> {
        Some(CATALOG.clone())
    }

    fn provider(&self) -> Option<&dyn Provider> {
        self.has_records.then_some(self)
    }

    async fn kill_if_hung(&self) {
        self.release(std::mem::take(&mut *self.is_hung.lock().unwrap()));
    }

    async fn read(&self, _: &ReadPass, _: Exchange) -> Delivery {
        unreachable!("the agents only write")
    }

    async fn relay(&self, _: Relayed, _: Value, _: Exchange) -> Delivery {
        unreachable!("the agents only write")
    }

    async fn dispatch(&self, permit: Permit, _: Exchange) -> BoxFuture<'static, Delivery> {
        let ((go, turn), (reply, answer), request) =
            (oneshot::channel(), oneshot::channel(), permit.request());
        let index = {
            let mut books = self.books.lock().unwrap();
            let (index, now) = (books.attempts.len(), books.now);
            books.tell(format!(
                "gateway {} starts attempt {index} for {}",
                self.number,
                permit.intent()
            ));
            books.attempts.push(Attempt {
                intent: permit.intent().clone(),
                claim: permit.attempt(),
                arguments: request.call.arguments.clone(),
                agents_key: request.idempotency_key.clone(),
                has_input: !request.call.input.is_empty(),
                provider_key: permit.provider_key().map(str::to_owned),
                credentials: self.settings.account.id.clone(),
                child: self.number,
                started_at: now,
                left_at: now,
                stage: Stage::InGateway(go),
            });
            index
        };
        let _ = turn.await;
        match permit.check(self.clock()) {
            Ok(()) => self.books.lock().unwrap().attempts[index].stage = Stage::InChild(reply),
            Err(cause) => drop(reply.send(Delivery::NeverSent(cause))),
        }
        Box::pin(async { answer.await.unwrap_or(Delivery::Lost("the child died".to_owned())) })
    }
}

#[async_trait]
impl Provider for Child {
    async fn facts(&self, _: Lookup, capture: &str) -> Facts {
        let mut books = self.books.lock().unwrap();
        if books.goes_wrong() && books.random.u8(0..3) == 0 {
            return Facts::missing("the provider is down");
        }
        let is_shown = |it: &&Payment| it.is_listed && it.refund.target.as_deref() == Some(capture);
        Facts {
            captured: "1000 USD".parse::<Money>().ok(),
            refunds: Some(
                books.payments.iter().filter(is_shown).map(|it| it.refund.clone()).collect(),
            ),
            merchant: books.shows_merchant.then(|| "MERCHANT".to_owned()),
            ..Facts::default()
        }
    }

    async fn follow(&self, _: Option<Lookup>, id: &str) -> anyhow::Result<Reading> {
        let books = self.books.lock().unwrap();
        let payment = books.payments.iter().find(|it| it.refund.id == id).unwrap();
        Ok(Reading::new(payment.refund.outcome, None))
    }
}
