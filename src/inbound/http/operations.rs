//! Serves `/readyz` and `/metrics` for monitoring.

use std::{collections::BTreeSet, net::SocketAddr, time::Duration};

use hyper::{HeaderMap, StatusCode};
use jiff::Timestamp;
use prometheus_client::{
    encoding::text::encode,
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;
use tokio::time::timeout;

use super::Gateway;
use crate::domain::{Part, PartKind, State};
use crate::gate::{Gate, Health, Labels};
use crate::inbound::{
    logging,
    wire::{self, Refusal, Response},
};
use crate::ledger::overview::Backlog;

/// Reading the others' parts must not hold up a probe.
const LEDGER_WAIT: Duration = Duration::from_millis(500);

/// Anyone gets the outline. Whoever may read the metrics also gets a line for each fault.
pub async fn readiness(gateway: &Gateway, headers: &HeaderMap, peer: SocketAddr) -> Response {
    let faults = Vec::from_iter(parts(&gateway.gate).await.into_iter().filter(Part::is_faulty));
    let obstacle = obstacle(&gateway.gate);
    let mut lines = vec![match obstacle {
        Some(obstacle) => obstacle.to_owned(),
        None if faults.is_empty() => "ready".to_owned(),
        None => {
            let kinds = BTreeSet::from_iter(faults.iter().map(|it| it.kind.as_str()));
            format!("ready, except for: {}", Vec::from_iter(kinds).join(", "))
        }
    }];
    if may_scrape(gateway, headers, peer) {
        lines.extend(faults.iter().map(Part::to_string));
    }
    let mut response = wire::typed(lines.join("\n"), "text/plain; charset=utf-8");
    if obstacle.is_some() {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    response
}

/// Why this process should get no calls. A fault that every replica shares is not among these.
fn obstacle(gate: &Gate) -> Option<&'static str> {
    let upstreams = Vec::from_iter(gate.upstreams.iter().map(|it| it.health()));
    let obstacles = [
        (gate.is_stopping(), "stopping"),
        (upstreams.contains(&Health::Hung), "an upstream does not answer"),
        (!upstreams.contains(&Health::Ready), "no upstream is ready"),
        (gate.directory().mismatch.is_some(), "the rules do not fit the upstreams' tools"),
        (
            gate.monitor.part(PartKind::Ledger, "").is_some_and(|it| it.is_faulty()),
            "the ledger cannot be written",
        ),
    ];
    obstacles.into_iter().find(|(is_there, _)| *is_there).map(|(_, why)| why)
}

async fn parts(gate: &Gate) -> Vec<Part> {
    let own = gate.parts();
    let all = timeout(LEDGER_WAIT, gate.monitor.all_parts(&gate.queries)).await;
    all.ok().and_then(Result::ok).unwrap_or(own)
}

pub async fn metrics(
    gateway: &Gateway,
    headers: &HeaderMap,
    peer: SocketAddr,
) -> Result<Response, Refusal> {
    if !may_scrape(gateway, headers, peer) {
        return Err((
            StatusCode::UNAUTHORIZED,
            "set `metrics_token` under [http], and send it as a bearer token",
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
    let parts = parts(gate).await;
    let each = |value: fn(&Part) -> i64| {
        let labels = |it: &Part| vec![("kind", it.kind.to_string()), ("name", it.name.clone())];
        parts.iter().map(|it| (labels(it), value(it))).collect()
    };
    gauge(
        "part_ok",
        "Whether a part is well in every gateway",
        each(|it| (it.state == State::Ok).into()),
    );
    gauge(
        "part_since_seconds",
        "The Unix time since which a part has been as it is",
        each(|it| it.since.as_second()),
    );
    let dropped = logging::dropped_lines().try_into().unwrap_or(i64::MAX);
    gauge(
        "log_lines_dropped",
        "Lines of this process's log that stderr did not take",
        one(dropped),
    );
    let backlog = gate.queries.backlog().await;
    gauge("ledger_up", "Whether the ledger can be read", one(backlog.is_ok().into()));
    if let Ok(Backlog { held, oldest_hold, unknown, outboxes, .. }) = backlog {
        let age = oldest_hold.map_or(0, |since| Timestamp::now().duration_since(since).as_secs());
        gauge("held", "Calls that wait for a person", one(held));
        gauge("oldest_hold_seconds", "How long the oldest of them has waited", one(age));
        gauge("unknown", "Calls whose outcome is unknown", one(unknown));
        let depths = outboxes.into_iter().map(|(name, depth)| (vec![("channel", name)], depth));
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
    // With a public address, nothing tells a proxy on this machine from a local program.
    let is_relayed =
        gateway.is_public || wire::is_proxied(headers) || headers.contains_key("origin");
    let is_from_a_page = wire::header(headers, "sec-fetch-site").is_some_and(|site| site != "none");
    let is_local = peer.ip().to_canonical().is_loopback() && gateway.hosts.admit(headers);
    is_local && !is_relayed && !is_from_a_page
}
