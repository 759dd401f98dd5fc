//! Opens the listening socket and catches the stop signals for commands that keep running.

use anyhow::{Context as _, bail};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{Signal, SignalKind, signal},
};

use super::usage_error;
use crate::config::Config;
use crate::gate::{Monitor, Refresher};
use crate::inbound::console::Console;
use crate::ledger::Ledger;

/// A burst of connections beyond this makes the next client wait a second for its turn.
const BACKLOG: u32 = 4096;

pub async fn listen(address: &str, is_keyless: bool) -> anyhow::Result<TcpListener> {
    let found = tokio::net::lookup_host(address).await.ok().and_then(|mut found| found.next());
    let fix = "write a host and a port, as in 127.0.0.1:8700";
    let socket = found.ok_or_else(|| usage_error(&format!("{address} is not an address"), fix))?;
    if is_keyless && !socket.ip().is_loopback() {
        let cause = "with --agent there are no keys, so anyone who can connect could pay";
        let fix = "listen on 127.0.0.1, or drop --agent and make keys with `countersign agent add`";
        bail!(usage_error(cause, fix));
    }
    let unbound = if socket.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    unbound.set_reuseaddr(true)?;
    let bound = unbound.bind(socket).and_then(|()| unbound.listen(BACKLOG));
    bound.with_context(|| format!("cannot listen on {address}; choose another port"))
}

pub fn console_on(
    listener: &TcpListener,
    ledger: &Ledger,
    config: &Config,
    refresher: Refresher,
    monitor: Monitor,
) -> anyhow::Result<Console> {
    let address = listener.local_addr()?;
    Ok(Console::new(
        ledger.queries.clone(),
        ledger.decisions.clone(),
        refresher,
        monitor,
        address,
        config,
    )?)
}

pub struct Signals(Vec<Signal>);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
        kinds.into_iter().map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub async fn stop_requested(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}
