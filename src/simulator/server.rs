//! Serves a simulator over HTTP. It uses hyper directly, so that it can hang up without a reply.

use std::{
    net::Ipv4Addr,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    net::TcpListener,
    sync::watch,
    time::{sleep, timeout},
};

use super::{Effect, Request, Service};
use crate::ledger::open_shared;
use crate::system::http::Address;

const MAX_BODY_BYTES: usize = 2 << 20;
const FORM: &str = "application/x-www-form-urlencoded";
const LONGEST_HOLD: Duration = Duration::from_secs(300);

struct Simulator {
    service: &'static dyn Service,
    database: Mutex<rusqlite::Connection>,
    release: watch::Sender<()>,
}

/// Serves on loopback for as long as the process lives. Port 0 picks a free one.
pub async fn start(
    service: &'static dyn Service,
    file: &Path,
    port: u16,
) -> anyhow::Result<Address> {
    let unusable = |cause: String| {
        anyhow!("cannot use {} ({cause}); delete it to start afresh", file.display())
    };
    let mut database = open_shared(file).map_err(|error| unusable(error.to_string()))?;
    // The money is not real, so commits need not wait for the disk.
    database.pragma_update(None, "synchronous", "NORMAL")?;
    super::prepare(service, &mut database).map_err(|reply| unusable(reply.body.to_string()))?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen on port {port}; choose another"))?;
    let address = format!("http://{}", listener.local_addr()?).parse()?;
    let release = watch::Sender::new(());
    let simulator = Arc::new(Simulator { service, database: Mutex::new(database), release });
    tokio::spawn(async move {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let simulator = simulator.clone();
            let respond = service_fn(move |request| simulator.clone().respond(request));
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), respond));
        }
    });
    Ok(address)
}

impl Simulator {
    /// An error closes the connection.
    async fn respond(
        self: Arc<Self>,
        request: hyper::Request<Incoming>,
    ) -> anyhow::Result<Response<Full<Bytes>>> {
        let request = read(request).await?;
        if request.path == "/simulator/release" {
            self.release.send_replace(());
        }
        let (simulator, mut released) = (self.clone(), self.release.subscribe());
        let answered = tokio::task::spawn_blocking(move || {
            let mut database = simulator.database.lock().unwrap_or_else(PoisonError::into_inner);
            super::answer(simulator.service, &mut database, request)
        });
        let (mut reply, effect) = answered.await?.unwrap_or_else(|reply| (reply, None));
        match effect {
            Some(Effect::LoseReply | Effect::LoseRequest) => {
                bail!("an injected fault lost the reply")
            }
            Some(Effect::Delay(millis)) => {
                sleep(Duration::from_millis(millis.into()).min(LONGEST_HOLD)).await
            }
            Some(Effect::Hold) => timeout(LONGEST_HOLD, released.changed()).await??,
            _ => {}
        }
        if let Some(body) = reply.body.as_object_mut().filter(|it| !it.contains_key("jsonrpc")) {
            body.remove("parent");
            body.insert("simulated".to_owned(), true.into());
        }
        let body = if reply.body.is_null() { String::new() } else { reply.body.to_string() };
        let response =
            Response::builder().status(reply.status).header("content-type", "application/json");
        Ok(response.body(body.into())?)
    }
}

async fn read(request: hyper::Request<Incoming>) -> anyhow::Result<Request> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await;
    let body = body.map_err(|error| anyhow!(error))?.to_bytes();
    let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    // `curl -d` labels JSON as a form too, and the simulator's own routes take only JSON.
    let is_form = head.headers.get("content-type").is_some_and(|it| it == FORM);
    let body = match is_form && !head.uri.path().starts_with("/simulator/") {
        true => url::form_urlencoded::parse(&body).collect(),
        false => serde_json::from_slice(&body).unwrap_or(Value::Null),
    };
    Ok(Request {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: query.into_owned().collect(),
        headers: head.headers,
        body,
        now: jiff::Timestamp::now(),
        leave_pending: false,
    })
}
