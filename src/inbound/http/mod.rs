//! Accepts HTTP connections, limits what a client can take up, and routes each request.

mod callbacks;
mod connections;
mod operations;

use std::{convert::Infallible, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, body::Body};
use hyper::{
    Method, Request, StatusCode,
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use secrecy::SecretString;
use tokio::{net::TcpListener, time::sleep};

pub use self::connections::connection_limit;
use self::connections::{Connection, Connections};
use crate::config::Reloadable;
use crate::gate::Gate;
use crate::inbound::{
    mcp,
    wire::{self, Hosts, SENDING_TIME, refusal},
};

const MAX_HEADER_BYTES: usize = 64 << 10;
const CONSOLE_PATHS: [&str; 3] = ["/console", "/oauth/", "/.well-known/"];

pub struct Site {
    pub console: Router,
    /// This is `None` when the console runs by itself.
    pub gateway: Option<Gateway>,
}

pub struct Gateway {
    pub gate: Arc<Gate>,
    pub mcp: mcp::http::Front,
    pub hosts: Hosts,
    pub is_public: bool,
    pub metrics_token: Option<Reloadable<SecretString>>,
}

impl Site {
    pub async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let (site, mut connections) = (Arc::new(self), Connections::new());
        loop {
            let Ok((socket, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            // Without this, a small reply can wait 40 ms for an acknowledgement.
            let _ = socket.set_nodelay(true);
            let (site, connection) = (site.clone(), connections.admit().await);
            tokio::spawn(async move {
                let respond = service_fn(|request| site.respond(request, peer, &connection));
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(SENDING_TIME)
                    .max_buf_size(MAX_HEADER_BYTES);
                let serving = http.serve_connection(TokioIo::new(socket), respond);
                connection.evicted.run_until_cancelled(serving).await;
            });
        }
    }

    async fn respond(
        &self,
        request: Request<Incoming>,
        peer: SocketAddr,
        connection: &Arc<Connection>,
    ) -> Result<hyper::Response<Body>, Infallible> {
        let ((head, body), gateway) = (request.into_parts(), self.gateway.as_ref());
        let is_get = head.method == Method::GET;
        // Anyone can keep the other routes' requests open, so those only make a connection the newest idle one.
        drop(connection.busy());
        let answer = match (head.uri.path().trim_end_matches('/'), gateway) {
            ("/mcp", Some(gateway)) => {
                let (busy, answer) = (connection.busy(), gateway.mcp.respond(head, body).await);
                answer.map(|response| response.map(|body| wire::holding(body, busy)))
            }
            ("/healthz", _) => Ok(wire::text("alive")),
            ("/readyz", Some(gateway)) => {
                Ok(operations::readiness(gateway, &head.headers, peer).await)
            }
            ("/metrics", Some(gateway)) => operations::metrics(gateway, &head.headers, peer).await,
            (path, Some(gateway)) if path.starts_with("/hooks/") && head.method == Method::POST => {
                let path = path.trim_start_matches("/hooks/");
                callbacks::answer(&gateway.gate, path, &head.headers, body).await
            }
            (path, _)
                if CONSOLE_PATHS.iter().any(|it| path.starts_with(it))
                    || (path.is_empty() && is_get) =>
            {
                let console = TowerToHyperService::new(self.console.clone());
                return console.call(Request::from_parts(head, body)).await;
            }
            (_, Some(_)) => {
                Err((StatusCode::NOT_FOUND, "MCP is served at /mcp, and the console at /console"))
            }
            (_, None) => {
                Err((StatusCode::NOT_FOUND, "only the console is served here, at /console"))
            }
        };
        Ok(answer.unwrap_or_else(refusal).map(Body::new))
    }
}
