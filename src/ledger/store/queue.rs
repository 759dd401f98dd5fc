//! Submits commands to the ledger's thread, and tells of what they have changed.

use std::{
    sync::{Arc, OnceLock, mpsc},
    time::Duration,
};

use jiff::Timestamp;
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::{LedgerError, Mode, Query, Result, Rows, Statement, Tx};
use crate::domain::{Need, Policy};

/// This is more than all the gate's slots and connections can queue.
const QUEUE_LIMIT: usize = 16_384;
/// Other processes' changes are looked for this often, unless they notify us.
const POLL: Duration = Duration::from_millis(100);

/// Tells a command's caller its result, given the fate of the commit.
pub type Reply = Box<dyn FnOnce(Result<()>)>;
/// `None` asks the thread to close.
pub type Queued = Option<Job>;

/// Work for the ledger's thread.
pub struct Job {
    pub mode: Mode,
    /// What is loaded into the snapshot before the batch runs.
    pub needs: Vec<Need>,
    /// It is given the time at which the batch begins.
    pub prepare: Box<dyn FnOnce(Timestamp) -> Prepared + Send>,
}

pub struct Prepared {
    /// These are sent as the batch begins, and `run` gets their rows.
    pub statements: Vec<Statement>,
    pub run: Run,
}

type Run = Box<dyn FnOnce(Result<&mut Tx>, Rows) -> Reply>;

/// What runs inside a transaction, on the ledger's thread.
pub trait Work<T>: FnOnce(&mut Tx) -> Result<T> + Send + 'static {}
impl<T, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static> Work<T> for F {}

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

    pub(in crate::ledger) async fn read<T: Send + 'static>(&self, work: impl Work<T>) -> Result<T> {
        self.submit(Mode::Read, Vec::new(), work).await
    }

    /// For pages, searches and reports, which must never hold up a payment.
    pub(in crate::ledger) async fn read_apart<T: Send + 'static>(
        &self,
        work: impl Work<T>,
    ) -> Result<T> {
        self.second.get().unwrap_or(self).read(work).await
    }

    pub(in crate::ledger) async fn write<T: Send + 'static>(
        &self,
        work: impl Work<T>,
    ) -> Result<T> {
        self.submit(Mode::Write, Vec::new(), work).await
    }

    pub(in crate::ledger) async fn write_durably<T: Send + 'static>(
        &self,
        work: impl Work<T>,
    ) -> Result<T> {
        self.submit(Mode::Durable, Vec::new(), work).await
    }

    /// Runs `work` atomically, and hands its value over only after the commit.
    pub(in crate::ledger) async fn submit<T: Send + 'static>(
        &self,
        mode: Mode,
        needs: Vec<Need>,
        work: impl Work<T>,
    ) -> Result<T> {
        let (caller, answer) = oneshot::channel();
        let run = move |tx: Result<&mut Tx>, _| reply(caller, tx.and_then(|tx| tx.run(mode, work)));
        let prepare = |_| Prepared { statements: Vec::new(), run: Box::new(run) };
        self.queue(Job { mode, needs, prepare: Box::new(prepare) })?;
        answer.await.map_err(|_| stopped())?
    }

    /// A read that shares its one round trip with the rest of its batch. `query` is given the time.
    pub(in crate::ledger) async fn fetch<T: Send + 'static>(
        &self,
        query: impl FnOnce(Timestamp) -> Query<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, answer) = oneshot::channel();
        let prepare = |now| {
            let Query { statements, read } = query(now);
            let run = |tx: Result<&mut Tx>, rows| reply(caller, tx.and_then(|_| read(rows)));
            Prepared { statements, run: Box::new(run) }
        };
        self.queue(Job { mode: Mode::Read, needs: Vec::new(), prepare: Box::new(prepare) })?;
        answer.await.map_err(|_| stopped())?
    }

    fn queue(&self, job: Job) -> Result<()> {
        self.commands.try_send(Some(job)).map_err(|error| match error {
            mpsc::TrySendError::Full(_) => LedgerError::Overloaded,
            mpsc::TrySendError::Disconnected(_) => stopped(),
        })
    }
}

/// A caller that has gone away needs no reply.
fn reply<T: 'static>(caller: oneshot::Sender<Result<T>>, result: Result<T>) -> Reply {
    Box::new(move |commit| drop(caller.send(result.and_then(|value| commit.map(|()| value)))))
}

pub fn stopped() -> LedgerError {
    LedgerError::Unavailable("its thread has stopped".to_owned())
}
