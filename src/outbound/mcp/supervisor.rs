//! Keeps one server running: restarts it when it dies, and replaces it before its token expires.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use super::{Children, Connection, Launch, McpUpstream, Phase, State};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A server that ran for this long before it died is restarted without a pause.
const STEADY: Duration = Duration::from_secs(10);
const RENEWAL_MARGIN: Duration = Duration::from_secs(300);
/// This close to a token's expiry, calls wait for the next token, since the old one could fail.
const LAST_MOMENTS: Duration = Duration::from_secs(2);

const ROTATION_POLL: Duration = Duration::from_secs(1);

impl McpUpstream {
    pub(super) async fn supervise(self: Arc<Self>, children: Children) {
        let mut backoff = Duration::ZERO;
        loop {
            let (began, settings) = (Instant::now(), self.launcher.settings_digest());
            let fault = match self.start(&children).await {
                Ok((connection, launch)) => tokio::select! {
                    fault = self.serve(connection, launch, &children) => match fault {
                        Some(fault) => fault,
                        None => continue,
                    },
                    // The old server goes on until the new one is ready, and then finishes its calls.
                    () = self.rotated(settings) => continue,
                },
                Err(error) => {
                    backoff = backoff.max(FIRST_BACKOFF);
                    format!("{error:#}")
                }
            };
            if children.stop.is_cancelled() {
                return;
            }
            tracing::error!(upstream = self.settings.name, "the upstream is down: {fault}");
            if began.elapsed() > STEADY && matches!(self.state.borrow().phase, Phase::Ready(_)) {
                backoff = Duration::ZERO;
            }
            if backoff.is_zero() {
                self.enter(Phase::Starting);
            } else {
                self.enter(Phase::Down(fault));
                // A waiting call cuts the pause short, but never below `FIRST_BACKOFF`.
                sleep(FIRST_BACKOFF).await;
                let _ = timeout(backoff - FIRST_BACKOFF, self.wanted.notified()).await;
            }
            backoff = (backoff * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        }
    }

    async fn rotated(&self, settings: blake3::Hash) {
        while self.launcher.settings_digest() == settings {
            sleep(ROTATION_POLL).await;
        }
        tracing::info!(
            upstream = self.settings.name,
            "a secret has changed, so it is started again"
        );
    }

    async fn start(&self, children: &Children) -> anyhow::Result<(Arc<Connection>, Launch)> {
        let launch = self.launcher.prepare().await?;
        Ok((self.connect(&launch, children).await?, launch))
    }

    async fn connect(
        &self,
        launch: &Launch,
        children: &Children,
    ) -> anyhow::Result<Arc<Connection>> {
        let connection = Arc::new(Connection::open(&self.settings.name, launch, children).await?);
        let mut connections = self.connections.lock().await;
        connections.retain(|it| it.strong_count() > 0);
        connections.push(Arc::downgrade(&connection));
        drop(connections);
        self.publish(&connection).await?;
        tracing::info!(upstream = self.settings.name, "the upstream is ready");
        let resubscribe = async {
            for uri in self.watched.lock().await.iter() {
                self.subscribe(connection.clone(), uri).await;
            }
        };
        let _ = timeout(self.settings.timeout.0, resubscribe).await;
        Ok(connection)
    }

    async fn publish(&self, connection: &Arc<Connection>) -> anyhow::Result<()> {
        let catalog = Some(Arc::new(connection.catalog().await?));
        self.state.send_replace(State { phase: Phase::Ready(connection.clone()), catalog });
        self.changes.send_replace(());
        Ok(())
    }

    /// Returns why the server is down, or `None` if it only needs a new token or session.
    async fn serve(
        &self,
        mut connection: Arc<Connection>,
        mut launch: Launch,
        children: &Children,
    ) -> Option<String> {
        loop {
            let expires = launch.token.as_ref().map(|token| token.expires);
            let left = expires.map(|at| at.saturating_duration_since(Instant::now()));
            if let Some(left) = left.filter(|left| *left <= LAST_MOMENTS) {
                self.enter(Phase::Starting);
                sleep(left).await;
                return None;
            }
            let until_renewal =
                left.map_or(Duration::MAX, |left| left - RENEWAL_MARGIN.min(left / 2));
            tokio::select! {
                how = connection.ended() => return Some(how),
                () = connection.until_hung(self.settings.timeout.0) => return Some("it stopped answering pings".to_owned()),
                () = connection.spent.cancelled() => {
                    self.enter(Phase::Starting);
                    return None;
                }
                () = connection.router.tools_changed.notified() => {
                    if let Err(error) = self.publish(&connection).await {
                        return Some(format!("{error:#}"));
                    }
                }
                () = sleep(until_renewal) => match self.renew(&launch, children).await {
                    Ok(Some(renewed)) => (connection, launch) = renewed,
                    Ok(None) => {}
                    Err(error) => tracing::warn!(upstream = self.settings.name, "cannot renew the token yet: {error:#}"),
                },
            }
        }
    }

    /// Starts a server with a new token. Returns `None` if PayPal hands out the same token again.
    async fn renew(
        &self,
        current: &Launch,
        children: &Children,
    ) -> anyhow::Result<Option<(Arc<Connection>, Launch)>> {
        let next = self.launcher.prepare().await?;
        let digest = |launch: &Launch| launch.token.as_ref().map(|token| token.digest);
        if digest(&next) == digest(current) {
            return Ok(None);
        }
        Ok(Some((self.connect(&next, children).await?, next)))
    }
}
