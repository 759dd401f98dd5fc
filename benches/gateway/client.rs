//! An MCP client that keeps some calls in flight, times each, and checks every answer.

use std::{
    cell::Cell,
    collections::HashMap,
    process::Stdio,
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::{Child, ChildStdin, ChildStdout, Command},
};

use crate::median;

const HELLO: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"0"}}}"#;
const READY: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
const STATELESS_META: &str = r#","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}"#;

pub struct Client {
    pub process: Child,
    wire: Wire,
}

enum Wire {
    Stdio(ChildStdin, BufReader<ChildStdout>),
    /// With no session, it speaks 2026-07-28.
    Http {
        url: url::Url,
        session: Option<String>,
    },
}

#[derive(Clone, Copy)]
pub enum Until {
    Elapsed(Duration),
    Calls(u64),
}

pub struct Sample {
    pub median_micros: f64,
    pub per_second: f64,
}

impl Client {
    /// Returns once `initialize` is answered.
    pub async fn over_stdio(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut output) =
            (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        input.write_all(format!("{HELLO}\n").as_bytes()).await.unwrap();
        assert!(output.read_line(&mut String::new()).await.unwrap() > 0);
        input.write_all(format!("{READY}\n").as_bytes()).await.unwrap();
        Self { process, wire: Wire::Stdio(input, output) }
    }

    pub async fn over_http(process: Child, url: &str, has_session: bool) -> Self {
        let (url, mut session) = (url.parse().unwrap(), None);
        let mut socket = connect(&url).await;
        if has_session {
            session = post(&mut socket, &url, &[], HELLO.to_owned()).await.0;
            post(
                &mut socket,
                &url,
                &[("mcp-session-id", session.as_deref().unwrap())],
                READY.to_owned(),
            )
            .await;
        }
        Self { process, wire: Wire::Http { url, session } }
    }

    /// Calls a tool once, and returns whatever the answer is.
    pub async fn ask(&mut self, tool: &str, arguments: &str) -> String {
        let request = request(0, tool, arguments, "");
        match &mut self.wire {
            Wire::Stdio(input, output) => {
                let mut answer = String::new();
                input.write_all((request + "\n").as_bytes()).await.unwrap();
                output.read_line(&mut answer).await.unwrap();
                answer
            }
            Wire::Http { url, session } => {
                let headers = [("mcp-session-id", session.as_deref().unwrap())];
                let (_, answer) = post(&mut connect(url).await, url, &headers, request).await;
                String::from_utf8(answer.into()).unwrap()
            }
        }
    }

    /// Sends over stdio without reading. It gives up once the gateway has taken nothing for a second.
    pub async fn send_unread(&mut self, tool: &str, calls: usize) {
        let Wire::Stdio(input, _) = &mut self.wire else { panic!("this needs stdio") };
        for line in (0..calls).map(|_| call(tool, "").1 + "\n") {
            if tokio::time::timeout(Duration::from_secs(1), input.write_all(line.as_bytes()))
                .await
                .is_err()
            {
                return;
            }
        }
    }

    pub async fn idle_connections(&self, count: usize) -> Vec<TcpStream> {
        let Wire::Http { url, .. } = &self.wire else { panic!("this needs HTTP") };
        join_all((0..count).map(async |_| TcpStream::connect(url.authority()).await.unwrap())).await
    }

    pub async fn run(&mut self, tool: &str, in_flight: usize, until: Until) -> Sample {
        let (began, sent) = (Instant::now(), Cell::new(0));
        let goes_on = || match until {
            Until::Elapsed(time) => began.elapsed() < time,
            Until::Calls(calls) => sent.replace(sent.get() + 1) < calls,
        };
        let times = match &mut self.wire {
            Wire::Stdio(input, output) => pipeline(input, output, tool, in_flight, goes_on).await,
            Wire::Http { url, session } => {
                let workers =
                    (0..in_flight).map(|_| keep_posting(url, session.as_deref(), tool, &goes_on));
                join_all(workers).await.concat()
            }
        };
        let per_second = times.len() as f64 / began.elapsed().as_secs_f64();
        Sample {
            per_second,
            median_micros: median(times.iter().map(|time| time.as_secs_f64() * 1e6)),
        }
    }
}

/// Each call has a target and a key of its own, in no order, as real ones do.
fn call(tool: &str, meta: &str) -> (u64, String) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    let name = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let arguments =
        format!(r#"{{"payment":"{name:016X}","amount":"1.00","idempotency_key":"{name:x}"}}"#);
    (id, request(id, tool, &arguments, meta))
}

fn request(id: u64, tool: &str, arguments: &str, meta: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}{meta}}}}}"#
    )
}

fn check(tool: &str, answer: &str) {
    let marks = match tool {
        "hold" => ["awaiting_approval"; 2],
        "pay" => ["echoed", "confirmed"],
        _ => ["echoed"; 2],
    };
    assert!(marks.iter().all(|mark| answer.contains(mark)), "{answer}");
}

async fn pipeline(
    input: &mut ChildStdin,
    output: &mut BufReader<ChildStdout>,
    tool: &str,
    in_flight: usize,
    goes_on: impl Fn() -> bool,
) -> Vec<Duration> {
    let (mut waiting, mut times) = (HashMap::new(), Vec::new());
    loop {
        while waiting.len() < in_flight && goes_on() {
            let (id, request) = call(tool, "");
            waiting.insert(id, Instant::now());
            input.write_all((request + "\n").as_bytes()).await.unwrap();
        }
        if waiting.is_empty() {
            return times;
        }
        let mut answer = String::new();
        output.read_line(&mut answer).await.unwrap();
        check(tool, &answer);
        let id = answer.split("\"id\":").nth(1).unwrap().split(',').next().unwrap();
        times.push(waiting.remove(&id.parse().unwrap()).unwrap().elapsed());
    }
}

async fn keep_posting(
    url: &url::Url,
    session: Option<&str>,
    tool: &str,
    goes_on: impl Fn() -> bool,
) -> Vec<Duration> {
    let (headers, meta) = match session {
        Some(session) => {
            (vec![("mcp-protocol-version", "2025-11-25"), ("mcp-session-id", session)], "")
        }
        None => (
            vec![
                ("mcp-protocol-version", "2026-07-28"),
                ("mcp-method", "tools/call"),
                ("mcp-name", tool),
            ],
            STATELESS_META,
        ),
    };
    let (mut socket, mut times) = (connect(url).await, Vec::new());
    while goes_on() {
        let (request, began) = (call(tool, meta).1, Instant::now());
        let (_, answer) = post(&mut socket, url, &headers, request).await;
        times.push(began.elapsed());
        check(tool, std::str::from_utf8(&answer).unwrap());
    }
    times
}

async fn connect(url: &url::Url) -> SendRequest<Full<Bytes>> {
    let deadline = Instant::now() + Duration::from_secs(30);
    let socket = loop {
        match TcpStream::connect(url.authority()).await {
            Ok(socket) => break socket,
            Err(error) => assert!(Instant::now() < deadline, "{url}: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    socket.set_nodelay(true).unwrap();
    let (sender, connection) = handshake(TokioIo::new(socket)).await.unwrap();
    tokio::spawn(connection);
    sender
}

/// Returns the session's id, if the answer gives one, and the body.
async fn post(
    socket: &mut SendRequest<Full<Bytes>>,
    url: &url::Url,
    headers: &[(&str, &str)],
    body: String,
) -> (Option<String>, Bytes) {
    let always = [
        ("host", url.authority()),
        ("content-type", "application/json"),
        ("accept", "application/json, text/event-stream"),
    ];
    let request = always
        .iter()
        .chain(headers)
        .fold(hyper::Request::post(url.path()), |request, (name, value)| {
            request.header(*name, *value)
        });
    socket.ready().await.unwrap();
    let response = socket.send_request(request.body(body.into()).unwrap()).await.unwrap();
    let session =
        response.headers().get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
    (session, response.collect().await.unwrap().to_bytes())
}
