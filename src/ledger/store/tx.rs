//! One transaction, and its end of the audit chain.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{LedgerError, Mode, Result, Row, Rows, Statement, Store, params};
use crate::domain::{
    AuditKey, Draft, Event, Head, Period, Place, Policy, decide::snapshot::Snapshot,
};
use crate::system::random;

/// This is longer than the database lets a lost connection keep the lock.
const REREAD_WAIT: Duration = Duration::from_secs(15);
const REREAD_PAUSE: Duration = Duration::from_millis(100);
/// A clock up to this far behind the last entry takes that entry's time. An entry that is further
/// ahead came from a wrong clock, and must not hold every later one to it.
pub const CLOCK_SKEW: Period = Period::seconds(5);
const HEAD: &str = "SELECT seq, hash, key_id, read_only_because, at,
    (SELECT seq FROM policies WHERE digest = ?1), (SELECT hash FROM entries WHERE seq = ?2) FROM head";

pub type Clock<'a> = &'a dyn Fn() -> Timestamp;

pub struct Tx<'a> {
    pub(super) store: &'a mut dyn Store,
    /// A remote reader needs no transaction for as long as it reads only what `begin` has fetched.
    pub(super) is_open: bool,
    pub(super) writes: u64,
    /// Once this is set, nothing more runs, and the transaction is rolled back.
    pub(super) broken: Option<LedgerError>,
    pub key: Option<&'a AuditKey>,
    pub policy: &'a Policy,
    mode: Mode,
    /// This is read after the lock was won, so that entries' times run in their order.
    pub now: Timestamp,
    /// When the lock was asked for. The snapshot is read as of this time, since its queries are sent
    /// with that request. So a window reaches back a little further, and never less far.
    pub asked_at: Timestamp,
    /// What has been loaded for the decisions of this transaction.
    pub snapshot: Snapshot,
    /// How many of the writes the snapshot has taken in.
    writes_in_snapshot: u64,
    /// The process whose lease has been renewed.
    pub renewed: Option<String>,
    /// Workers or waiting agents, in any process, should look at the ledger once this is committed.
    pub has_news: bool,
    /// The running command adds no entry, and so can do without the audit key.
    pub needs_no_key: bool,
    chain: Chain,
    stored_seq: i64,
}

struct Chain {
    head: Head,
    key_id: Option<String>,
    has_policy: bool,
}

impl<'a> Tx<'a> {
    /// No entry can be added until `begin` or `join` has been called.
    pub fn new(
        store: &'a mut dyn Store,
        mode: Mode,
        key: Option<&'a AuditKey>,
        policy: &'a Policy,
        now: Timestamp,
    ) -> Self {
        let chain =
            Chain { head: Head { seq: 0, hash: String::new() }, key_id: None, has_policy: false };
        Self {
            store,
            is_open: true,
            writes: 0,
            broken: None,
            key,
            policy,
            mode,
            now,
            asked_at: now,
            snapshot: Snapshot::default(),
            writes_in_snapshot: 0,
            renewed: None,
            has_news: false,
            needs_no_key: false,
            chain,
            stored_seq: 0,
        }
    }

    /// Takes the lock and runs these queries, in one round trip.
    ///
    /// It fails if the chain has lost `ours`, an entry that we committed durably, as when a database
    /// is restored, or fails over to a standby that lagged, under a running process.
    pub fn begin(
        &mut self,
        clock: Clock,
        ours: Option<&Head>,
        mut queries: Vec<Statement>,
    ) -> Result<Rows> {
        queries.push(Statement::new(HEAD, params![&self.policy.digest, ours.map(|it| it.seq)]));
        self.is_open = self.mode != Mode::Read || !self.store.is_remote();
        let mut rows = if self.is_open {
            self.store.begin_with(self.mode, &queries)?
        } else {
            self.store.read_at_once(&queries)?
        };
        self.take_head(&rows.pop().unwrap_or_default(), clock(), ours)?;
        Ok(rows)
    }

    /// A write that no decision made may have changed anything that was loaded.
    pub fn drop_snapshot_if_outdated(&mut self) {
        if self.writes_in_snapshot != self.writes {
            self.snapshot = Snapshot::default();
            self.mark_snapshot_current();
        }
    }

    pub fn mark_snapshot_current(&mut self) {
        self.writes_in_snapshot = self.writes;
    }

    /// Takes over a transaction that has begun.
    pub fn join(mut self) -> Result<Self> {
        let rows = self.query(HEAD, params![&self.policy.digest, 0])?;
        self.take_head(&rows, self.now, None).map(|()| self)
    }

    fn take_head(&mut self, rows: &[Row], clock: Timestamp, ours: Option<&Head>) -> Result<()> {
        let [row] = rows else { return Err(LedgerError::Damaged("its head is missing".into())) };
        if let Some(why) = row.maybe_text(3).filter(|_| self.mode != Mode::Read) {
            return Err(LedgerError::Retired(why.to_owned()));
        }
        if let Some(lost) = ours.filter(|it| it.seq > 0 && row.maybe_text(6) != Some(&it.hash)) {
            return Err(LedgerError::Replaced(format!("its entry {} is gone", lost.seq)));
        }
        let (head, last) = (Head { seq: row.int(0)?, hash: row.string(1)? }, row.time(4)?);
        self.now = if last <= CLOCK_SKEW.after(clock) { clock.max(last) } else { clock };
        self.stored_seq = head.seq;
        self.chain =
            Chain { head, key_id: row.string(2).ok(), has_policy: row.maybe_int(5).is_some() };
        Ok(())
    }

    /// Runs one command of a batch. If it fails after it has written, so does the whole batch.
    pub fn run<T>(
        &mut self,
        mode: Mode,
        command: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.broken.clone().map_or(Ok(()), Err)?;
        let (writes, key_id) = (self.writes, self.chain.key_id.clone());
        // The key is checked last, since `seal` changes which key is right.
        let result = command(self).and_then(|value| {
            let needs_no_key = std::mem::take(&mut self.needs_no_key);
            if mode == Mode::Read || needs_no_key {
                Ok(value)
            } else {
                self.check_key().map(|()| value)
            }
        });
        match &result {
            Err(error) if self.writes != writes => self.broken = Some(error.clone()),
            Err(_) => self.chain.key_id = key_id,
            Ok(_) => {}
        }
        result
    }

    pub fn commit(self) -> Result<()> {
        let Self { store, is_open, broken, chain: Chain { head, key_id, .. }, .. } = self;
        if broken.is_some() || !is_open {
            return broken.map_or(Ok(()), Err);
        }
        if head.seq != self.stored_seq {
            let sql = "UPDATE head SET seq = ?1, hash = ?2, key_id = ?3, at = ?4";
            store.defer(sql, params![head.seq, &head.hash, key_id.as_deref(), self.now])?;
        }
        if self.has_news {
            store.notify_others()?;
        }
        match store.execute("COMMIT", &[]) {
            Err(lost @ LedgerError::Disconnected(_)) if head.seq != self.stored_seq => {
                was_committed(store, &head)?.then_some(()).ok_or(lost)
            }
            committed => committed.map(drop),
        }
    }

    pub fn head(&self) -> &Head {
        &self.chain.head
    }

    pub fn has_grown(&self) -> bool {
        self.chain.head.seq != self.stored_seq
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
        if !self.chain.has_policy {
            self.append(Event::Policy, Draft::of("text", text))?;
            let seq = self.chain.head.seq;
            self.execute(
                "INSERT INTO policies (digest, seq) VALUES (?1, ?2)",
                params![digest, seq],
            )?;
            self.chain.has_policy = true;
        }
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
        let sql =
            "INSERT INTO entries (seq, intent, body, hash, attached) VALUES (?1, ?2, ?3, ?4, ?5)";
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

/// Looks for a transaction's last entry. Taking the lock first waits out a commit still under way.
fn was_committed(store: &mut dyn Store, last: &Head) -> Result<bool> {
    let deadline = Instant::now() + REREAD_WAIT;
    let sql = "SELECT 1 FROM entries WHERE seq = ?1 AND hash = ?2";
    let query = [Statement::new(sql, params![last.seq, &last.hash])];
    while Instant::now() < deadline {
        let found = store.begin_with(Mode::Write, &query).map(|rows| !rows.concat().is_empty());
        let _ = store.execute("ROLLBACK", &[]);
        if let Ok(found) = found {
            tracing::warn!(committed = found, "a commit's answer was lost, so it was reread");
            return Ok(found);
        }
        std::thread::sleep(REREAD_PAUSE);
    }
    Err(LedgerError::Unclear)
}
