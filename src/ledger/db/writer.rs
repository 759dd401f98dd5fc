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

#[derive(Clone)]
pub struct Writer(mpsc::SyncSender<(Mode, Work)>);

impl Writer {
    pub fn spawn(
        location: Location,
        key: Option<AuditKey>,
        policy: watch::Receiver<Arc<Policy>>,
    ) -> Result<Self> {
        let (sender, queue) = mpsc::sync_channel(QUEUE_LIMIT);
        let (report, opened) = mpsc::sync_channel(1);
        let serve = move || {
            let store = location.open();
            let _ = report.send(store.as_ref().map(drop).map_err(Clone::clone));
            let Ok(mut store) = store else { return };
            while let Ok(first) = queue.recv() {
                let batch =
                    std::iter::once(first).chain(queue.try_iter()).take(BATCH_LIMIT).collect();
                let policy = policy.borrow().clone();
                run_batch(store.as_mut(), key.as_ref(), &policy, batch);
            }
        };
        let thread = std::thread::Builder::new().name("ledger".to_owned()).spawn(serve);
        thread.map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        opened.recv().map_err(|_| stopped())?.map(|()| Self(sender))
    }

    /// Runs `command` atomically. Its value is handed over only after the commit.
    pub async fn run<T: Send + 'static>(
        &self,
        mode: Mode,
        command: impl FnOnce(&mut Tx) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        let work: Work = Box::new(move |tx| {
            let result = tx.and_then(|tx| tx.atomically(mode, command));
            // A caller that has gone away needs no reply.
            Box::new(move |commit| {
                drop(sender.send(result.and_then(|value| commit.map(|()| value))))
            })
        });
        self.0.try_send((mode, work)).map_err(|error| match error {
            mpsc::TrySendError::Full(_) => LedgerError::Overloaded,
            mpsc::TrySendError::Disconnected(_) => stopped(),
        })?;
        receiver.await.map_err(|_| stopped())?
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
