//! Makes a child's HTTP requests for it, so that it never holds the provider's token. A request is
//! made only if an open permit describes it, and a write's outcome is what the provider answered.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    templates::Allowance,
    witness::{Judgement, is_failure, judge, judge_read},
};
use crate::domain::{
    Call, Delivery, IntentId, Profile, call::profile::RequestSpec, clipped, visible,
};
use crate::ledger::{Alerts, Queries, Ticket};
use crate::outbound::{
    mcp::{Broker, OpenCall},
    sender::{self, Authority, HttpRequest, Observed},
};
use crate::system::random;

pub const KEY_HEADER: &str = "PayPal-Request-Id";
const LONGEST_REQUEST: Duration = Duration::from_secs(3600);
/// A call that was given up is remembered for this long, since an honest child goes on with it. That
/// is longer than one request to the provider can take.
const LINGER: Duration = Duration::from_secs(3700);
/// Once the provider has answered, the child has this long to pass that on.
const CHILD_GRACE: Duration = Duration::from_secs(2);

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
pub struct PayPalBroker {
    shared: Brokering,
    /// The calls that are open, by their tags.
    calls: Mutex<HashMap<String, Open>>,
    distrusted: CancellationToken,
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
    ticket: Ticket,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Default)]
struct Progress {
    under_way: u32,
    is_complete: bool,
    first: Option<Observed>,
}

/// Keeps a call open until it is dropped.
struct Pass {
    broker: Arc<PayPalBroker>,
    tag: String,
    call: Call,
    write: Option<Arc<Write>>,
    /// The child has answered the call.
    is_answered: bool,
}

#[async_trait]
impl Broker for PayPalBroker {
    fn open(self: Arc<Self>, call: &Call, ticket: Option<Ticket>) -> Box<dyn OpenCall> {
        let write =
            ticket.map(|ticket| Arc::new(Write { ticket, progress: watch::Sender::default() }));
        let open = Open {
            allowance: Allowance::of(call, &self.shared.profile),
            write: write.clone(),
            writes_made: 0,
            is_given_up: false,
            failure: None,
        };
        let tag = random::token();
        self.calls().insert(tag.clone(), open);
        Box::new(Pass { broker: self, tag, call: call.clone(), write, is_answered: false })
    }

    /// The work has a task of its own, so that it outlives the child.
    async fn serve(self: Arc<Self>, params: Value) -> Result<Value, String> {
        let answer = tokio::spawn(async move { self.make(params).await }).await;
        match answer.map_err(|error| error.to_string())? {
            Observed::Answered { status, body } => {
                let body = body.as_str().map_or_else(|| body.to_string(), str::to_owned);
                Ok(json!({"status": status, "body": body}))
            }
            Observed::NeverSent(why) | Observed::Lost(why) => Err(why),
        }
    }

    fn distrusted(&self) -> &CancellationToken {
        &self.distrusted
    }
}

impl PayPalBroker {
    pub fn new(shared: Brokering) -> Arc<Self> {
        Arc::new(Self { shared, calls: Mutex::default(), distrusted: CancellationToken::new() })
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<String, Open>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn make(&self, params: Value) -> Observed {
        let text = |name: &str| params[name].as_str().unwrap_or_default();
        let tag = text("permit");
        let mut request = HttpRequest {
            method: text("method").to_owned(),
            path: text("path").to_owned(),
            headers: BTreeMap::new(),
            body: params["body"].as_str().map(|body| body.parse().unwrap_or_else(|_| body.into())),
            timeout: LONGEST_REQUEST,
        };
        let Admitted { spec, write, number } = match self.admit(tag, &request) {
            Ok(admitted) => admitted,
            Err(Denial::Harmless(why)) => return Observed::NeverSent(why.to_owned()),
            Err(Denial::Offence(about)) => {
                let offence = "asked for a request that no open call permits, which was refused";
                self.distrust(about, offence, params.to_string()).await;
                return Observed::NeverSent("the gateway does not permit this request".to_owned());
            }
        };
        request.headers = spec.headers;
        match write.filter(|_| request.method != "GET") {
            Some(write) => self.write(tag, request, &write, number).await,
            None => self.read(tag, &request).await,
        }
    }

    async fn read(&self, tag: &str, request: &HttpRequest) -> Observed {
        let observed = sender::read(self.shared.api.as_ref(), request).await;
        if is_failure(&observed)
            && let Some(open) = self.calls().get_mut(tag).filter(|open| open.write.is_none())
        {
            open.failure.get_or_insert(observed.clone());
        }
        observed
    }

    async fn write(
        &self,
        tag: &str,
        mut request: HttpRequest,
        write: &Write,
        number: u32,
    ) -> Observed {
        if let Some(key) = write.ticket.provider_key() {
            // One tool can write twice: `create_invoice` also sends the invoice.
            let key = if number > 1 { format!("{key}-{number}") } else { key.to_owned() };
            request.headers.insert(KEY_HEADER.to_owned(), key);
        }
        let Brokering { api, queries, .. } = &self.shared;
        let observed = sender::write(api.as_ref(), queries, &write.ticket, &request).await;
        let has_more = self.calls().get_mut(tag).is_some_and(|open| match &observed {
            Observed::Answered { status: 200..300, body } => {
                open.allowance.note_answer(body);
                open.allowance.has_writes_left()
            }
            _ => false,
        });
        write.progress.send_modify(|progress| {
            progress.under_way -= 1;
            progress.is_complete = !has_more;
            progress.first.get_or_insert(observed.clone());
        });
        observed
    }

    fn admit(&self, tag: &str, request: &HttpRequest) -> Result<Admitted, Denial> {
        let mut calls = self.calls();
        let open = calls.get_mut(tag).ok_or(Denial::Offence(None))?;
        let Some(spec) = open.allowance.take(request) else {
            if !open.allowance.describes_read(request) {
                return Err(Denial::Offence(
                    open.write.as_ref().map(|write| write.ticket.intent().clone()),
                ));
            }
            let why = "the call takes more requests than it is allowed; ask for less at a time";
            open.failure.get_or_insert(Observed::NeverSent(why.to_owned()));
            return Err(Denial::Harmless(why));
        };
        let is_closed = open.write.as_ref().is_some_and(|write| write.ticket.is_closed());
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

#[async_trait]
impl OpenCall for Pass {
    fn tag(&self) -> &str {
        &self.tag
    }

    async fn conclude(
        mut self: Box<Self>,
        told: BoxFuture<'static, Delivery>,
        patience: Duration,
    ) -> Delivery {
        let profile = self.broker.shared.profile.clone();
        let Some(write) = self.write.clone() else {
            let told = told.await;
            self.is_answered = true;
            let failure =
                self.broker.calls().get_mut(&self.tag).and_then(|open| open.failure.take());
            return judge_read(&profile, &self.call, failure, told);
        };
        let mut progress = write.progress.subscribe();
        let answered = async {
            drop(progress.wait_for(|progress| progress.is_complete).await);
            sleep(CHILD_GRACE).await;
        };
        let told = tokio::select! {
            biased;
            told = timeout(patience, told) => told.ok(),
            () = answered => None,
        };
        self.is_answered = told.is_some();
        let told = told.unwrap_or(Delivery::Lost(String::new()));
        write.ticket.close();
        let at_rest = progress.wait_for(|progress| progress.under_way == 0).await;
        let observed = at_rest.ok().and_then(|progress| progress.first.clone());
        let claim = json!(told).to_string();
        let Judgement { delivery, has_lied } = judge(&profile, &self.call, observed, told);
        if has_lied {
            let offence = "reported another outcome than the provider gave";
            self.broker.distrust(Some(write.ticket.intent().clone()), offence, claim).await;
        }
        delivery
    }
}

impl Drop for Pass {
    fn drop(&mut self) {
        let (broker, tag) = (self.broker.clone(), std::mem::take(&mut self.tag));
        self.write.iter().for_each(|write| write.ticket.close());
        if self.is_answered {
            broker.calls().remove(&tag);
        } else {
            broker.calls().entry(tag.clone()).and_modify(|open| open.is_given_up = true);
            tokio::spawn(async move {
                sleep(LINGER).await;
                broker.calls().remove(&tag);
            });
        }
    }
}
