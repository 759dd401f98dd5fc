//! Accepts HTTP connections, limits what a client can take up, and routes each request.

mod callbacks;
mod connections;
mod operations;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderValue, request::Parts},
    response::Response,
    routing::{any, get, post},
};
use hyper::{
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
use tower_http::{
    cors::{AllowHeaders, AllowMethods, AllowOrigin, CorsLayer, ExposeHeaders},
    normalize_path::NormalizePath,
};

pub use self::connections::connection_limit;
use self::connections::{Connection, Connections};
use crate::config::Reloadable;
use crate::gate::Gate;
use crate::inbound::{
    mcp,
    wire::{self, Hosts, Refusal, SENDING_TIME},
};

const MAX_HEADER_BYTES: usize = 64 << 10;

pub struct Site {
    pub console: Router,
    /// This is `None` when the console runs by itself.
    pub gateway: Option<Gateway>,
}

pub struct Gateway {
    pub gate: Arc<Gate>,
    pub mcp: mcp::http::Front,
    pub hosts: Hosts,
    /// The web pages that may call `/mcp` and sign in.
    pub origins: Vec<String>,
    pub is_public: bool,
    pub metrics_token: Option<Reloadable<SecretString>>,
}

#[derive(Clone)]
struct Peer {
    address: SocketAddr,
    connection: Arc<Connection>,
}

impl Site {
    pub async fn serve(self, listener: TcpListener) -> anyhow::Result<()> {
        let routes = TowerToHyperService::new(NormalizePath::trim_trailing_slash(self.routes()));
        let mut connections = Connections::new();
        loop {
            let Ok((socket, address)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            // Without this, a small reply can wait 40 ms for an acknowledgement.
            let _ = socket.set_nodelay(true);
            let (routes, peer) =
                (routes.clone(), Peer { address, connection: connections.admit().await });
            tokio::spawn(async move {
                let respond = service_fn(|mut request: Request<Incoming>| {
                    // Anyone can keep most routes' requests open, so a request only makes its
                    // connection the newest idle one.
                    drop(peer.connection.busy());
                    request.extensions_mut().insert(peer.clone());
                    routes.call(request)
                });
                let mut http = http1::Builder::new();
                http.timer(TokioTimer::new())
                    .header_read_timeout(SENDING_TIME)
                    .max_buf_size(MAX_HEADER_BYTES);
                let serving = http.serve_connection(TokioIo::new(socket), respond);
                peer.connection.evicted.run_until_cancelled(serving).await;
            });
        }
    }

    fn routes(self) -> Router {
        let routes = self.console.route("/healthz", get(async || "alive"));
        let Some(gateway) = self.gateway else { return routes };
        let cors = (!gateway.origins.is_empty()).then(|| cors(&gateway.origins));
        let own = Router::new()
            .route("/mcp", any(serve_mcp))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .route("/hooks/{*path}", post(callback))
            .with_state(Arc::new(gateway));
        let routes = routes.merge(own);
        match cors {
            Some(cors) => routes.layer(cors),
            None => routes,
        }
    }
}

/// It allows no cookies, and the console is left out, so a listed page gains no person's session.
fn cors(origins: &[String]) -> CorsLayer {
    let origin_of = |text: &str| url::Url::parse(text).ok().map(|url| url.origin());
    let origins = Vec::from_iter(origins.iter().filter_map(|text| origin_of(text)));
    let is_listed = move |origin: &HeaderValue, request: &Parts| {
        !request.uri.path().starts_with("/console")
            && origin.to_str().ok().and_then(origin_of).is_some_and(|it| origins.contains(&it))
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(is_listed))
        .allow_methods(AllowMethods::mirror_request())
        .allow_headers(AllowHeaders::mirror_request())
        .expose_headers(ExposeHeaders::any())
}

type Shared = State<Arc<Gateway>>;

async fn serve_mcp(
    gateway: Shared,
    Extension(peer): Extension<Peer>,
    request: Request,
) -> Response {
    let (busy, (head, body)) = (peer.connection.busy(), request.into_parts());
    let response = gateway.mcp.respond(head, body).await;
    answer(response.map(|response| response.map(|body| wire::holding(body, busy))))
}

async fn readiness(gateway: Shared, Extension(peer): Extension<Peer>, head: Parts) -> Response {
    answer(Ok(operations::readiness(&gateway, &head.headers, peer.address).await))
}

async fn metrics(gateway: Shared, Extension(peer): Extension<Peer>, head: Parts) -> Response {
    answer(operations::metrics(&gateway, &head.headers, peer.address).await)
}

async fn callback(gateway: Shared, head: Parts, body: Body) -> Response {
    let path = head.uri.path().trim_start_matches("/hooks/");
    answer(callbacks::answer(&gateway.gate, path, &head.headers, body).await)
}

fn answer(result: Result<wire::Response, Refusal>) -> Response {
    result.unwrap_or_else(wire::refusal).map(Body::new)
}
