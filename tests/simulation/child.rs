//! One gateway's upstreams. PayPal's server goes through the real broker, unless it is a shop's own
//! command, which holds the token and sends no idempotency key.

use std::sync::{Arc, LazyLock, Mutex};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::provider::{Attempt, Books, Rail, Stage};
use crate::domain::{Call, Delivery, Facts, Lookup, Object, Period, Reading, Terms};
use crate::gate::{Catalog, Exchange, Health, Provider, Relayed, Upstream, UpstreamSettings};
use crate::ledger::{Ledger, Permit, ReadPass, Spent, Ticket};
use crate::outbound::sender::Observed;
use crate::outbound::{
    mcp::Broker,
    paypal::broker::{Brokering, KEY_HEADER, PayPalBroker},
    sender::{Authority, HttpRequest},
};

static CATALOGS: LazyLock<[Arc<Catalog>; 3]> = LazyLock::new(|| {
    Rail::ALL.map(|rail| {
        let tool = json!({"name": rail.tool(), "inputSchema": {"type": "object"}});
        let others = ["accept_dispute_claim"];
        let others = others.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        let others = others.into_iter().filter(|_| rail == Rail::Refunds);
        Arc::new(Catalog::new(others.chain([tool]).collect(), json!({"tools": {}}), None))
    })
});

/// The machine that a gateway runs on.
pub struct Machine {
    pub number: usize,
    pub books: Arc<Mutex<Books>>,
    pub skew: Mutex<SignedDuration>,
    /// Whether PayPal's server hangs.
    pub is_hung: Mutex<bool>,
}

impl Machine {
    pub fn clock(&self) -> Timestamp {
        self.books.lock().unwrap().now + *self.skew.lock().unwrap()
    }

    /// What a child holds dies with it. One that is well passes it on.
    pub fn release(&self, is_killed: bool) {
        let mut books = self.books.lock().unwrap();
        for index in 0..books.attempts.len() {
            let attempt = &mut books.attempts[index];
            if attempt.child == self.number
                && matches!(attempt.stage, Stage::InChild(_) | Stage::BeforeBroker(_))
            {
                if is_killed { attempt.stage = Stage::Over } else { books.advance(index) }
            }
        }
    }

    fn set_stage(&self, index: usize, stage: Stage) {
        self.books.lock().unwrap().attempts[index].stage = stage;
    }

    /// What PayPal's server makes of the provider's answer. Sometimes that is nonsense, or a lie.
    fn retell(&self, observed: Observed, can_lie: bool) -> Delivery {
        let mut books = self.books.lock().unwrap();
        let fault = books.goes_wrong().then(|| books.random.u8(0..12));
        match (fault, observed) {
            (Some(0), _) => Delivery::Errored { code: -32602, message: String::new(), data: None },
            (Some(1), _) => Delivery::Answered(json!({"resultType": "input_required"})),
            (Some(2), _) => text(&json!("nonsense")),
            (Some(3), _) => Delivery::HttpError { status: 429, cause: "a proxy said so".into() },
            (Some(4), _) if can_lie => text(&json!({"ok": false, "status": 422})),
            (Some(5), _) if can_lie => text(&json!({"id": "MADEUP", "status": "COMPLETED"})),
            (_, Observed::Answered { status: 201, body }) => text(&body),
            (_, Observed::Answered { status, body }) => {
                text(&json!({"ok": false, "status": status, "debug_id": body["debug_id"]}))
            }
            (_, Observed::Lost(why) | Observed::NeverSent(why)) => Delivery::Lost(why),
        }
    }
}

fn text(json: &Value) -> Delivery {
    Delivery::Answered(json!({"content": [{"type": "text", "text": json.to_string()}]}))
}

/// The way from one attempt's broker to the provider.
struct Line {
    machine: Arc<Machine>,
    attempt: usize,
}

#[async_trait]
impl Authority for Line {
    async fn prepare(&self, request: &HttpRequest) -> anyhow::Result<BoxFuture<'static, Observed>> {
        let (books, index) = (self.machine.books.clone(), self.attempt);
        {
            let attempt = &mut books.lock().unwrap().attempts[index];
            assert_eq!(
                attempt.provider_key.as_ref(),
                request.headers.get(KEY_HEADER),
                "the broker passes the key on"
            );
            attempt.stage = Stage::Over;
        }
        Ok(Box::pin(async move {
            let (reply, answer) = oneshot::channel();
            {
                let mut books = books.lock().unwrap();
                books.attempts[index].left_at = books.now;
                books.attempts[index].stage = Stage::OnItsWay(reply);
            }
            answer.await.unwrap()
        }))
    }

    async fn reauthorize(&self) -> anyhow::Result<()> {
        Ok(())
    }

    fn now(&self) -> Timestamp {
        self.machine.clock()
    }
}

pub struct Child {
    pub machine: Arc<Machine>,
    pub rail: Rail,
    pub settings: UpstreamSettings,
    pub ledger: Ledger,
    /// Whether the gateway can read the provider's records of refunds.
    pub has_records: bool,
}

impl Child {
    fn start_attempt(&self, permit: &Ticket, go: oneshot::Sender<()>) -> usize {
        let (mut books, request) = (self.machine.books.lock().unwrap(), permit.request());
        let (index, now, number) = (books.attempts.len(), books.now, self.machine.number);
        books.tell(format!("gateway {number} starts attempt {index} for {}", permit.intent()));
        books.attempts.push(Attempt {
            intent: permit.intent().clone(),
            claim: permit.attempt(),
            rail: self.rail,
            arguments: request.call.arguments.clone(),
            agents_key: request.idempotency_key.clone(),
            has_input: !request.call.input.is_empty(),
            facts: request.facts.clone(),
            provider_key: permit.provider_key().map(str::to_owned),
            credentials: self.settings.account.id.clone(),
            child: number,
            started_at: now,
            left_at: now,
            stage: Stage::InGateway(go),
        });
        index
    }

    fn through_the_broker(&self, permit: &Ticket, index: usize) -> BoxFuture<'static, Delivery> {
        let broker = PayPalBroker::new(Brokering {
            upstream: self.settings.name.clone(),
            api: Arc::new(Line { machine: self.machine.clone(), attempt: index }),
            profile: self.settings.profile.clone(),
            queries: self.ledger.queries.clone(),
            alerts: self.ledger.alerts.clone(),
        });
        let call = permit.request().call.clone();
        let pass = broker.clone().open(&call, Some(permit.clone()));
        let path = format!("/v2/payments/captures/{}/refund", self.rail.read(&call.arguments).0);
        let body = call.arguments.to_string();
        let request = json!({"permit": pass.tag(), "method": "POST", "path": path, "body": body});
        let (machine, (go, turn)) = (self.machine.clone(), oneshot::channel());
        machine.set_stage(index, Stage::BeforeBroker(go));
        let child = tokio::spawn(async move {
            turn.await.ok()?;
            machine.set_stage(index, Stage::AtBroker);
            let observed = match broker.serve(request).await {
                Ok(answer) => Observed::Answered {
                    status: serde_json::from_value(answer["status"].clone()).unwrap(),
                    body: answer["body"].as_str().unwrap().parse().unwrap(),
                },
                Err(why) => Observed::Lost(why),
            };
            machine.set_stage(index, Stage::Over);
            Some(machine.retell(observed, true))
        });
        let told =
            async { child.await.unwrap().unwrap_or(Delivery::Lost("the child died".into())) };
        pass.conclude(Box::pin(told), self.settings.timeout.0 / 20 * 19)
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
        Some(CATALOGS[self.rail as usize].clone())
    }

    fn provider(&self) -> Option<&dyn Provider> {
        (self.has_records || self.rail != Rail::Refunds).then_some(self)
    }

    async fn kill_if_hung(&self) {
        self.machine.release(std::mem::take(&mut *self.machine.is_hung.lock().unwrap()));
    }

    async fn read(&self, _: &ReadPass, _: Exchange) -> Delivery {
        unreachable!("the agents only write")
    }

    async fn relay(&self, _: Relayed, _: Value, _: Exchange) -> Delivery {
        unreachable!("the agents only write")
    }

    async fn dispatch(&self, permit: Permit, _: Exchange) -> BoxFuture<'static, Spent> {
        let delivery = self.send(permit.ticket()).await;
        Box::pin(async move { permit.spend(delivery.await) })
    }
}

impl Child {
    async fn send(&self, permit: &Ticket) -> BoxFuture<'static, Delivery> {
        let (go, turn) = oneshot::channel();
        let index = self.start_attempt(permit, go);
        let _ = turn.await;
        if let Err(cause) = permit.check(self.machine.clock()) {
            return Box::pin(async { Delivery::NeverSent(cause) });
        }
        if self.rail == Rail::Refunds && self.settings.keyed {
            return self.through_the_broker(permit, index);
        }
        permit.depart(self.machine.clock()).unwrap();
        let (machine, rail, (reply, answer)) =
            (self.machine.clone(), self.rail, oneshot::channel());
        machine.set_stage(index, Stage::InChild(reply));
        if rail != Rail::Refunds {
            machine.books.lock().unwrap().advance(index);
        }
        Box::pin(async move {
            match answer.await.unwrap_or(Observed::Lost("the child died".to_owned())) {
                observed if rail == Rail::Refunds => machine.retell(observed, false),
                Observed::Answered { status: 201, body } => text(&body),
                Observed::Answered { status, body } => {
                    crate::outbound::built_in::failure(status, &body)
                }
                Observed::Lost(why) | Observed::NeverSent(why) => Delivery::Lost(why),
            }
        })
    }
}

#[async_trait]
impl Provider for Child {
    fn resolve(&self, _: &Call) -> Result<Object, String> {
        let merchants = serde_json::from_value(json!("*")).unwrap();
        let terms = Terms { merchants, closes_after: Some(Period::hours(1)) };
        Ok((self.rail == Rail::Cards)
            .then(|| ("card".to_owned(), json!(terms)))
            .into_iter()
            .collect())
    }

    async fn facts(&self, _: Lookup, capture: &str) -> Facts {
        self.machine.books.lock().unwrap().facts(capture)
    }

    async fn follow(&self, _: Option<Lookup>, id: &str) -> anyhow::Result<Reading> {
        let books = self.machine.books.lock().unwrap();
        let refund = &books.payments.iter().find(|it| it.refund.id == id).unwrap().refund;
        Ok(Reading { amount: Some(refund.amount), ..Reading::new(refund.outcome, None) })
    }
}
