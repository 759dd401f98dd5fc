//! Simulates providers' APIs on loopback, so that a first run and the tests need no account.

mod control;
pub mod lithic;
pub mod paypal;
mod records;
mod server;
pub mod stripe;

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior};
use serde_json::{Value, json};

pub use self::server::start;
use self::{control::Effect, records::Records};

/// One provider's API. A request is one transaction, undone if it ends in `Err`.
pub trait Service: Sync {
    fn seed(&self, records: &Records) -> Result<(), Reply>;
    fn handle(&self, records: &Records, request: &Request, path: &[&str]) -> Handled;
    /// Makes the provider's error reply for this status, for injected faults.
    fn error(&self, status: u16) -> Reply;

    /// For a provider that also hosts an MCP server, this answers a request to that server. `api`
    /// makes the request that a tool stands for, so that faults and the journal apply to it.
    fn host(
        &self,
        _request: &Request,
        _api: &mut dyn FnMut(Request) -> Handled,
    ) -> Option<Handled> {
        None
    }
}

#[derive(Clone)]
pub struct Request {
    method: String,
    path: String,
    query: BTreeMap<String, String>,
    headers: hyper::HeaderMap,
    body: Value,
    now: Timestamp,
    /// An injected fault asks for the payment to stay unfinished.
    leave_pending: bool,
}

impl Request {
    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn number(&self, parameter: &str) -> Option<usize> {
        self.query.get(parameter)?.parse().ok()
    }

    /// Whether `value` passes the filter in a query parameter. An empty filter passes everything.
    fn admits(&self, parameter: &str, value: &Value) -> bool {
        self.query.get(parameter).is_none_or(|wanted| wanted.is_empty() || value == wanted)
    }

    fn base_url(&self) -> String {
        format!("http://{}", self.header("host").unwrap_or("127.0.0.1"))
    }
}

#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    body: Value,
}

type Handled = Result<Reply, Reply>;

impl Reply {
    fn new(status: u16, body: Value) -> Self {
        Self { status, body }
    }

    fn internal(error: impl std::fmt::Display) -> Self {
        Self::new(500, json!({"name": "INTERNAL_SERVER_ERROR", "message": error.to_string()}))
    }
}

fn prepare(service: &dyn Service, database: &mut Connection) -> Result<(), Reply> {
    let tx = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    tx.execute_batch(records::SCHEMA)?;
    let records = Records(&tx);
    if records.get("settings", "seeded")?.is_none() {
        service.seed(&records)?;
        records.put("settings", "seeded", &json!({}))?;
    }
    Ok(tx.commit()?)
}

/// Answers one request, and says which injected fault applies to the reply.
fn answer(
    service: &dyn Service,
    database: &mut Connection,
    request: Request,
) -> Result<(Reply, Option<Effect>), Reply> {
    let mut fault = None;
    let hosted = service.host(&request, &mut |inner| {
        let (reply, effect) = answer_api(service, database, inner)?;
        fault = effect;
        Ok(reply)
    });
    match hosted {
        Some(reply) => Ok((reply?, fault)),
        None => answer_api(service, database, request),
    }
}

fn answer_api(
    service: &dyn Service,
    database: &mut Connection,
    mut request: Request,
) -> Result<(Reply, Option<Effect>), Reply> {
    let mut tx = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let path = request.path.clone();
    let path: Vec<&str> = path.split('/').skip(1).collect();
    if let ["simulator", rest @ ..] = &path[..] {
        let records = Records(&tx);
        let reply = control::handle(&records, &request, rest)
            .unwrap_or_else(|| service.handle(&records, &request, &path))?;
        tx.commit()?;
        return Ok((reply, None));
    }
    let effect = control::take_fault(&Records(&tx), &request)?;
    request.leave_pending = effect == Some(Effect::Pending);
    let attempt = tx.savepoint()?;
    let handled = match effect {
        Some(Effect::Reject(status)) => Err(service.error(status)),
        Some(Effect::LoseRequest) => Err(service.error(503)),
        _ => service.handle(&Records(&attempt), &request, &path),
    };
    if handled.is_ok() { attempt.commit() } else { attempt.finish() }?;
    let (Ok(reply) | Err(reply)) = handled;
    let request_id = request.header("paypal-request-id").or(request.header("idempotency-key"));
    let Request { method, path, body, .. } = &request;
    let received = json!({
        "method": method, "path": path, "request_id": request_id, "body": body,
        "status": reply.status,
    });
    Records(&tx).journal("requests", &received)?;
    tx.commit()?;
    match effect {
        Some(Effect::FailAfter(status)) => Ok((service.error(status), effect)),
        _ => Ok((reply, effect)),
    }
}
