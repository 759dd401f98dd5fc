//! What the gate needs from the edges.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use jiff::Timestamp;
use serde_json::Value;

use super::{Catalog, Exchange, Relayed};
use crate::domain::{
    Account, Call, Delivery, Facts, Lookup, Money, Object, Outcome, OutgoingNotice, Owner, Period,
    Problem, Profile, Reading, Receipt, Span,
    books::reconcile::Statement,
    call::profile::Record,
    index::{Listed, Source, Transaction},
};
use crate::ledger::{Permit, ReadPass, Spent};

pub const PING_WAIT: Period = Period::seconds(5);

#[async_trait]
pub trait Upstream: Send + Sync {
    fn settings(&self) -> &UpstreamSettings;

    fn health(&self) -> Health;

    /// What is wrong, if it is not ready.
    fn fault(&self) -> Option<String> {
        let name = &self.settings().name;
        match self.health() {
            Health::Ready => None,
            Health::Starting => Some(format!("upstream {name} has not finished starting")),
            Health::Hung => Some(format!("upstream {name} does not answer pings")),
            Health::Down(cause) => Some(format!("upstream {name} is down: {cause}")),
        }
    }

    fn search(&self) -> Option<&dyn Search> {
        self.provider()?.search()
    }

    /// Its tools, as last listed. They outlast a restart of the server.
    fn catalog(&self) -> Option<Arc<Catalog>>;

    /// The way to the provider's own records, if the gateway has one.
    fn provider(&self) -> Option<&dyn Provider>;

    /// Tries at once to start it, if it is down, and waits briefly for the result.
    async fn revive(&self) {}

    /// After a missed deadline, this kills a child that also misses a ping. It returns once the
    /// child has answered or is dead, and another is then started in its place.
    async fn kill_if_hung(&self) {}

    async fn read(&self, pass: &ReadPass, exchange: Exchange) -> Delivery;

    async fn relay(&self, method: Relayed, params: Value, exchange: Exchange) -> Delivery;

    /// Sends the permit's call, once: there are no other arguments to swap in. It returns when the
    /// call has left or cannot leave, with the wait for what comes of it.
    async fn dispatch(&self, permit: Permit, exchange: Exchange) -> BoxFuture<'static, Spent>;
}

/// What the gateway itself can ask of, or hear from, a provider. Each does only some of it.
#[async_trait]
pub trait Provider: Send + Sync {
    /// What the configuration adds to a call before it is hashed, or what is wrong with the call.
    fn resolve(&self, _call: &Call) -> Result<Object, String> {
        Ok(Object::new())
    }

    /// Returns by a deadline of its own, with whatever could be had.
    async fn facts(&self, _lookup: Lookup, _target: &str) -> Facts {
        Facts::default()
    }

    /// Whose a record is. It is empty if that cannot be established.
    async fn owner(&self, _record: Record, _id: &str) -> Owner {
        Owner::default()
    }

    /// The way to search the shop's payments, if it has one.
    fn search(&self) -> Option<&dyn Search> {
        None
    }

    /// How a call that the provider had accepted stands now.
    async fn follow(&self, _lookup: Option<Lookup>, _provider_id: &str) -> anyhow::Result<Reading> {
        Ok(Reading::new(Outcome::Pending, None))
    }

    /// Fetches the provider's own list of the payments that such an upstream makes.
    async fn statement(
        &self,
        _since: Timestamp,
        _until: Timestamp,
    ) -> anyhow::Result<Option<Statement>> {
        Ok(None)
    }

    /// Adds the records of our own payments, for a provider whose statement lists them under other ids.
    async fn add_own_records(
        &self,
        _statement: &mut Statement,
        _ids: &[&str],
    ) -> anyhow::Result<()> {
        Ok(())
    }

    /// Makes a payment with no real money, for the self-test to refund. Returns its id.
    async fn make_test_payment(&self, _amount: Money) -> anyhow::Result<String> {
        anyhow::bail!("this provider has no test payments")
    }

    /// The tool and the arguments with which an agent would refund part of a test payment.
    async fn test_refund(
        &self,
        _payment: &str,
        _amount: Money,
    ) -> anyhow::Result<(&'static str, Value)> {
        anyhow::bail!("this provider has no test payments")
    }

    /// Ends the current token, so that the next has the permissions that the app has now.
    async fn renew_token(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Books whatever its callbacks should have brought, and says how many were missed.
    async fn catch_up(&self, _since: Timestamp) -> anyhow::Result<Option<usize>> {
        Ok(None)
    }

    /// Whether its API answers and takes our credentials. It is asked only if that is in doubt.
    async fn ping(&self) -> Result<(), Problem> {
        Ok(())
    }

    /// Work that is due by the clock. It is run every few seconds.
    async fn upkeep(&self) -> anyhow::Result<()> {
        Ok(())
    }

    /// Answers with an HTTP status and a body.
    async fn callback(&self, _callback: &Callback<'_>) -> (u16, Value) {
        (404, Value::Null)
    }

    /// Proves what starting the upstream does not, and may add a note.
    async fn check(&self) -> anyhow::Result<Option<String>> {
        Ok(None)
    }
}

/// A provider's list of all that has moved in the shop's account.
#[async_trait]
pub trait Search: Send + Sync {
    /// One page of a window's rows: the first, or the one that an earlier page has named.
    async fn list(&self, window: Span, page: Option<&str>) -> Result<Listing, SearchError>;

    /// The rows that may have changed long after they were listed, and that no new window shows.
    async fn late_changes(&self) -> Result<Vec<Listed>, SearchError> {
        Ok(Vec::new())
    }

    /// A row as it stands now.
    async fn reread(&self, row: &Transaction) -> anyhow::Result<Option<Listed>>;

    /// The payments that an id names, without the index: itself, or those of an order, a
    /// subscription or an invoice. Text that is not such an id names none.
    async fn payments_of(&self, id: &str) -> anyhow::Result<Vec<String>>;
}

pub struct Listing {
    pub rows: Vec<Listed>,
    pub next_page: Option<String>,
    /// The provider's records end here.
    pub listed_until: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("one second holds more rows than the provider will list")]
    TooLarge,
    #[error("{}", .0.one_line())]
    NotPermitted(Problem),
    #[error("{0:#}")]
    Failed(#[from] anyhow::Error),
}

/// A POST to `/hooks/UPSTREAM/ROUTE`. Nothing about it has been verified.
pub struct Callback<'a> {
    pub route: &'a str,
    pub headers: Vec<(&'a str, &'a str)>,
    pub body: &'a [u8],
}

#[derive(Clone, Debug)]
pub struct UpstreamSettings {
    pub name: String,
    pub prefix: String,
    pub profile: Arc<Profile>,
    pub account: Account,
    pub timeout: Period,
    /// Whether it passes an idempotency key on to the provider.
    pub keyed: bool,
    pub require_idempotency_key: bool,
    pub pins: bool,
    /// The arguments that a client adds by itself, and that are dropped.
    pub ignored_arguments: Vec<String>,
}

impl UpstreamSettings {
    pub fn source(&self) -> Source {
        Source { environment: self.account.environment, upstream: self.name.clone() }
    }
}

/// In a fault, what follows this is a child's own output, which can be about any agent's call.
pub const CHILD_OUTPUT: &str = ", after printing: ";

/// The part of a fault that an agent may be told.
pub fn without_child_output(fault: &str) -> &str {
    fault.split(CHILD_OUTPUT).next().unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd)]
pub enum Health {
    Starting,
    Ready,
    /// It is running, and has missed a ping.
    Hung,
    Down(String),
}

#[async_trait]
pub trait Channel: Send + Sync {
    fn name(&self) -> &'static str;

    /// Whether one process at a time must serve it, for its connection or its rate limits.
    fn is_exclusive(&self) -> bool {
        false
    }

    async fn deliver(&self, outgoing: &OutgoingNotice) -> Result<Receipt, Undeliverable>;

    /// Proves that it works, as far as that can be done without a person.
    async fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

#[derive(Debug)]
pub struct Undeliverable {
    pub cause: String,
    /// How long the service asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl From<anyhow::Error> for Undeliverable {
    fn from(error: anyhow::Error) -> Self {
        Self { cause: format!("{error:#}"), retry_after: None }
    }
}
