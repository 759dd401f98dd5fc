//! The processes that share a ledger. Nothing in one runs until the simulation gives it a turn.

use std::{
    pin::pin,
    sync::{Arc, LazyLock, Mutex},
    task::{Context, Poll, Waker},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use tokio::{
    runtime::Runtime,
    sync::{Semaphore, watch},
    time::sleep,
};

use super::provider::Child;
use crate::config::{Config, Source};
use crate::domain::{Draft, Period};
use crate::gate::{Gate, Setup};
use crate::ledger::{
    Ledger, LedgerError, Result,
    db::{Db, Mode, Param, Row, Sqlite, Store, Writer, migrate},
};

/// The judge knows these numbers too.
const RULES: &str = r#"
upstreams.paypal.profile = "paypal"
channels.webhook.url = "http://127.0.0.1:9"
rules = [{ tool = "create_refund", allow_up_to = "25 USD", refuse_above = "100 USD" }]
budgets = [
    { window = "24h", amount = "120 USD", over = "refuse" },
    { window = "24h", amount = "60 USD", over = "ask", counts = "unattended" },
]
"#;

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    Config::from_source(Source { path: "gateway.toml".into(), text: RULES.into() }).unwrap()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DatabaseFault {
    Locked,
    CommitFails,
    /// The commit is made, and the process never learns that.
    CommitUnclear,
}

/// A real SQLite ledger whose next transaction can be made to fail.
pub struct Database {
    store: Result<Box<dyn Store>>,
    fault: Arc<Mutex<Option<DatabaseFault>>>,
}

struct Faulty(Sqlite, Arc<Mutex<Option<DatabaseFault>>>);

impl Store for Faulty {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        let is_locked = *self.1.lock().unwrap() == Some(DatabaseFault::Locked);
        if is_locked { Err(LedgerError::Locked) } else { self.0.begin(mode) }
    }

    /// This puts the batched reads of a remote store under the judge's eye too.
    fn is_remote(&self) -> bool {
        true
    }

    fn execute_script(&mut self, sql: &str) -> Result<()> {
        self.0.execute_script(sql)
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        match self.1.lock().unwrap().filter(|_| sql == "COMMIT") {
            Some(DatabaseFault::CommitUnclear) => {
                self.0.execute(sql, params).and(Err(LedgerError::Unclear))
            }
            Some(_) => Err(LedgerError::Full),
            None => self.0.execute(sql, params),
        }
    }

    fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        each: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.0.scan(sql, params, each)
    }

    fn create_once(&mut self, schema: &str) -> Result<()> {
        self.0.create_once(schema)
    }
}

impl Database {
    pub fn new() -> Self {
        let (mut store, fault) = (Sqlite::scratch().unwrap(), Arc::default());
        migrate(&mut store).unwrap();
        store.execute_script("PRAGMA temp_store = MEMORY; PRAGMA journal_mode = MEMORY").unwrap();
        Self { store: Ok(Box::new(Faulty(store, Arc::clone(&fault)))), fault }
    }

    /// Seeds share one connection, since preparing its statements costs more than a seed does.
    pub fn empty(&mut self) {
        let sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('head', 'schema_version')";
        for table in self.query(sql, &[]) {
            self.query(&format!("DELETE FROM {}", table.text(0).unwrap()), &[]);
        }
        self.query(
            "UPDATE head SET seq = 0, at = 0, hash = ?1",
            &[crate::domain::audit::GENESIS.into()],
        );
    }

    pub fn query(&mut self, sql: &str, params: &[Param]) -> Vec<Row> {
        self.store.as_mut().unwrap().query(sql, params).unwrap()
    }
}

/// A process's end of the ledger, with no thread behind it.
pub struct Connection {
    pub ledger: Ledger,
    writer: Writer,
}

impl Connection {
    pub fn new() -> Self {
        let (db, writer) = Db::new(None, CONFIG.policy.clone());
        Self { ledger: Ledger::new(db), writer }
    }

    /// Runs whatever the process has queued, as one transaction.
    pub fn commit(
        &mut self,
        database: &mut Database,
        now: Timestamp,
        fault: Option<DatabaseFault>,
    ) {
        *database.fault.lock().unwrap() = fault;
        self.writer.run_batch(None, &mut database.store, &|| now);
        *database.fault.lock().unwrap() = None;
    }

    /// Runs a command to its end with nothing in between, as a terminal's would seem to.
    pub fn run<T>(
        &mut self,
        database: &mut Database,
        now: Timestamp,
        command: impl AsyncFnOnce(Ledger) -> Result<T>,
    ) -> T {
        let mut running = pin!(command(self.ledger.clone()));
        loop {
            match running.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(result) => return result.unwrap(),
                Poll::Pending => self.commit(database, now, None),
            }
        }
    }
}

/// A gateway with a runtime of its own. Dropping it is a crash.
pub struct Gateway {
    pub gate: Arc<Gate>,
    pub child: Arc<Child>,
    pub connection: Connection,
    pub runtime: Runtime,
    /// While it is frozen, this is the time that it has missed.
    pub frozen: Option<Duration>,
}

impl Gateway {
    pub fn start(child: Arc<Child>, database: &mut Database) -> Self {
        let setup = Setup {
            upstreams: vec![child.clone()],
            channels: Vec::new(),
            changes: watch::Sender::new(()),
            lease: Period::seconds(15),
            checkpoint_signer: None,
            started: Draft::default(),
            spool: None,
            agent: None,
        };
        let mut connection = Connection::new();
        let gate =
            connection.run(database, child.clock(), async |ledger| Gate::open(ledger, setup).await);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        Self { gate, child, connection, runtime: runtime.unwrap(), frozen: None }
    }

    /// Lets its tasks run until each waits for something, and its timers run on by `time`.
    pub fn pass(&mut self, time: SignedDuration) {
        let time = time.unsigned_abs().max(Duration::from_millis(1));
        match &mut self.frozen {
            Some(missed) => *missed += time,
            None => self.runtime.block_on(async { sleep(time).await }),
        }
    }

    pub fn commit(&mut self, database: &mut Database, fault: Option<DatabaseFault>) {
        if self.frozen.is_none() {
            self.connection.commit(database, self.child.clock(), fault);
            self.pass(SignedDuration::ZERO);
        }
    }

    /// Starts one round of one of the gate's background jobs. They may fail, as the ledger may.
    pub fn work(&mut self, job: usize) {
        let (gate, ledger, child) =
            (self.gate.clone(), self.connection.ledger.clone(), self.child.clone());
        self.runtime.spawn(async move {
            match job {
                0 => gate.renew_lease().await,
                1 => ledger.sweep().await,
                2 => gate.run_approved(child, Arc::new(Semaphore::new(8))).await,
                _ => gate.recover_due(child, Arc::default()).await,
            }
        });
        self.pass(SignedDuration::ZERO);
    }
}
