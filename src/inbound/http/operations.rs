//! Serves `/readyz` and `/metrics` for monitoring.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use hyper::{HeaderMap, StatusCode};
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;
use tokio::sync::Mutex;

use super::Gateway;
use crate::gate::{Gate, Health, Labels};
use crate::inbound::wire::{self, Refusal, Response};
use crate::ledger::overview::Backlog;

const PROBE_LIFE: Duration = Duration::from_secs(1);

/// A probe takes the ledger's lock, so its result is shared for a moment.
#[derive(Default)]
pub struct Probe(Mutex<Option<(Instant, bool)>>);

impl Probe {
    async fn can_write(&self, gate: &Gate) -> bool {
        let mut last = self.0.lock().await;
        if let Some((_, worked)) = last.filter(|(at, _)| at.elapsed() < PROBE_LIFE) {
            return worked;
        }
        let worked = gate.can_write().await;
        *last = Some((Instant::now(), worked));
        worked
    }
}

/// Names a fault only in outline, because anyone can ask. The process's log has the details.
pub async fn readiness(Gateway { gate, probe, .. }: &Gateway) -> Result<Response, Refusal> {
    let fault = if gate.is_stopping() {
        "stopping"
    } else if gate.upstreams.iter().all(|upstream| upstream.health() != Health::Ready) {
        "no upstream is ready"
    } else if gate.directory().mismatch.is_some() {
        "the rules do not fit the upstreams' tools"
    } else if !probe.can_write(gate).await {
        "the ledger cannot be written"
    } else {
        return Ok(wire::text("ready"));
    };
    Err((StatusCode::SERVICE_UNAVAILABLE, fault))
}

pub async fn metrics(
    gateway: &Gateway,
    headers: &HeaderMap,
    peer: SocketAddr,
) -> Result<Response, Refusal> {
    if !may_scrape(gateway, headers, peer) {
        return Err((
            StatusCode::UNAUTHORIZED,
            "ask from this machine, or set `metrics_token` under [http] and send it as a bearer token",
        ));
    }
    let (gate, mut registry) = (&gateway.gate, Registry::with_prefix("countersign"));
    gate.metrics.register(&mut registry);
    let mut gauge = |name: &str, help: &str, values: Vec<(Labels, i64)>| {
        let family = Family::<Labels, Gauge>::default();
        values.iter().for_each(|(labels, value)| _ = family.get_or_create(labels).set(*value));
        registry.register(name, help, family);
    };
    let one = |value: i64| vec![(Labels::new(), value)];
    let upstreams = gate.upstreams.iter().map(|it| {
        (vec![("upstream", it.settings().name.clone())], i64::from(it.health() == Health::Ready))
    });
    gauge("upstream_up", "Whether this process's upstream is ready", upstreams.collect());
    let backlog = gate.queries.backlog().await;
    gauge("ledger_up", "Whether the ledger can be read", one(backlog.is_ok().into()));
    if let Ok(Backlog { held, oldest_hold, unknown, channels, .. }) = backlog {
        let age = oldest_hold.map_or(0, |since| Timestamp::now().duration_since(since).as_secs());
        gauge("held", "Calls that wait for a person", one(held));
        gauge("oldest_hold_seconds", "How long the oldest of them has waited", one(age));
        gauge("unknown", "Calls whose outcome is unknown", one(unknown));
        let depths =
            channels.into_iter().map(|channel| (vec![("channel", channel.name)], channel.queued));
        gauge("outbox_depth", "Notices that a channel has yet to take", depths.collect());
    }
    let mut body = String::new();
    encode(&mut body, &registry)
        .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "the metrics could not be written"))?;
    Ok(wire::typed(body, "application/openmetrics-text; version=1.0.0; charset=utf-8"))
}

/// With no token set, only a local program may scrape. Web pages and proxied requests may not.
fn may_scrape(gateway: &Gateway, headers: &HeaderMap, peer: SocketAddr) -> bool {
    if let Some(token) = &gateway.metrics_token {
        return wire::bearer(headers).is_some_and(|given| {
            given.as_bytes().ct_eq(token.get().expose_secret().as_bytes()).into()
        });
    }
    let is_relayed =
        ["origin", "forwarded", "x-forwarded-for"].iter().any(|name| headers.contains_key(*name));
    let is_from_a_page = wire::header(headers, "sec-fetch-site").is_some_and(|site| site != "none");
    let is_local = peer.ip().to_canonical().is_loopback() && gateway.hosts.admit(headers);
    is_local && !is_relayed && !is_from_a_page
}
