//! The ledger's thread. It takes one command, drains what else is queued, gives each a savepoint,
//! commits once, and only then replies.

use std::{
    sync::{Arc, mpsc},
    thread::JoinHandle,
};

use jiff::Timestamp;
use tokio::sync::{oneshot, watch};

use super::{Location, Mode, Store, Tx, tx::Clock};
use crate::domain::{AuditKey, Head, Policy};
use crate::ledger::{LedgerError, Result};

/// This is more than all the gate's slots and connections can queue.
const QUEUE_LIMIT: usize = 16_384;
const BATCH_LIMIT: usize = 256;

/// Tells a command's caller its result, given the fate of the commit.
type Reply = Box<dyn FnOnce(Result<()>)>;
type Work = Box<dyn FnOnce(Result<&mut Tx>) -> Reply + Send>;
type Queued = (Mode, Work);

/// Submits commands to the ledger's queue.
#[derive(Clone)]
pub struct Db {
    commands: mpsc::SyncSender<Option<Queued>>,
    pub(in crate::ledger) policy: watch::Sender<Arc<Policy>>,
    /// Why the latest writing transaction that failed did so.
    failure: watch::Sender<Option<LedgerError>>,
}

/// Runs the commands in that queue.
pub struct Writer {
    /// `None` asks it to close.
    queue: mpsc::Receiver<Option<Queued>>,
    is_closed: bool,
    /// The head after our last transaction, and after our last durable one.
    seen: Option<Head>,
    durable: Option<Head>,
    key: Option<AuditKey>,
    policy: watch::Receiver<Arc<Policy>>,
    failure: watch::Sender<Option<LedgerError>>,
}

/// What runs inside a transaction, on the ledger's thread.
pub trait Command<T>: FnOnce(&mut Tx) -> Result<T> + Send + 'static {}
impl<T, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static> Command<T> for F {}

impl Db {
    pub fn new(key: Option<AuditKey>, policy: Arc<Policy>) -> (Self, Writer) {
        let (commands, queue) = mpsc::sync_channel(QUEUE_LIMIT);
        let (policy, in_force) = watch::channel(policy);
        let failure = watch::Sender::new(None);
        (
            Self { commands, policy, failure: failure.clone() },
            Writer {
                queue,
                is_closed: false,
                seen: None,
                durable: None,
                key,
                policy: in_force,
                failure,
            },
        )
    }

    /// Says why a transaction has failed, if one has since this was last asked.
    pub fn take_failure(&self) -> Option<LedgerError> {
        self.failure.send_replace(None)
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }

    pub(in crate::ledger) async fn read<T: Send + 'static>(
        &self,
        it: impl Command<T>,
    ) -> Result<T> {
        self.run(Mode::Read, it).await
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

    /// Runs `command` atomically. Its value is handed over only after the commit.
    pub(in crate::ledger) async fn run<T: Send + 'static>(
        &self,
        mode: Mode,
        command: impl Command<T>,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let work: Work = Box::new(move |tx| {
            let result = tx.and_then(|tx| tx.atomically(mode, command));
            // A caller that has gone away needs no reply.
            Box::new(move |commit| {
                drop(sender.send(result.and_then(|value| commit.map(|()| value))))
            })
        });
        self.commands.try_send(Some((mode, work))).map_err(|error| match error {
            mpsc::TrySendError::Full(_) => LedgerError::Overloaded,
            mpsc::TrySendError::Disconnected(_) => stopped(),
        })?;
        receiver.await.map_err(|_| stopped())?
    }
}

impl Writer {
    pub fn spawn(mut self, location: Location, db: &Db) -> Result<WriterThread> {
        let (report, opened) = mpsc::sync_channel(1);
        let serve = move || {
            let mut store = location.open();
            let _ = report.send(store.as_ref().map(drop).map_err(Clone::clone));
            while let Ok(Some(first)) = self.queue.recv() {
                self.run_batch(Some(first), &mut store, &Timestamp::now);
                if self.is_closed {
                    break;
                }
            }
        };
        let thread = std::thread::Builder::new().name("ledger".to_owned()).spawn(serve);
        let thread = thread.map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        let thread = WriterThread(db.clone(), Some(thread));
        opened.recv().map_err(|_| stopped())?.map(|()| thread)
    }

    /// Runs what is queued as one transaction. A store that has been replaced is closed for good.
    pub fn run_batch(
        &mut self,
        first: Option<Queued>,
        store: &mut Result<Box<dyn Store>>,
        clock: Clock,
    ) {
        let queued = self.queue.try_iter().inspect(|it| self.is_closed |= it.is_none());
        let batch: Vec<Queued> =
            first.into_iter().chain(queued.flatten()).take(BATCH_LIMIT).collect();
        let Some(mode) = batch.iter().map(|(mode, _)| *mode).max() else { return };
        let policy = self.policy.borrow().clone();
        let mut tx = store.as_mut().map_err(|error| error.clone()).and_then(|store| {
            store.check_in_place()?;
            let mut tx = Tx::begin(store.as_mut(), mode, self.key.as_ref(), &policy, clock)?;
            let has_moved = Some(tx.head()) != self.seen.as_ref();
            tx.check_continues(self.durable.as_ref().filter(|_| has_moved)).map(|()| tx)
        });
        let run = |(_, work): Queued| work(tx.as_mut().map_err(|error| error.clone()));
        let replies: Vec<Reply> = batch.into_iter().map(run).collect();
        self.seen = tx.as_ref().ok().map(|tx| tx.head().clone());
        let mut commit = tx.and_then(Tx::commit);
        if let Ok(open) = store {
            match &commit {
                // This fails when the database has already rolled back by itself.
                Err(_) => _ = open.execute("ROLLBACK", &[]),
                // No permit may come of a commit that went into a file which nobody else sees.
                Ok(()) if mode == Mode::Durable => {
                    (self.durable, commit) = (self.seen.clone(), open.check_in_place())
                }
                Ok(()) => {}
            }
            if let Err(error @ LedgerError::Replaced(_)) = &commit {
                tracing::error!("no more calls will pass: {error}");
                *store = Err(error.clone());
            }
        }
        if let Err(error) = &commit {
            self.failure.send_replace(Some(error.clone()));
        }
        replies.into_iter().for_each(|reply| reply(commit.clone()));
    }
}

/// Dropping this waits for the ledger's thread to finish what is queued and close the store.
pub struct WriterThread(Db, Option<JoinHandle<()>>);

impl Drop for WriterThread {
    fn drop(&mut self) {
        let _ = self.0.commands.send(None);
        self.1.take().map(JoinHandle::join);
    }
}

fn stopped() -> LedgerError {
    LedgerError::Unavailable("its thread has stopped".to_owned())
}
