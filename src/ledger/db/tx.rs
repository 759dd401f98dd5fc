//! One transaction, and its end of the audit chain.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Mode, Param, Row, Store, params};
use crate::domain::{AuditKey, Draft, Event, Head, Period, Place, Policy};
use crate::ledger::{LedgerError, Result};
use crate::system::random;

/// This is longer than the database lets a lost connection keep the lock.
const REREAD_WAIT: Duration = Duration::from_secs(15);
const REREAD_PAUSE: Duration = Duration::from_millis(100);

/// A clock up to this far behind the last entry takes that entry's time. An entry that is further
/// ahead came from a wrong clock, and must not hold every later one to it.
pub const CLOCK_SKEW: Period = Period::seconds(5);

pub type Clock<'a> = &'a dyn Fn() -> Timestamp;

pub struct Tx<'a> {
    store: &'a mut dyn Store,
    key: Option<&'a AuditKey>,
    pub policy: &'a Policy,
    pub mode: Mode,
    /// This is read after the lock was won, so that entries' times run in their order.
    pub now: Timestamp,
    pub done: Done,
    chain: Chain,
    stored_seq: i64,
    /// This is set when the database has abandoned the transaction. Nothing more may run in it.
    broken: Option<LedgerError>,
}

#[derive(Clone)]
struct Chain {
    head: Head,
    key_id: Option<String>,
    has_policy: bool,
}

/// Upkeep that the commands of one transaction need to do only once.
#[derive(Default)]
pub struct Done {
    pub renewed: Option<String>,
    pub moved_windows: Vec<i64>,
}

impl<'a> Tx<'a> {
    pub fn begin(
        store: &'a mut dyn Store,
        mode: Mode,
        key: Option<&'a AuditKey>,
        policy: &'a Policy,
        clock: Clock,
    ) -> Result<Self> {
        store.begin(mode)?;
        Self::join(store, mode, key, policy, clock)
    }

    /// Takes over a transaction that has begun.
    pub fn join(
        store: &'a mut dyn Store,
        mode: Mode,
        key: Option<&'a AuditKey>,
        policy: &'a Policy,
        clock: Clock,
    ) -> Result<Self> {
        let rows = store.query("SELECT seq, hash, key_id, closed_because, at FROM head", &[])?;
        let [row] = &rows[..] else {
            return Err(LedgerError::Damaged("its head is missing".into()));
        };
        if let Some(why) = row.maybe_text(3).filter(|_| mode != Mode::Read) {
            return Err(LedgerError::Retired(why.to_owned()));
        }
        let head = Head { seq: row.int(0)?, hash: row.string(1)? };
        let (clock, last) = (clock(), row.time(4)?);
        let now = if last <= CLOCK_SKEW.after(clock) { clock.max(last) } else { clock };
        let (stored_seq, done) = (head.seq, Done::default());
        let chain = Chain { head, key_id: row.string(2).ok(), has_policy: false };
        Ok(Self { store, key, policy, mode, now, done, chain, stored_seq, broken: None })
    }

    /// Fails if the chain has lost an entry that we committed durably, as when a database is
    /// restored, or fails over to a standby that lagged, under a running process.
    pub fn check_continues(&mut self, ours: Option<&Head>) -> Result<()> {
        match ours.filter(|ours| ours.seq > 0) {
            Some(ours) if !has_entry(self.store, ours)? => {
                Err(LedgerError::Replaced(format!("its entry {} is gone", ours.seq)))
            }
            _ => Ok(()),
        }
    }

    pub fn commit(self) -> Result<()> {
        if let Some(error) = self.broken {
            return Err(error);
        }
        let Chain { head, key_id, .. } = &self.chain;
        if head.seq != self.stored_seq {
            let sql = "UPDATE head SET seq = ?1, hash = ?2, key_id = ?3, at = ?4";
            self.store.execute(sql, params![head.seq, &head.hash, key_id.as_deref(), self.now])?;
        }
        match self.store.execute_script("COMMIT") {
            Err(lost @ LedgerError::Disconnected(_)) if head.seq != self.stored_seq => {
                was_committed(self.store, head)?.then_some(()).ok_or(lost)
            }
            committed => committed,
        }
    }

    /// Runs one command. If it fails, it leaves no trace and the others in its batch go on.
    pub fn atomically<T>(
        &mut self,
        mode: Mode,
        command: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let before = self.chain.clone();
        let result =
            self.execute("SAVEPOINT command", &[]).and_then(|_| command(self)).and_then(|value| {
                // The key is checked last, since `seal` changes which key is right.
                if mode != Mode::Read {
                    self.check_key()?;
                }
                self.execute("RELEASE command", &[])?;
                Ok(value)
            });
        if let Err(error) = &result {
            (self.chain, self.done) = (before, Done::default());
            if self.store.execute_script("ROLLBACK TO command; RELEASE command").is_err() {
                self.broken = Some(error.clone());
            }
        }
        result
    }

    pub fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        self.store.execute(sql, params)
    }

    pub fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        self.store.query(sql, params)
    }

    /// Hands over one row at a time, so that large rows are not all in memory together.
    pub fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        mut each: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.store.scan(sql, params, &mut each)
    }

    pub fn query_one(&mut self, sql: &str, params: &[Param]) -> Result<Option<Row>> {
        Ok(self.store.query(sql, params)?.pop())
    }

    /// The one number that `sql` selects, or `None` if it is null or there is no row.
    pub fn query_int(&mut self, sql: &str, params: &[Param]) -> Result<Option<i64>> {
        Ok(self.query_one(sql, params)?.and_then(|row| row.maybe_int(0)))
    }

    /// The first column of each row that `sql` selects.
    pub fn query_texts(&mut self, sql: &str, params: &[Param]) -> Result<Vec<String>> {
        self.query(sql, params)?.iter().map(|row| row.string(0)).collect()
    }

    pub fn head(&self) -> &Head {
        &self.chain.head
    }

    pub fn key_id(&self) -> Option<&str> {
        self.chain.key_id.as_deref()
    }

    /// Adds an entry to the chain, after the policy's text if the chain does not hold it yet.
    pub fn record(&mut self, event: Event, draft: Draft) -> Result<()> {
        self.keep_policy()?;
        self.append(event, draft)
    }

    /// Puts the chain under our key, provided that it still ends at `verified`.
    pub fn seal(&mut self, verified: &Head, draft: Draft) -> Result<()> {
        if self.chain.head != *verified {
            return Err(LedgerError::Locked);
        }
        self.chain.key_id = Some(self.key.ok_or(LedgerError::KeyMissing)?.id());
        self.append(Event::Sealed, draft)?;
        // The seal must be the first keyed entry, so here the policy's text comes after.
        self.keep_policy()
    }

    pub fn keep_policy(&mut self) -> Result<()> {
        let Policy { digest, text, .. } = self.policy;
        let is_kept = "SELECT 1 FROM policies WHERE digest = ?1";
        if !self.chain.has_policy && self.query_one(is_kept, params![digest])?.is_none() {
            self.append(Event::Policy, Draft::of("text", text))?;
            let seq = self.chain.head.seq;
            self.execute("INSERT INTO policies VALUES (?1, ?2)", params![digest, seq])?;
        }
        self.chain.has_policy = true;
        Ok(())
    }

    fn append(&mut self, event: Event, draft: Draft) -> Result<()> {
        if self.chain.head.seq == 0 {
            self.chain.key_id = self.key.map(AuditKey::id);
        }
        let (after, policy) = (&self.chain.head, &self.policy.digest);
        let place = Place { after, at: self.now, policy, key: self.key };
        let entry = draft.link(event, &place, random::token);
        let (intent, attached) = (entry.intent.as_deref(), entry.attached.as_deref());
        let sql = "INSERT INTO entries VALUES (?1, ?2, ?3, ?4, ?5)";
        self.execute(sql, params![entry.seq, intent, &entry.body, &entry.hash, attached])?;
        self.chain.head = Head { seq: entry.seq, hash: entry.hash };
        Ok(())
    }

    fn check_key(&self) -> Result<()> {
        match (&self.chain.key_id, self.key) {
            (Some(id), Some(key)) if *id != key.id() => Err(LedgerError::WrongKey),
            (Some(_), None) => Err(LedgerError::KeyMissing),
            (None, Some(_)) if self.chain.head.seq > 0 => Err(LedgerError::NotSealed),
            _ => Ok(()),
        }
    }
}

fn has_entry(store: &mut dyn Store, entry: &Head) -> Result<bool> {
    let sql = "SELECT 1 FROM entries WHERE seq = ?1 AND hash = ?2";
    Ok(!store.query(sql, params![entry.seq, &entry.hash])?.is_empty())
}

/// Looks for a transaction's last entry. Taking the lock first waits out a commit still under way.
fn was_committed(store: &mut dyn Store, last: &Head) -> Result<bool> {
    let deadline = Instant::now() + REREAD_WAIT;
    while Instant::now() < deadline {
        let found = store.begin(Mode::Write).and_then(|()| has_entry(store, last));
        let _ = store.execute("ROLLBACK", &[]);
        if let Ok(found) = found {
            tracing::warn!(committed = found, "a commit's answer was lost, so it was reread");
            return Ok(found);
        }
        std::thread::sleep(REREAD_PAUSE);
    }
    Err(LedgerError::Unclear)
}
