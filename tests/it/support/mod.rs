mod agent;
mod buyer;
mod chat;
mod database;
mod device;
mod distance;
mod inbox;
mod node;
mod postgres;
mod provider;
mod shop;
mod simulator;
mod web;

use std::time::Duration;

pub use serde_json::{Value, json};

pub use self::{
    agent::{Agent, Answer},
    buyer::{Buyer, PAYEES, purchase},
    chat::{BOSS, Chat, Kind, LEAD, Message, STRANGER},
    database::{POSTGRES_VARIABLE, URL_VARIABLE},
    device::{Device, SignPage},
    distance::Distance,
    inbox::Inbox,
    node::{converse, node, node22, python, python_program, script},
    postgres::{Cluster, PASSWORD},
    provider::Provider,
    shop::{BANDS, BINARY, CACHE, NO_LIMITS, Ran, Shop, countersign, rehearsing, shipped_policy},
    simulator::Simulator,
    web::{Listening, WebClient, fixture_table, messages_in},
};

/// Seeded captures of $60, $240 and $1,200, each from another buyer.
pub const LAMP: &str = "CAPTURE0000000001";
pub const CHAIR: &str = "CAPTURE0000000002";
pub const DESK: &str = "CAPTURE0000000003";

/// Only ever reached by a test that is failing.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub fn refund(capture: &str, value: &str) -> Value {
    json!({"capture_id": capture, "amount": {"currency_code": "USD", "value": value}})
}

/// The value of an amount such as `24.00`, in cents.
pub fn cents(value: &str) -> i64 {
    value.replace('.', "").parse().unwrap()
}

pub fn dollars(cents: i64) -> String {
    format!("{}.{:02}", cents / 100, cents % 100)
}

pub fn with(mut arguments: Value, name: &str, value: impl Into<Value>) -> Value {
    arguments[name] = value.into();
    arguments
}

/// Polls until `look` finds what it is looking for.
pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(tokio::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}

#[track_caller]
pub fn assert_lacks(text: impl AsRef<str>, part: &str) {
    assert!(!text.as_ref().contains(part), "did not expect {part:?} in:\n{}", text.as_ref());
}

#[expect(deprecated, reason = "the same backend as the gateway")]
pub fn tls_backend() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn http() -> reqwest::Client {
    let _ = tls_backend().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap()
}

pub async fn serve(router: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}

/// A port stands free while its server is down, so it lies below those that the system hands out.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(20_000..30_000)).find(is_free).unwrap()
}

/// The first group of the pattern's first match.
#[track_caller]
pub fn find(pattern: &str, text: &str) -> String {
    let found = regex::Regex::new(pattern).unwrap().captures(text);
    found.unwrap_or_else(|| panic!("no {pattern} in {text}"))[1].to_owned()
}

pub fn signal(pid: u32, name: &str) {
    let sent = std::process::Command::new("sh")
        .args(["-c", "kill -s $0 $1", name, &pid.to_string()])
        .output();
    sent.unwrap();
}

/// The living processes whose parent is `pid`, with their command lines.
pub fn children_of(pid: u32) -> Vec<(u32, String)> {
    processes()
        .into_iter()
        .filter(|(_, parent, _)| *parent == pid)
        .map(|(id, _, line)| (id, line))
        .collect()
}

pub fn is_alive(pid: u32) -> bool {
    processes().iter().any(|(id, ..)| *id == pid)
}

fn processes() -> Vec<(u32, u32, String)> {
    let listing = std::process::Command::new("ps")
        .args(["-A", "-ww", "-o", "pid=,ppid=,stat=,args="])
        .output()
        .unwrap();
    let process = |line: &str| {
        let mut words = line.split_whitespace();
        let (id, parent) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        (!words.next()?.starts_with('Z')).then(|| (id, parent, words.collect::<Vec<_>>().join(" ")))
    };
    String::from_utf8_lossy(&listing.stdout).lines().filter_map(process).collect()
}
