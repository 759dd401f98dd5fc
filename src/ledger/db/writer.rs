//! The ledger's thread. It takes one command, drains what else is queued, gives each a savepoint,
//! commits once, and only then replies.

use std::sync::{Arc, mpsc};

use tokio::sync::{oneshot, watch};

use super::{Location, Mode, Store, Tx};
use crate::domain::{audit::AuditKey, policy::Policy};
use crate::ledger::{LedgerError, Result};

const QUEUE_LIMIT: usize = 4096;
const BATCH_LIMIT: usize = 256;

/// Tells a command's caller its result, given the fate of the commit.
type Reply = Box<dyn FnOnce(Result<()>)>;
type Work = Box<dyn FnOnce(Result<&mut Tx>) -> Reply + Send>;

/// The end of the queue at which commands are submitted.
#[derive(Clone)]
pub struct Db {
    commands: mpsc::SyncSender<(Mode, Work)>,
    pub(in crate::ledger) policy: watch::Sender<Arc<Policy>>,
}

/// The end at which they are run.
pub struct Writer {
    queue: mpsc::Receiver<(Mode, Work)>,
    key: Option<AuditKey>,
    policy: watch::Receiver<Arc<Policy>>,
}

/// What runs inside a transaction, on the ledger's thread.
pub trait Command<T>: FnOnce(&mut Tx) -> Result<T> + Send + 'static {}
impl<T, F: FnOnce(&mut Tx) -> Result<T> + Send + 'static> Command<T> for F {}

impl Db {
    pub fn new(key: Option<AuditKey>, policy: Arc<Policy>) -> (Self, Writer) {
        let (commands, queue) = mpsc::sync_channel(QUEUE_LIMIT);
        let (policy, in_force) = watch::channel(policy);
        (Self { commands, policy }, Writer { queue, key, policy: in_force })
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
        self.commands.try_send((mode, work)).map_err(|error| match error {
            mpsc::TrySendError::Full(_) => LedgerError::Overloaded,
            mpsc::TrySendError::Disconnected(_) => stopped(),
        })?;
        receiver.await.map_err(|_| stopped())?
    }
}

impl Writer {
    pub fn spawn(self, location: Location) -> Result<()> {
        let (report, opened) = mpsc::sync_channel(1);
        let serve = move || {
            let store = location.open();
            let _ = report.send(store.as_ref().map(drop).map_err(Clone::clone));
            let Ok(mut store) = store else { return };
            while let Ok(first) = self.queue.recv() {
                let batch =
                    std::iter::once(first).chain(self.queue.try_iter()).take(BATCH_LIMIT).collect();
                let policy = self.policy.borrow().clone();
                run_batch(store.as_mut(), self.key.as_ref(), &policy, batch);
            }
        };
        let thread = std::thread::Builder::new().name("ledger".to_owned()).spawn(serve);
        thread.map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        opened.recv().map_err(|_| stopped())?
    }
}

fn stopped() -> LedgerError {
    LedgerError::Unavailable("its thread has stopped".to_owned())
}

fn run_batch(
    store: &mut dyn Store,
    key: Option<&AuditKey>,
    policy: &Policy,
    batch: Vec<(Mode, Work)>,
) {
    let mode = batch.iter().map(|(mode, _)| *mode).max().unwrap_or(Mode::Read);
    let mut tx = Tx::begin(store, mode, key, policy);
    let replies: Vec<Reply> = batch
        .into_iter()
        .map(|(_, work)| work(tx.as_mut().map_err(|error| error.clone())))
        .collect();
    let commit = tx.and_then(Tx::commit);
    if commit.is_err() {
        // This fails when the database has already rolled back by itself.
        let _ = store.execute("ROLLBACK", &[]);
    }
    for reply in replies {
        reply(commit.clone());
    }
}
