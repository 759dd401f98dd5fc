//! The ledger's thread. It takes one command, drains what else is queued, runs them all in one
//! transaction, and replies only after the commit.

use std::{
    sync::{Arc, mpsc},
    thread::JoinHandle,
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::watch;

use super::{
    Db, KeptHead, LedgerError, Location, Mode, Result, Rows, Statement, Store, Tx, postgres,
    queue::{Job, Queued, Reply, stopped},
    tx::Clock,
};
use crate::domain::{AuditKey, Head, Policy};
use crate::ledger::{admin::restores::notice_rollback, load::Load, tables::entries};

const BATCH_LIMIT: usize = 256;
/// With no disk or network to wait for, a batch stays short, so that its callers go on during the next.
const QUICK_BATCH_LIMIT: usize = 12;
/// Behind PostgreSQL's notifications, a poll only covers poolers, lost ones and the passing of time.
const SLOW_POLL: Duration = Duration::from_secs(2);

/// How a ledger is opened.
#[derive(Default)]
pub struct Opening {
    pub key: Option<AuditKey>,
    /// A live ledger is never made implicitly.
    pub must_exist: bool,
    /// A process that writes holds the ledger against this, and keeps it up to date.
    pub kept: Option<KeptHead>,
    /// Nothing but a rehearsal has happened at this place, so an empty ledger is a fresh start.
    pub may_start_afresh: bool,
}

pub struct Writer {
    queue: mpsc::Receiver<Queued>,
    db: Db,
    is_closed: bool,
    /// The head after our last durable transaction.
    durable: Option<Head>,
    key: Option<AuditKey>,
    kept: Option<KeptHead>,
    kept_for_chain: Option<KeptHead>,
    /// The ledger lacks the kept head, which stays as it is until a person has resumed writes.
    is_behind: bool,
}

impl Db {
    pub fn new(key: Option<AuditKey>, policy: Arc<Policy>) -> (Self, Writer) {
        Writer::with_db(key, watch::Sender::new(policy))
    }

    /// For a process that keeps running: opens a second connection for long reads, and listens for
    /// other processes' news.
    pub fn serve(&self, location: Location) -> Result<WriterThread> {
        let (second, reader) = Writer::with_db(None, self.policy.clone());
        let thread = reader.spawn(location.clone(), Opening::default())?;
        let _ = self.second.set(second);
        if let Location::Postgres(server) = location {
            let news = self.news.clone();
            news.send_replace(SLOW_POLL);
            tokio::spawn(postgres::listen(*server, move || news.send_modify(|_| {})));
        }
        Ok(thread)
    }
}

impl Writer {
    fn with_db(key: Option<AuditKey>, policy: watch::Sender<Arc<Policy>>) -> (Db, Self) {
        let (db, queue) = Db::with_queue(policy);
        let writer = Self {
            queue,
            db: db.clone(),
            is_closed: false,
            durable: None,
            key,
            kept: None,
            kept_for_chain: None,
            is_behind: false,
        };
        (db, writer)
    }

    pub fn spawn(mut self, location: Location, opening: Opening) -> Result<WriterThread> {
        let ((report, opened), db) = (mpsc::sync_channel(1), self.db.clone());
        let serve = move || {
            let store = if opening.must_exist { location.open_existing() } else { location.open() };
            let mut store = store.and_then(|mut store| {
                self.hold_against(opening, store.as_mut(), &Timestamp::now).map(|()| store)
            });
            let _ = report.send(store.as_ref().map(drop).map_err(Clone::clone));
            while let Ok(first @ Some(_)) = self.queue.recv() {
                self.run_batch(first, &mut store, &Timestamp::now);
                if self.is_closed {
                    break;
                }
            }
        };
        let thread = std::thread::Builder::new().name("ledger".to_owned()).spawn(serve);
        let thread = WriterThread(
            db,
            Some(thread.map_err(|error| LedgerError::Unavailable(error.to_string()))?),
        );
        opened.recv().map_err(|_| stopped())?.map(|()| thread)
    }

    /// Halts a ledger that is behind the head which was kept for its place.
    pub fn hold_against(
        &mut self,
        opening: Opening,
        store: &mut dyn Store,
        clock: Clock,
    ) -> Result<()> {
        let Some(kept) = opening.kept else { return Ok(()) };
        let policy = self.db.policy();
        let last_seen = kept.read().or_else(|| kept_for_chain(&kept, store)?.read());
        let mut run = |mode, command: &dyn Fn(&mut Tx) -> Result<bool>| {
            let mut tx = Tx::new(store, mode, self.key.as_ref(), &policy, clock());
            let done = tx.begin(clock, None, Vec::new()).and_then(|_| {
                let answer = tx.run(mode, command)?;
                tx.commit().map(|()| answer)
            });
            done.inspect_err(|_| drop(store.execute("ROLLBACK", &[])))
        };
        if let Some(head) = last_seen
            && !run(Mode::Read, &|tx| tx.get(entries::includes(&head)))?
        {
            if opening.may_start_afresh && run(Mode::Read, &|tx| Ok(tx.head().seq == 0))? {
                let _ = kept.forget();
            } else {
                match run(Mode::Durable, &|tx| notice_rollback(tx, &head).map(|()| true)) {
                    // This process cannot write, and says so when it tries. The next one looks again.
                    Err(LedgerError::Retired(_)) => return Ok(()),
                    Err(error) if error.is_about_the_configuration() => return Ok(()),
                    noticed => self.is_behind = noticed?,
                }
            }
        }
        self.kept = Some(kept);
        Ok(())
    }

    fn keep_head(&mut self, store: &mut dyn Store) {
        let (Some(kept), Some(head)) = (&self.kept, &self.durable) else { return };
        if self.is_behind {
            let halts = store.query("SELECT 1 FROM halts WHERE cause IS NOT NULL", &[]);
            if !halts.is_ok_and(|halts| halts.is_empty()) || kept.forget().is_err() {
                return;
            }
            let _ = kept_for_chain(kept, store).map(|of_chain| of_chain.forget());
            self.is_behind = false;
        }
        if self.kept_for_chain.is_none() {
            self.kept_for_chain = kept_for_chain(kept, store);
        }
        let mut files = std::iter::once(kept).chain(&self.kept_for_chain);
        if let Err(error) = files.try_for_each(|file| file.advance(head)) {
            tracing::error!("cannot keep the ledger's head in the state folder: {error}");
        }
    }

    /// Runs what is queued as one transaction. A store that has been replaced is closed for good.
    pub fn run_batch(&mut self, first: Queued, store: &mut Result<Box<dyn Store>>, clock: Clock) {
        let queued = self.queue.try_iter().inspect(|it| self.is_closed |= it.is_none());
        let mut queued = first.into_iter().chain(queued.flatten());
        let mut batch = Vec::from_iter(queued.by_ref().take(QUICK_BATCH_LIMIT));
        if batch.iter().any(|job| job.mode == Mode::Durable)
            || store.as_ref().is_ok_and(|it| it.is_remote())
        {
            batch.extend(queued.take(BATCH_LIMIT - batch.len()));
        }
        let Some(mode) = batch.iter().map(|job| job.mode).max() else { return };
        let policy = self.db.policy();
        let now = clock();
        let mut tx = store.as_mut().map_err(|error| error.clone()).and_then(|store| {
            store.check_in_place()?;
            Ok(Tx::new(store.as_mut(), mode, self.key.as_ref(), &policy, now))
        });
        let replies = run_jobs(batch, &mut tx, &policy, now, |tx, statements| {
            tx.begin(clock, self.durable.as_ref(), statements)
        });
        let head = tx.as_ref().ok().map(|tx| tx.head().clone());
        let has_news = tx.as_ref().is_ok_and(|tx| tx.has_news);
        let has_grown = tx.as_ref().is_ok_and(Tx::has_grown);
        let mut commit = tx.and_then(Tx::commit);
        if let Ok(open) = store {
            match &commit {
                // This fails when the database has already rolled back by itself.
                Err(_) => _ = open.execute("ROLLBACK", &[]),
                // No permit may come of a commit that went into a file which nobody else sees.
                Ok(()) if mode == Mode::Durable => {
                    self.durable = head;
                    commit = open.check_in_place();
                    if has_grown && commit.is_ok() {
                        self.keep_head(open.as_mut());
                    }
                }
                Ok(()) => {}
            }
            if let Err(error @ LedgerError::Replaced(_)) = &commit {
                tracing::error!("no more calls will pass: {error}");
                *store = Err(error.clone());
            }
        }
        match &commit {
            Err(error) => drop(self.db.failure.send_replace(Some(error.clone()))),
            Ok(()) if has_news => self.db.news.send_modify(|_| {}),
            Ok(()) => {}
        }
        replies.into_iter().for_each(|reply| reply(commit.clone()));
    }
}

/// Sends all that the jobs are known to read as the transaction begins, and then runs each. If the
/// transaction cannot begin, `tx` becomes the error, which each job gets.
fn run_jobs(
    mut jobs: Vec<Job>,
    tx: &mut Result<Tx>,
    policy: &Policy,
    now: Timestamp,
    begin: impl FnOnce(&mut Tx, Vec<Statement>) -> Result<Rows>,
) -> Vec<Reply> {
    let load = Load::of(jobs.iter_mut().flat_map(|job| job.needs.drain(..)), policy, now);
    let mut statements = Vec::new();
    let mut runs = Vec::new();
    for job in jobs {
        let prepared = (job.prepare)(now);
        runs.push((prepared.statements.len(), prepared.run));
        statements.extend(prepared.statements);
    }
    let fetched = statements.len();
    statements.extend(load.statements());
    let mut rows = Vec::new();
    if let Ok(open) = tx {
        match begin(open, statements) {
            Ok(all) => {
                rows = all;
                // A command whose need could not be read asks for it again, and gets the error then.
                let _ = load.finish(open, rows.split_off(fetched));
            }
            Err(error) => *tx = Err(error),
        }
    }
    let mut rows = rows.into_iter();
    let mut replies = Vec::new();
    for (count, run) in runs {
        let own = rows.by_ref().take(count).collect();
        replies.push(run(tx.as_mut().map_err(|error| error.clone()), own));
    }
    replies
}

fn kept_for_chain(kept: &KeptHead, store: &mut dyn Store) -> Option<KeptHead> {
    let rows = store.query("SELECT hash FROM entries WHERE seq = 1", &[]).ok()?;
    Some(kept.of_chain(rows.first()?.maybe_text(0)?))
}

/// Dropping this waits for the ledger's thread to finish what is queued and close the store.
pub struct WriterThread(Db, Option<JoinHandle<()>>);

impl Drop for WriterThread {
    fn drop(&mut self) {
        let _ = self.0.commands.send(None);
        self.1.take().map(JoinHandle::join);
    }
}
