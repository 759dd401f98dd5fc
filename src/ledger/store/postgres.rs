//! The ledger's store on PostgreSQL. A lost connection is made again by the next transaction.
//!
//! Nothing is kept in the server's session, neither a setting nor a named statement, because a
//! pooler such as PgBouncer gives each transaction another one.

use std::{pin::pin, sync::LazyLock, time::Duration};

use bytes::BytesMut;
use futures_util::{TryStreamExt, future::maybe_done, poll, stream};
use tokio::{
    runtime::Runtime,
    time::{sleep, timeout},
};
use tokio_postgres::{
    AsyncMessage, Client, Config,
    error::{Severity, SqlState},
    types::{IsNull, ToSql, Type, to_sql_checked},
};
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cell, LOCK_WAIT, LedgerError, Mode, Param, Result, Row, Server, Statement, Store, params,
    server::causes,
};
use crate::system::random;

const LOCK_HEAD: &str = "SELECT 1 FROM head FOR UPDATE";
const CONNECT_WAIT: Duration = Duration::from_secs(3);
/// A server that says nothing for this long is taken to be gone.
const ANSWER_WAIT: Duration = Duration::from_secs(10);
/// A migration rewrites every intent in one statement.
const MIGRATION_WAIT: Duration = Duration::from_secs(3600);
/// This is more than a batch of calls writes.
const MAX_DEFERRED: usize = 4096;
/// Any number would do, so long as every process uses the same.
const SCHEMA_LOCK: i64 = 0x636f_756e_7465_7273;

const RELISTEN_PAUSE: Duration = Duration::from_secs(2);
/// This tells our own notifications from those of others.
static SENDER: LazyLock<String> = LazyLock::new(random::token);

pub struct Postgres {
    /// These go out ahead of the next request, without waiting for their answers.
    deferred: Vec<Request>,
    server: Server,
    session: Option<Session>,
    /// The driver is asynchronous, which is what lets every wait have a limit.
    runtime: Runtime,
}

struct Session {
    client: Client,
    socket: AbortOnDropHandle<std::result::Result<(), tokio_postgres::Error>>,
}

#[derive(Clone)]
enum Request {
    Script(String),
    Write(Statement),
    Query(Statement),
}

/// How many rows a request changed, and those that it returned.
type Answer = (u64, Vec<Row>);

impl Postgres {
    pub fn connect(server: Server) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| LedgerError::Unavailable(error.to_string()))?;
        let mut store = Self { server, deferred: Vec::new(), session: None, runtime };
        store.reconnect().map(|()| store)
    }

    /// Tries each host in turn. One that fails goes to the end of the list.
    fn reconnect(&mut self) -> Result<()> {
        self.server.renew_password();
        let mut outcome = Ok(());
        for _ in 0..self.server.hosts.len() {
            match self.runtime.block_on(Session::open(&self.server, &self.server.hosts[0], |_| {}))
            {
                Ok(session) => {
                    self.session = Some(session);
                    return Ok(());
                }
                Err(error) => outcome = Err(error),
            }
            self.server.hosts.rotate_left(1);
        }
        outcome
    }

    /// Sends what is deferred and then these, in one round trip, and returns the answers to these.
    /// After one has failed, the server refuses the rest and turns a `COMMIT` into a rollback.
    fn send(&mut self, requests: impl IntoIterator<Item = Request>) -> Result<Vec<Answer>> {
        let mut all = std::mem::take(&mut self.deferred);
        let deferred = all.len();
        all.extend(requests);
        self.with_session(async |session| {
            let mut sent =
                Vec::from_iter(all.iter().map(|it| Box::pin(maybe_done(it.send(&session.client)))));
            // The driver queues a request when it is first polled.
            for request in &mut sent {
                let _ = poll!(request.as_mut());
            }
            let mut answers = Vec::new();
            for mut request in sent {
                let answer = async {
                    request.as_mut().await;
                    request.as_mut().take_output().unwrap_or(Ok(Answer::default()))
                };
                answers.push(within(ANSWER_WAIT, answer).await?);
            }
            Ok(answers.split_off(deferred))
        })
    }

    fn send_one(&mut self, request: Request) -> Result<Answer> {
        Ok(self.send([request])?.pop().unwrap_or_default())
    }

    /// Nothing has been written when a transaction begins, so then a lost connection can be made again.
    fn start(
        &mut self,
        mode: Mode,
        queries: &[Statement],
        end: Option<Request>,
    ) -> Result<Vec<Vec<Row>>> {
        self.deferred.clear();
        let begin = [Request::Script(begin_script(mode))].into_iter();
        let requests = begin.chain(queries.iter().map(|it| Request::Query(it.clone()))).chain(end);
        let answers = match self.send(requests.clone()) {
            Err(LedgerError::Disconnected(_)) => {
                self.reconnect().and_then(|()| self.send(requests))
            }
            answers => answers,
        };
        Ok(answers?.into_iter().skip(1).take(queries.len()).map(|(_, rows)| rows).collect())
    }

    fn with_session<T>(&mut self, work: impl AsyncFnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let closed = || LedgerError::Disconnected("the connection is closed".to_owned());
        let result = self.runtime.block_on(work(self.session.as_mut().ok_or_else(closed)?));
        if let Err(LedgerError::Disconnected(_)) = result {
            self.session = None;
        }
        result
    }
}

impl Store for Postgres {
    fn begin(&mut self, mode: Mode) -> Result<()> {
        match mode {
            Mode::Read => self.deferred.push(Request::Script(begin_script(mode))),
            _ => drop(self.start(mode, &[], None)?),
        }
        Ok(())
    }

    fn begin_with(&mut self, mode: Mode, queries: &[Statement]) -> Result<Vec<Vec<Row>>> {
        self.start(mode, queries, None)
    }

    fn read_at_once(&mut self, queries: &[Statement]) -> Result<Vec<Vec<Row>>> {
        self.start(Mode::Read, queries, Some(Request::Script("COMMIT".to_owned())))
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn defer(&mut self, sql: &str, params: &[Param]) -> Result<()> {
        self.deferred.push(Request::Write(Statement::new(sql, params)));
        if self.deferred.len() >= MAX_DEFERRED {
            self.send([])?;
        }
        Ok(())
    }

    fn notify_others(&mut self) -> Result<()> {
        self.defer("SELECT pg_notify('countersign', ?1)", params![&*SENDER])
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64> {
        Ok(self.send_one(Request::Write(Statement::new(sql, params)))?.0)
    }

    fn query(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>> {
        Ok(self.send_one(Request::Query(Statement::new(sql, params)))?.1)
    }

    fn query_all(&mut self, queries: &[Statement]) -> Result<Vec<Vec<Row>>> {
        let answers = self.send(queries.iter().map(|it| Request::Query(it.clone())))?;
        Ok(answers.into_iter().map(|(_, rows)| rows).collect())
    }

    fn scan(
        &mut self,
        sql: &str,
        params: &[Param],
        each: &mut dyn FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        self.send([])?;
        self.with_session(async |session| {
            let sql = sql.replace('?', "$");
            let mut rows = pin!(
                within(ANSWER_WAIT, session.client.query_typed_raw(&sql, typed(params))).await?
            );
            while let Some(row) = within(ANSWER_WAIT, rows.try_next()).await? {
                each(cells(&row))?;
            }
            Ok(())
        })
    }

    fn execute_script(&mut self, sql: &str) -> Result<()> {
        self.send_one(Request::Script(sql.to_owned())).map(drop)
    }

    /// With only the head's row locked, a process that waits for it would deadlock `ALTER TABLE`.
    fn begin_migration(&mut self) -> Result<()> {
        self.execute_script(&format!("{}; LOCK TABLE head", begin_writing()))
    }

    fn change_schema(&mut self, script: &str) -> Result<()> {
        self.with_session(async |session| {
            within(MIGRATION_WAIT, session.client.batch_execute(script)).await
        })
    }

    fn has_schema(&mut self) -> Result<bool> {
        let sql = "SELECT 1 FROM pg_tables
            WHERE tablename = 'schema_version' AND schemaname = current_schema()";
        Ok(!self.query(sql, &[])?.is_empty())
    }

    fn create_once(&mut self, schema: &str) -> Result<()> {
        if self.has_schema()? {
            return Ok(());
        }
        self.execute_script(&format!(
            "{}; SELECT pg_advisory_xact_lock({SCHEMA_LOCK})",
            begin_writing()
        ))?;
        if !self.has_schema()? {
            self.execute_script(schema)?;
        }
        self.execute_script("COMMIT")
    }
}

impl Request {
    async fn send(&self, client: &Client) -> std::result::Result<Answer, tokio_postgres::Error> {
        Ok(match self {
            Self::Script(sql) => client.batch_execute(sql).await.map(|()| Answer::default())?,
            Self::Write(it) => (
                client.execute_typed(&it.sql.replace('?', "$"), &typed(&it.params())).await?,
                Vec::new(),
            ),
            Self::Query(it) => (
                0,
                client
                    .query_typed(&it.sql.replace('?', "$"), &typed(&it.params()))
                    .await?
                    .iter()
                    .map(cells)
                    .collect(),
            ),
        })
    }
}

/// Calls `wake` whenever another process has news, on a connection of its own. A pooler passes no
/// notifications on, and then only the poll is left.
pub async fn listen(mut server: Server, wake: impl Fn() + Clone + Send + Sync + 'static) {
    loop {
        server.renew_password();
        let heard = wake.clone();
        let on_notice = move |sender: &str| (sender != *SENDER).then(&heard).unwrap_or_default();
        if let Ok(mut session) = Session::open(&server, &server.hosts[0], on_notice).await
            && within(ANSWER_WAIT, session.client.batch_execute("LISTEN countersign")).await.is_ok()
        {
            wake();
            let _ = (&mut session.socket).await;
        }
        server.hosts.rotate_left(1);
        sleep(RELISTEN_PAUSE).await;
    }
}

impl Session {
    /// `on_notice` gets the payload of each notification.
    async fn open(
        server: &Server,
        host: &Config,
        on_notice: impl Fn(&str) + Send + 'static,
    ) -> Result<Self> {
        let mut connected = within(CONNECT_WAIT, host.connect(server.tls.clone())).await;
        let failure = connected.as_ref().err().cloned();
        if let (Some(LedgerError::Disconnected(why)), Some((host, tls))) =
            (failure, server.by_password(host))
            && why.contains("certificate")
        {
            connected = within(CONNECT_WAIT, host.connect(tls)).await.map_err(|second| {
                let second = second.problem().cause;
                LedgerError::Disconnected(format!(
                    "{why}, so set sslrootcert to its issuer's; without one, {second}"
                ))
            });
        }
        let (client, mut socket) = connected?;
        let serving = stream::poll_fn(move |context| socket.poll_message(context)).try_for_each(
            move |message| {
                if let AsyncMessage::Notification(it) = message {
                    on_notice(it.payload());
                }
                std::future::ready(Ok(()))
            },
        );
        Ok(Self { client, socket: AbortOnDropHandle::new(tokio::spawn(serving)) })
    }
}

fn begin_script(mode: Mode) -> String {
    match mode {
        Mode::Read => format!("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {}", limits()),
        Mode::Write => {
            format!("{}; SET LOCAL synchronous_commit = off; {LOCK_HEAD}", begin_writing())
        }
        Mode::Durable => format!("{}; {LOCK_HEAD}", begin_writing()),
    }
}

/// A frozen gateway must not keep the lock.
fn limits() -> String {
    let (lock, idle) = (LOCK_WAIT.as_millis(), ANSWER_WAIT.as_millis());
    format!(
        "SET LOCAL lock_timeout = {lock}; SET LOCAL idle_in_transaction_session_timeout = {idle}"
    )
}

/// The server's defaults must not weaken a commit.
fn begin_writing() -> String {
    let durable = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
    format!("BEGIN ISOLATION LEVEL READ COMMITTED; {}; {durable}", limits())
}

/// A parameter that comes as a null has its type inferred from the statement.
fn typed<'a>(params: &'a [Param]) -> Vec<(&'a (dyn ToSql + Sync), Type)> {
    let kind = |param: &Param| match param {
        Param::Null => Type::UNKNOWN,
        Param::Int(_) => Type::INT8,
        Param::Text(_) => Type::TEXT,
    };
    params.iter().map(|param| (param as _, kind(param))).collect()
}

async fn within<T>(
    limit: Duration,
    request: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>,
) -> Result<T> {
    let silent = |_| LedgerError::Disconnected(format!("no answer within {limit:?}"));
    Ok(timeout(limit, request).await.map_err(silent)??)
}

fn cells(row: &tokio_postgres::Row) -> Row {
    Row((0..row.len()).map(|column| cell(row, column)).collect())
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Cell {
    let cell = match row.columns().get(column).map(tokio_postgres::Column::type_) {
        Some(&Type::INT8) => row.try_get(column).map(Cell::Int),
        Some(&Type::INT4) => row.try_get(column).map(|number: i32| Cell::Int(number.into())),
        _ => row.try_get(column).map(Cell::Text),
    };
    cell.unwrap_or(Cell::Null)
}

impl ToSql for Param<'_> {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Int(number) => number.to_sql_checked(kind, out),
            // PostgreSQL's text cannot hold a NUL. Records are JSON, which escapes it.
            Self::Text(text) if text.contains('\0') => {
                text.replace('\0', "\\u0000").to_sql_checked(kind, out)
            }
            Self::Text(text) => text.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for LedgerError {
    fn from(error: tokio_postgres::Error) -> Self {
        let survived =
            error.as_db_error().filter(|it| it.parsed_severity() == Some(Severity::Error));
        match survived.map(|refusal| refusal.code()) {
            Some(&SqlState::LOCK_NOT_AVAILABLE) => Self::Locked,
            Some(&SqlState::DISK_FULL) => Self::Full,
            // After a failover we may be on a standby, and reconnecting can find the new primary.
            Some(&SqlState::READ_ONLY_SQL_TRANSACTION) | None => Self::Disconnected(causes(&error)),
            Some(_) => Self::Unavailable(causes(&error)),
        }
    }
}
