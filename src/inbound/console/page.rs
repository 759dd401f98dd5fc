//! Provides what all pages share: the frame and the error page.

use std::sync::{Arc, Mutex};

use askama::Template;
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};

use super::{Console, Shared, User, user::SignedIn};
use crate::domain::{Actor, Halt, Part, PartKind, Zone, sentence, visible};
use crate::inbound::lock;
use crate::ledger::{self, LedgerError, overview::Backlog};

pub type Shown = Result<Response, ErrorPage>;

pub fn render(page: &impl Template) -> Shown {
    let html = page.render().map_err(|_| {
        ErrorPage::new(StatusCode::INTERNAL_SERVER_ERROR, "The page could not be made.")
    })?;
    Ok(Html(html).into_response())
}

#[derive(Template)]
#[template(path = "error.html")]
pub struct ErrorPage {
    status: StatusCode,
    text: String,
    /// The label of the link that signs in, where one does.
    way_in: Option<&'static str>,
    /// The page goes on by itself once the browser has a session.
    is_waiting: bool,
}

impl ErrorPage {
    pub fn new(status: StatusCode, text: impl Into<String>) -> Self {
        Self { status, text: text.into(), way_in: None, is_waiting: false }
    }

    /// The page that stands in for another until the browser has a session.
    pub fn waiting(self) -> Self {
        Self { is_waiting: true, ..self }
    }
}

impl Console {
    pub(super) fn signed_out(&self, text: &str) -> ErrorPage {
        let by_sso = self.identity_provider.as_ref().map(|_| "Sign in with single sign-on");
        let way_in = self.demo.as_ref().map(|_| "Go back into the demo").or(by_sso);
        ErrorPage { way_in, ..ErrorPage::new(StatusCode::UNAUTHORIZED, text) }
    }
}

/// The cause goes only to the log, because it can name the database and anyone may see the page.
impl From<LedgerError> for ErrorPage {
    fn from(error: LedgerError) -> Self {
        tracing::error!("the console cannot use the ledger: {error}");
        let text = match error {
            LedgerError::Locked | LedgerError::Overloaded | LedgerError::Unclear => sentence(&error.to_string()),
            _ => "The ledger cannot be used now, and nothing was changed. The gateway's log says why.".to_owned(),
        };
        Self::new(StatusCode::SERVICE_UNAVAILABLE, text)
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.status, Html(self.render().unwrap_or_default())).into_response()
    }
}

/// The demo's mock chat shows this as one message.
#[derive(Clone)]
pub struct Post {
    pub from: &'static str,
    pub title: String,
    pub text: String,
    pub code: Option<String>,
}

/// What the console needs in order to run as the demo.
pub struct Demo {
    pub posts: Arc<Mutex<Vec<Post>>>,
    pub visitor: Actor,
}

pub struct Frame {
    pub section: &'static str,
    /// The page refreshes itself from this address.
    pub live: String,
    pub name: String,
    pub limit: Option<String>,
    pub can_decide: bool,
    pub csrf: String,
    pub zone: Zone,
    pub message: Option<String>,
    pub backlog: Backlog,
    pub halts: Vec<Halt>,
    pub parts: Vec<Part>,
    /// The demo's chat messages are listed newest first.
    pub pane: Option<Vec<Post>>,
}

impl Frame {
    /// How many calls need a person.
    pub fn open(&self) -> i64 {
        self.backlog.held + self.backlog.unknown
    }

    pub fn since(&self, part: &Part) -> String {
        self.zone.show(part.since)
    }

    pub fn worded(&self, text: impl ToString) -> String {
        self.zone.localize(&text.to_string()).replace('`', "")
    }

    /// All that is wrong, in one line.
    pub fn headline(&self) -> String {
        let halts = self.halts.iter().map(|halt| format!("{} are halted", halt.subject()));
        let faults = self.faults().map(|part| format!("{}: {}", part.title(), part.state));
        Vec::from_iter(halts.chain(faults)).join(" · ")
    }

    /// Halts have banners of their own.
    pub fn faults(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|it| it.is_faulty() && it.kind != PartKind::Halt)
    }

    /// How many approved calls would run if this halt were lifted.
    pub fn released_by(&self, halt: &Halt) -> i64 {
        let is_released = |agent: &str| {
            halt.covers(agent)
                && !self.halts.iter().any(|it| it.agent != halt.agent && it.covers(agent))
        };
        self.backlog
            .approved
            .iter()
            .filter(|(agent, _)| is_released(agent))
            .map(|(_, calls)| calls)
            .sum()
    }
}

#[derive(Template)]
#[template(path = "frame.html")]
struct FrameOnly {
    frame: Frame,
}

/// History and Reports refresh their banners from this page, so that their queries run only once.
pub async fn status(console: Shared, user: User) -> Shown {
    let section = if user.form.get("section") == Some("Reports") { "Reports" } else { "History" };
    render(&FrameOnly { frame: console.frame(&user, section, String::new()).await? })
}

impl Console {
    pub(super) async fn frame(
        &self,
        user: &SignedIn,
        section: &'static str,
        live: String,
    ) -> ledger::Result<Frame> {
        let person = user.actor.as_ref().map(|actor| self.queries.policy().person(actor));
        let queries = &self.queries;
        let (backlog, halts, parts) =
            tokio::try_join!(queries.backlog(), queries.halts(), self.monitor.all_parts(queries))?;
        let pane = self.demo.as_ref().map(|demo| lock(&demo.posts).iter().rev().cloned().collect());
        Ok(Frame {
            section,
            live,
            name: person.as_ref().map_or("Read only".to_owned(), |person| visible(&person.name)),
            can_decide: person.is_some(),
            limit: person.and_then(|person| person.up_to),
            csrf: user.csrf_token(),
            zone: queries.policy().time_zone.clone(),
            message: user.message.clone(),
            backlog,
            halts,
            parts,
            pane,
        })
    }
}
