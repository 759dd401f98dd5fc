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

use super::child::{Child, Machine};
use crate::config::{Config, STARTER, Source};
use crate::domain::{AuditKey, Draft, Period};
use crate::gate::{Gate, Provider, Refresher, Setup, Upstream};
use crate::ledger::{
    KeptHead, Ledger, LedgerError, Location, Opening, Result,
    store::{Db, Mode, Param, Row, Sqlite, Store, Writer, migrate},
};

/// What is added to the shipped `gateway.toml`. The judge knows the numbers of both.
const RAILS: &str = r#"
[upstreams.payouts]
profile = "paypal-payouts"
[upstreams.cards]
profile = "lithic"
[[rules]]
tool = ["send_payment", "request_card"]
allow_up_to = "25 USD"
[channels.webhook]
url = "http://127.0.0.1:9"
"#;
const TWO_PEOPLE: &str = r#"
[[rules]]
tool = "create_refund"
two_people_above = "40 USD"
[channels.slack]
bot_token = { env = "UNUSED" }
app_token = { env = "UNUSED" }
channel = "C0000001"
[[approvers]]
name = "lead"
slack = "ULEAD1"
[[approvers]]
name = "boss"
slack = "UBOSS1"
"#;

/// A shop approves at a terminal, in chat with codes, or in chat with one click.
pub static CONFIGS: LazyLock<[Config; 3]> = LazyLock::new(|| {
    let texts = [
        format!("{STARTER}{RAILS}"),
        format!("{STARTER}{RAILS}{TWO_PEOPLE}"),
        format!("{STARTER}{RAILS}{TWO_PEOPLE}[approval]\none_click = true"),
    ];
    texts.map(|text| Config::from_source(Source { path: "gateway.toml".into(), text }).unwrap())
});

pub fn audit_key() -> AuditKey {
    AuditKey("the simulation's key".into())
}

/// The rows of each table.
pub type Copy = Vec<(String, Vec<Row>)>;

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
    kept: KeptHead,
    state_folder: tempfile::TempDir,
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

    fn has_schema(&mut self) -> Result<bool> {
        self.0.has_schema()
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
        let folder = tempfile::tempdir().unwrap();
        let kept = KeptHead::of(&Location::File("ledger".into()), folder.path());
        let store: Box<dyn Store> = Box::new(Faulty(store, Arc::clone(&fault)));
        Self { store: Ok(store), fault, kept, state_folder: folder }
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
        std::fs::remove_dir_all(self.state_folder.path().join("heads")).ok();
    }

    pub fn copy(&mut self) -> Copy {
        let tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table'", &[]);
        let names = tables.iter().map(|table| table.string(0).unwrap());
        names
            .map(|name| (name.clone(), self.query(&format!("SELECT * FROM {name}"), &[])))
            .collect()
    }

    pub fn put_back(&mut self, copy: &Copy) {
        for (table, rows) in copy {
            self.query(&format!("DELETE FROM {table}"), &[]);
            for Row(cells) in rows {
                let places = vec!["?"; cells.len()].join(", ");
                let values = Vec::from_iter(cells.iter().map(|cell| cell.as_param()));
                self.query(&format!("INSERT INTO {table} VALUES ({places})"), &values);
            }
        }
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
    pub fn open(config: &Config, database: &mut Database, now: Timestamp) -> Self {
        let (db, mut writer) = Db::new(Some(audit_key()), config.policy.clone());
        let opening = Opening { kept: Some(database.kept.clone()), ..Opening::default() };
        writer.hold_against(opening, database.store.as_mut().unwrap().as_mut(), &|| now).unwrap();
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
    pub machine: Arc<Machine>,
    pub connection: Connection,
    pub runtime: Runtime,
    /// While it is frozen, this is the time that it has missed.
    pub frozen: Option<Duration>,
}

impl Gateway {
    /// The first of `children` is PayPal's server.
    pub fn start(
        children: Vec<Arc<Child>>,
        mut connection: Connection,
        database: &mut Database,
    ) -> Self {
        let (paypal, machine) = (&children[0], children[0].machine.clone());
        let provider = (paypal.settings.clone(), paypal.clone() as Arc<dyn Provider>);
        let providers = Vec::from_iter(paypal.has_records.then_some(provider));
        let setup = Setup {
            refresher: Refresher::new(&connection.ledger, providers),
            upstreams: children.into_iter().map(|child| child as Arc<dyn Upstream>).collect(),
            channels: Vec::new(),
            listeners: Vec::new(),
            changes: watch::Sender::new(()),
            lease: Period::seconds(15),
            checkpoint_signer: None,
            started: Draft::default(),
            spool: None,
            agent: None,
        };
        let gate = connection
            .run(database, machine.clock(), async |ledger| Gate::open(ledger, setup).await);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        Self { gate, machine, connection, runtime: runtime.unwrap(), frozen: None }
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
            self.connection.commit(database, self.machine.clock(), fault);
            self.pass(SignedDuration::ZERO);
        }
    }

    /// Starts one round of one of the gate's background jobs. They may fail, as the ledger may.
    pub fn work(&mut self, job: usize) {
        let upstreams = if job < 2 { &self.gate.upstreams[..1] } else { &self.gate.upstreams };
        for upstream in upstreams.iter().cloned() {
            let (gate, ledger) = (self.gate.clone(), self.connection.ledger.clone());
            self.runtime.spawn(async move {
                match job {
                    0 => gate.renew_lease().await,
                    1 => ledger.sweep().await,
                    2 => gate.run_approved(upstream, Arc::new(Semaphore::new(8))).await,
                    _ => gate.recover_due(upstream, Arc::default()).await,
                }
            });
        }
        self.pass(SignedDuration::ZERO);
    }
}
