//! Serves the web console. Its decisions go to the ledger in the same way as those from chat.

mod access;
mod actions;
mod chart;
mod consent;
mod evidence;
mod guard;
mod history;
mod intent;
mod intent_page;
mod overview;
mod page;
mod queue;
mod reply;
mod reports;
mod sign;
mod sign_in;
mod sso;
mod timeline;
mod user;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::from_fn_with_state,
    response::Redirect,
    routing::{get, post},
};

pub use self::{
    evidence::evidence_page,
    page::{Demo, Post},
};
use self::{page::ErrorPage, user::SignedIn};
use crate::config::{Config, ConfigError};
use crate::domain::{Intent, Period, Status};
use crate::gate::{Monitor, REFRESH_WAIT, Refresher};
use crate::inbound::{
    oauth::{self, Issuer},
    wire::Hosts,
};
use crate::ledger::{self, Decisions, Queries};
use crate::outbound::oidc::IdentityProvider;

/// Sign-in links point to a console for this long after it last announced itself.
const OFFERED_FOR: Period = Period::seconds(15);
const SCRIPT: &str = "text/javascript; charset=utf-8";
const STYLE: &str = include_str!("assets/console.css");
const ASSETS: [(&str, &str, &str); 7] = [
    ("/console/live.js", SCRIPT, include_str!("assets/live.js")),
    ("/console/passkey.js", SCRIPT, include_str!("assets/passkey.js")),
    ("/console/post.js", SCRIPT, include_str!("assets/post.js")),
    ("/console/return.js", SCRIPT, include_str!("assets/return.js")),
    ("/console/update.js", SCRIPT, include_str!("assets/update.js")),
    ("/console/console.css", "text/css; charset=utf-8", STYLE),
    ("/console/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Handlers take the console and the signed-in user through these two extractors.
type Shared = State<Arc<Console>>;
type User = Extension<SignedIn>;

pub struct Console {
    queries: Queries,
    decisions: Decisions,
    refresher: Refresher,
    monitor: Monitor,
    /// People reach the console at this address, which has no trailing slash.
    url: String,
    hosts: Hosts,
    /// This is `None` unless `oauth` is on.
    issuer: Option<Arc<Issuer>>,
    identity_provider: Option<IdentityProvider>,
    /// The demo shows its mock chat beside every page.
    pub demo: Option<Demo>,
}

impl Console {
    pub fn new(
        queries: Queries,
        decisions: Decisions,
        refresher: Refresher,
        monitor: Monitor,
        listening: SocketAddr,
        config: &Config,
    ) -> Result<Self, ConfigError> {
        let (table, identity_provider) = (&config.http, IdentityProvider::configured(config)?);
        let (url, hosts) = (table.origin(listening), Hosts::new(listening, table));
        let issuer = Issuer::new(url.clone(), table.oauth_hosts.clone(), decisions.clone());
        let issuer = table.oauth.then(|| issuer.into());
        Ok(Self {
            queries,
            decisions,
            refresher,
            monitor,
            url,
            hosts,
            issuer,
            identity_provider,
            demo: None,
        })
    }

    /// Loads the calls of a page. One that a person has just opened waits for fresh facts, and the
    /// script's later requests for it do not.
    async fn with_fresh_facts<Loading>(
        &self,
        user: &SignedIn,
        load: impl Fn() -> Loading,
    ) -> ledger::Result<Vec<Intent>>
    where
        Loading: Future<Output = ledger::Result<Vec<Intent>>>,
    {
        let intents = load().await?;
        let mut waiting = intents.clone();
        waiting.retain(|it| it.status() == Status::AwaitingApproval && it.request.facts.is_some());
        if waiting.is_empty() || user.form.get("poll").is_some() {
            self.refresher.refresh_old(&waiting).await;
            return Ok(intents);
        }
        let ids = Vec::from_iter(waiting.into_iter().map(|intent| intent.id));
        self.refresher.refresh(&ids, REFRESH_WAIT).await;
        load().await
    }

    /// Keeps announcing the console in the ledger, so that sign-in links can point to it.
    pub async fn open(self) -> ledger::Result<Router> {
        let (decisions, url) = (self.decisions.clone(), self.url.clone());
        decisions.offer_console(url.clone(), OFFERED_FOR).await?;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(OFFERED_FOR.0 / 3).await;
                // A failure can be ignored here, because every page reports a broken ledger.
                let _ = decisions.offer_console(url.clone(), OFFERED_FOR).await;
            }
        });
        Ok(routes(Arc::new(self)))
    }
}

fn routes(console: Arc<Console>) -> Router {
    let private = Router::new()
        .route("/console/queue", get(queue::show))
        .route("/console/history", get(history::show))
        .route("/console/reports", get(reports::show))
        .route("/console/report.csv", get(reports::download))
        .route("/console/status", get(page::status))
        .route("/console/overview", get(overview::show))
        .route("/console/intents/{id}", get(intent_page::show))
        .route("/console/intents/{id}/approve", post(actions::approve))
        .route("/console/intents/{id}/deny", post(actions::deny))
        .route("/console/intents/{id}/resolve", post(actions::resolve))
        .route("/console/intents/{id}/ask-again", post(actions::ask_again))
        .route("/console/sign", get(sign::show).post(sign::begin))
        .route("/console/access", get(access::show))
        .route("/console/passkeys", post(access::enrol))
        .route("/console/revoke", post(access::revoke))
        .route("/console/session", get(async || "You are signed in."))
        .route("/console/away", post(actions::go_away))
        .route("/console/back", post(actions::come_back))
        .route("/console/set", get(queue::show_set))
        .route("/console/set/approve", post(actions::approve_set))
        .route("/console/set/deny", post(actions::deny_set))
        .route("/console/halt", post(actions::halt))
        .route("/console/resume", post(actions::resume))
        .route("/console/clear-breaker", post(actions::clear_breaker))
        .route("/console/sign-out", post(sign_in::leave))
        .route("/console/consent", get(consent::ask).post(consent::answer))
        .route_layer(from_fn_with_state(console.clone(), guard::signed_in));
    let mut public = Router::new()
        .route("/console/sign-in", get(sign_in::offer).post(sign_in::enter))
        .merge(sign::public_routes())
        .merge(sso::routes());
    if let Some(issuer) = console.issuer.clone() {
        public = public
            .merge(oauth::routes(issuer))
            .route("/oauth/authorize", get(consent::arrive))
            .route("/authorize", get(consent::arrive));
    }
    for start in ["/", "/console"] {
        public = public.route(start, get(async || Redirect::to("/console/queue")));
    }
    for (path, kind, text) in ASSETS {
        public = public.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)));
    }
    private
        .merge(public)
        .fallback(async || {
            ErrorPage::new(
                StatusCode::NOT_FOUND,
                "There is no such page. MCP is served at /mcp, and the console at /console.",
            )
        })
        .layer(from_fn_with_state(console.clone(), guard::every_request))
        .with_state(console)
}
