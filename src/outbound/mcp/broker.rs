//! Makes a child's HTTP requests for it, so that it never holds the provider's token. A request is
//! made only if an open permit describes it, and a write's outcome is what the provider answered.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::domain::{
    Call, Delivery, IntentId, Profile,
    call::profile::requests::{Allowance, HttpRequest, Observed, RequestSpec},
    clipped, visible,
};
use crate::ledger::{Alerts, Permit, Queries};
use crate::system::random;

pub const METHOD: &str = "countersign/http";
/// The child finds its permit under this `_meta` key.
pub const PERMIT_META: &str = "countersign/permit";
/// A call that was given up is remembered for this long, since an honest child goes on with it. That
/// is longer than one request to the provider can take.
const LINGER: Duration = Duration::from_secs(3700);
/// A child that has held a write for longer than this has its request checked against the halts.
const PROMPT: Duration = Duration::from_millis(50);
/// Once the provider has answered, the child has this long to pass that on.
const CHILD_GRACE: Duration = Duration::from_secs(2);

/// The provider's API, with the token that only the gateway has.
#[async_trait]
pub trait Authority: Send + Sync {
    /// Readies a request, which can take a while. Nothing leaves until the result is awaited.
    async fn prepare(
        &self,
        request: &HttpRequest,
        headers: &BTreeMap<String, String>,
        idempotency_key: Option<String>,
    ) -> anyhow::Result<BoxFuture<'static, Observed>>;

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    /// Replaces a token that the provider has rejected.
    async fn reauthorize(&self) -> anyhow::Result<()>;
}

/// What the brokers of all of an upstream's children share.
#[derive(Clone)]
pub struct Brokering {
    pub upstream: String,
    pub api: Arc<dyn Authority>,
    pub profile: Arc<Profile>,
    pub queries: Queries,
    pub alerts: Alerts,
}

/// Serves one child.
pub struct Broker {
    shared: Brokering,
    permits: Mutex<HashMap<String, Open>>,
    /// This is cancelled when the child has done something that no honest one does.
    pub distrusted: CancellationToken,
}

struct Open {
    allowance: Allowance,
    write: Option<Arc<Write>>,
    writes_made: u32,
    /// Nobody waits for the call any more, so its further requests are refused.
    is_given_up: bool,
    /// The first request of a read that failed. The rest are not made.
    failure: Option<Observed>,
}

/// Why a child's request is not made.
enum Denial {
    /// An honest child can ask for this, too late or too often.
    Harmless(&'static str),
    /// It names the intent whose permit was misused, if there is one.
    Offence(Option<IntentId>),
}

struct Admitted {
    spec: RequestSpec,
    write: Option<Arc<Write>>,
    /// How many writes the call has made, with this one.
    number: u32,
}

struct Write {
    permit: Permit,
    opened: Instant,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    /// No further request can start.
    is_closed: bool,
    under_way: u32,
    is_complete: bool,
    first: Option<Observed>,
}

/// Keeps a permit open until it is dropped.
pub struct Pass {
    broker: Arc<Broker>,
    pub tag: String,
    call: Call,
    write: Option<Arc<Write>>,
    /// The child has answered the call.
    is_answered: bool,
}

impl Broker {
    pub fn new(shared: Brokering) -> Arc<Self> {
        Arc::new(Self { shared, permits: Mutex::default(), distrusted: CancellationToken::new() })
    }

    fn permits(&self) -> MutexGuard<'_, HashMap<String, Open>> {
        self.permits.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Only a write has a permit from the ledger.
    pub fn open(self: &Arc<Self>, call: &Call, permit: Option<Permit>) -> Pass {
        let write = permit.map(|permit| {
            Arc::new(Write { permit, opened: Instant::now(), progress: watch::Sender::default() })
        });
        let (tag, allowance) = (random::token(), self.shared.profile.allowance(call));
        let open = Open {
            allowance,
            write: write.clone(),
            writes_made: 0,
            is_given_up: false,
            failure: None,
        };
        self.permits().insert(tag.clone(), open);
        Pass { broker: self.clone(), tag, call: call.clone(), write, is_answered: false }
    }

    /// Answers a child's request. The work has a task of its own, so that it outlives the child.
    pub async fn serve(self: Arc<Self>, params: Value) -> Result<Value, String> {
        let answer = tokio::spawn(async move { self.make(params).await }).await;
        match answer.map_err(|error| error.to_string())? {
            Observed::Answered { status, body } => Ok(
                json!({"status": status, "body": body.as_str().map_or_else(|| body.to_string(), str::to_owned)}),
            ),
            Observed::NeverSent(why) | Observed::Lost(why) => Err(why),
        }
    }

    async fn make(&self, params: Value) -> Observed {
        let (text, tag) = (
            |name: &str| params[name].as_str().unwrap_or_default().to_owned(),
            params["permit"].as_str().unwrap_or_default(),
        );
        let body = params["body"].as_str().map(|it| it.parse().unwrap_or_else(|_| it.into()));
        let request = HttpRequest { method: text("method"), path: text("path"), body };
        let Admitted { spec, write, number } = match self.admit(tag, &request) {
            Ok(admitted) => admitted,
            Err(Denial::Harmless(why)) => return Observed::NeverSent(why.to_owned()),
            Err(Denial::Offence(about)) => {
                self.distrust(
                    about,
                    "asked for a request that no open call permits, which was refused",
                    params.to_string(),
                )
                .await;
                return Observed::NeverSent("the gateway does not permit this request".to_owned());
            }
        };
        let Some(write) = write.filter(|_| request.method != "GET") else {
            let observed = self.send(&request, &spec, None).await;
            if let Some(open) = self.permits().get_mut(tag).filter(|open| open.write.is_none()) {
                open.failure =
                    open.failure.take().or(observed.is_failure().then(|| observed.clone()));
            }
            return observed;
        };
        let observed = self.send(&request, &spec, Some((&write, number))).await;
        let has_more = self.permits().get_mut(tag).is_some_and(|open| match &observed {
            Observed::Answered { status: 200..300, body } => {
                open.allowance.note_answer(body);
                open.allowance.has_writes_left()
            }
            _ => false,
        });
        write.progress.send_modify(|it| {
            (it.under_way, it.is_complete) = (it.under_way - 1, !has_more);
            it.first.get_or_insert(observed.clone());
        });
        observed
    }

    fn admit(&self, tag: &str, request: &HttpRequest) -> Result<Admitted, Denial> {
        let mut permits = self.permits();
        let open = permits.get_mut(tag).ok_or(Denial::Offence(None))?;
        let Some(spec) = open.allowance.take(request) else {
            if !open.allowance.describes_read(request) {
                return Err(Denial::Offence(
                    open.write.as_ref().map(|it| it.permit.intent().clone()),
                ));
            }
            let why = "the call takes more requests than it is allowed; ask for less at a time";
            open.failure.get_or_insert(Observed::NeverSent(why.to_owned()));
            return Err(Denial::Harmless(why));
        };
        let is_closed = open.write.as_ref().is_some_and(|it| it.progress.borrow().is_closed);
        if is_closed || open.is_given_up || open.failure.is_some() || self.distrusted.is_cancelled()
        {
            return Err(Denial::Harmless("the call has ended"));
        }
        if let Some(write) = open.write.as_ref().filter(|_| request.method != "GET") {
            open.writes_made += 1;
            write.progress.send_modify(|it| it.under_way += 1);
        }
        Ok(Admitted { spec, write: open.write.clone(), number: open.writes_made })
    }

    /// A rejected token proves that the provider did nothing, so the request is then made once more.
    async fn send(
        &self,
        request: &HttpRequest,
        spec: &RequestSpec,
        write: Option<(&Write, u32)>,
    ) -> Observed {
        match self.send_once(request, spec, write).await {
            first @ Observed::Answered { status: 401, .. }
                if self.shared.api.reauthorize().await.is_ok() =>
            {
                match self.send_once(request, spec, write).await {
                    // The first request did leave, so its answer is the outcome.
                    Observed::NeverSent(_) => first,
                    second => second,
                }
            }
            observed => observed,
        }
    }

    async fn send_once(
        &self,
        request: &HttpRequest,
        spec: &RequestSpec,
        write: Option<(&Write, u32)>,
    ) -> Observed {
        // One tool can write twice: `create_invoice` also sends the invoice.
        let key = write.and_then(|(write, number)| {
            let key = write.permit.provider_key()?;
            Some(if number > 1 { format!("{key}-{number}") } else { key.to_owned() })
        });
        let prepared = async {
            let sending = self.shared.api.prepare(request, &spec.headers, key).await?;
            if let Some((write, _)) = write {
                self.check(write).await?;
            }
            anyhow::Ok(sending)
        };
        match prepared.await {
            Ok(sending) => sending.await,
            Err(error) => Observed::NeverSent(format!("{error:#}")),
        }
    }

    /// The last moment at which a write can be stopped.
    async fn check(&self, write: &Write) -> anyhow::Result<()> {
        if write.opened.elapsed() > PROMPT {
            let halts = self.shared.queries.halts().await?;
            halts
                .iter()
                .find(|it| it.covers(&write.permit.request().agent))
                .map_or(Ok(()), |halt| Err(anyhow::anyhow!("{halt}")))?;
        }
        anyhow::ensure!(
            !write.progress.borrow().is_closed,
            "its time ran out before it could leave"
        );
        write.permit.check(self.shared.api.now()).map_err(anyhow::Error::msg)
    }

    /// Only a child's first offence is reported, since it is replaced for that one.
    async fn distrust(&self, about: Option<IntentId>, what: &str, details: String) {
        if self.distrusted.is_cancelled() {
            return;
        }
        self.distrusted.cancel();
        let text = format!(
            "The server of upstream {} {what}. It is being replaced; check its package and its env.",
            self.shared.upstream
        );
        tracing::error!("{text}");
        if let Err(error) =
            self.shared.alerts.raise(about, text, visible(&clipped(&details, 2000))).await
        {
            tracing::error!("cannot record that: {error}");
        }
    }
}

impl Pass {
    /// Waits for the child's word on a write, closes the permit, and returns what really came of it.
    pub async fn conclude(
        mut self,
        told: impl Future<Output = Delivery>,
        patience: Duration,
    ) -> Delivery {
        let Some(write) = self.write.clone() else {
            let delivery = told.await;
            self.is_answered = true;
            let failure = self.broker.permits().get_mut(&self.tag).and_then(|it| it.failure.take());
            return self.broker.shared.profile.judge_read(&self.call, failure, delivery);
        };
        let mut progress = write.progress.subscribe();
        let answered = async {
            drop(progress.wait_for(|it| it.is_complete).await);
            sleep(CHILD_GRACE).await;
        };
        let told = tokio::select! {
            biased;
            told = timeout(patience, told) => told.ok(),
            () = answered => None,
        };
        self.is_answered = told.is_some();
        let told = told.unwrap_or(Delivery::Lost(String::new()));
        write.progress.send_modify(|it| it.is_closed = true);
        let observed =
            progress.wait_for(|it| it.under_way == 0).await.ok().and_then(|it| it.first.clone());
        let claim = json!(told).to_string();
        let (delivery, has_lied) =
            self.broker.shared.profile.judge(&write.permit.request().call, observed, told);
        if has_lied {
            self.broker
                .distrust(
                    Some(write.permit.intent().clone()),
                    "reported another outcome than the provider gave",
                    claim,
                )
                .await;
        }
        delivery
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let (broker, tag) = (self.broker.clone(), std::mem::take(&mut self.tag));
        self.write.iter().for_each(|it| it.progress.send_modify(|it| it.is_closed = true));
        if self.is_answered {
            broker.permits().remove(&tag);
        } else {
            broker.permits().entry(tag.clone()).and_modify(|open| open.is_given_up = true);
            tokio::spawn(async move {
                sleep(LINGER).await;
                broker.permits().remove(&tag);
            });
        }
    }
}
