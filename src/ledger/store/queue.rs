//! Submits commands to the ledger's thread, and tells of what they have changed.

use std::{
    sync::{Arc, OnceLock, mpsc},
    time::Duration,
};

use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::{Mode, Tx};
use crate::domain::Policy;
use crate::ledger::{LedgerError, Result};

/// This is more than all the gate's slots and connections can queue.
const QUEUE_LIMIT: usize = 16_384;
/// Other processes' changes are looked for this often, unless they notify us.
const POLL: Duration = Duration::from_millis(100);

/// Tells a command's caller its result, given the fate of the commit.
pub type Reply = Box<dyn FnOnce(Result<()>)>;
/// `None` asks the thread to close.
pub type Queued = Option<(Mode, Box<dyn Job>)>;

pub trait Job: Send {
    fn load(&self, tx: &mut Tx);
    fn run(self: Box<Self>, tx: Result<&mut Tx>) -> Reply;
}

/// What runs inside a transaction, on the ledger's thread.
pub trait Command<T>: FnOnce(&mut Tx) -> Result<T> + Send + 'static {}
impl<T, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static> Command<T> for F {}

struct Step<I, T> {
    mode: Mode,
    input: I,
    load: fn(&mut Tx, &I) -> Result<()>,
    apply: fn(&mut Tx, I) -> Result<T>,
    caller: oneshot::Sender<Result<T>>,
}

impl<I: Send, T: Send + 'static> Job for Step<I, T> {
    /// What a load misses is only read later, in a round trip of its own.
    fn load(&self, tx: &mut Tx) {
        let _ = (self.load)(tx, &self.input);
    }

    fn run(self: Box<Self>, tx: Result<&mut Tx>) -> Reply {
        let Self { mode, input, apply, caller, .. } = *self;
        let result = tx.and_then(|tx| tx.run(mode, |tx| apply(tx, input)));
        // A caller that has gone away needs no reply.
        Box::new(move |commit| drop(caller.send(result.and_then(|value| commit.map(|()| value)))))
    }
}

#[derive(Clone)]
pub struct Db {
    pub(super) commands: mpsc::SyncSender<Queued>,
    pub(in crate::ledger) policy: watch::Sender<Arc<Policy>>,
    /// Why the latest transaction that failed did so.
    pub(super) failure: watch::Sender<Option<LedgerError>>,
    /// It ticks when there is news, and holds the time between polls.
    pub(super) news: watch::Sender<Duration>,
    /// The connection for long reads, in a process that has one.
    pub(super) second: Arc<OnceLock<Db>>,
}

pub struct News(watch::Receiver<Duration>);

impl News {
    /// Returns when a process has changed something that others wait for, or it is time to poll.
    pub async fn next(&mut self) {
        let pause = *self.0.borrow();
        let _ = timeout(pause, self.0.changed()).await;
    }
}

impl Db {
    pub(super) fn with_queue(policy: watch::Sender<Arc<Policy>>) -> (Self, mpsc::Receiver<Queued>) {
        let (commands, queue) = mpsc::sync_channel(QUEUE_LIMIT);
        (
            Self {
                commands,
                policy,
                failure: watch::Sender::new(None),
                news: watch::Sender::new(POLL),
                second: Arc::default(),
            },
            queue,
        )
    }

    /// Says why a transaction has failed, if one has since this was last asked.
    pub fn take_failure(&self) -> Option<LedgerError> {
        self.failure.send_replace(None)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    pub fn news(&self) -> News {
        News(self.news.subscribe())
    }

    /// How often this store can be polled without burdening it.
    pub fn poll_period(&self) -> Duration {
        *self.news.borrow()
    }

    pub(in crate::ledger) async fn read<T: Send + 'static>(
        &self,
        it: impl Command<T>,
    ) -> Result<T> {
        self.run(Mode::Read, it).await
    }

    /// For pages, searches and reports, which must never hold up a payment.
    pub(in crate::ledger) async fn read_apart<T: Send + 'static>(
        &self,
        it: impl Command<T>,
    ) -> Result<T> {
        self.second.get().unwrap_or(self).read(it).await
    }

    /// A read whose queries do not depend on each other's rows, and so take one round trip.
    pub(in crate::ledger) async fn fetch<T: Send + 'static>(
        &self,
        it: impl Fn(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.step(Mode::Read, it, |tx, it| it(tx).map(drop), |tx, it| it(tx)).await
    }

    pub(in crate::ledger) async fn write<T: Send + 'static>(
        &self,
        it: impl Command<T>,
    ) -> Result<T> {
        self.run(Mode::Write, it).await
    }

    pub(in crate::ledger) async fn write_durably<T: Send + 'static>(
        &self,
        it: impl Command<T>,
    ) -> Result<T> {
        self.run(Mode::Durable, it).await
    }

    async fn run<T: Send + 'static>(&self, mode: Mode, command: impl Command<T>) -> Result<T> {
        self.step(mode, command, |_, _| Ok(()), |tx, command| command(tx)).await
    }

    /// Runs `apply` atomically, and hands its value over only after the commit. On a remote store,
    /// the queries that `load` makes are fetched beforehand, with those of the whole batch.
    pub(in crate::ledger) async fn step<I: Send + 'static, T: Send + 'static>(
        &self,
        mode: Mode,
        input: I,
        load: fn(&mut Tx, &I) -> Result<()>,
        apply: fn(&mut Tx, I) -> Result<T>,
    ) -> Result<T> {
        let (caller, answer) = oneshot::channel();
        let job = Box::new(Step { mode, input, load, apply, caller });
        self.commands.try_send(Some((mode, job))).map_err(|error| match error {
            mpsc::TrySendError::Full(_) => LedgerError::Overloaded,
            mpsc::TrySendError::Disconnected(_) => stopped(),
        })?;
        answer.await.map_err(|_| stopped())?
    }
}

pub fn stopped() -> LedgerError {
    LedgerError::Unavailable("its thread has stopped".to_owned())
}
