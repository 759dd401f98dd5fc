//! Opens the listening socket and catches the stop signals for commands that keep running.

use anyhow::{Context as _, bail};
use tokio::{
    net::TcpListener,
    signal::unix::{Signal, SignalKind, signal},
};

use crate::config::ConfigError;
use crate::domain::Problem;

pub async fn listen(address: &str, is_keyless: bool) -> anyhow::Result<TcpListener> {
    let misuse = |cause: String, fix: &str| ConfigError::from(Problem::new(cause, fix));
    let found = tokio::net::lookup_host(address).await.ok().and_then(|mut found| found.next());
    let socket = found.ok_or_else(|| {
        misuse(
            format!("{address} is not an address"),
            "write a host and a port, as in 127.0.0.1:8700",
        )
    })?;
    if is_keyless && !socket.ip().is_loopback() {
        let fix = "listen on 127.0.0.1, or drop --agent and make keys with `countersign agent add`";
        bail!(misuse(
            "with --agent there are no keys, so anyone who can connect could pay".to_owned(),
            fix
        ));
    }
    TcpListener::bind(socket)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another port"))
}

pub struct Signals([Signal; 3]);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    pub async fn stop_requested(&mut self) {
        futures_util::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv())))
            .await;
    }
}
