//! Provides what all pages share: the frame, the error page, and the formats for times.

use std::sync::{Arc, LazyLock, Mutex};

use askama::Template;
use axum::{
    http::StatusCode,
    response::{Html, IntoResponse, Response},
};
use jiff::Timestamp;
use regex::{Captures, Regex};

use super::{Console, Shared, User, user::SignedIn};
use crate::domain::{Actor, Halt, Part, PartKind, Period, Zone, sentence, visible};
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
        format!("{} {}", self.zone.show(part.since), self.zone)
    }

    pub fn worded(&self, text: impl ToString) -> String {
        on_the_page(&text.to_string(), &self.zone).replace('`', "")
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

/// The core words things for logs and terminals too. On a page, its times are on the shop's clock.
pub fn on_the_page(text: &str, zone: &Zone) -> String {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        let forms =
            r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,18}Z|([0-9]{1,2} [A-Z][a-z]{2} [0-9:]{5}) UTC";
        Regex::new(forms).expect("the pattern is valid")
    });
    let local = |found: &Captures| match found.get(1) {
        None => found[0].parse().ok().map(|at| zone.show(at)),
        Some(short) => {
            latest_at(short.as_str()).map(|at| zone.clock(at).strftime("%-d %b %H:%M").to_string())
        }
    };
    TIME.replace_all(text, |found: &Captures| local(found).unwrap_or(found[0].to_owned()))
        .into_owned()
}

/// The latest moment that has this day and time in UTC, since facts are worded with no year.
fn latest_at(day_and_time: &str) -> Option<Timestamp> {
    let tomorrow = Period::hours(24).after(Timestamp::now());
    let in_year = |year: i16| {
        Timestamp::strptime("%Y %d %b %H:%M %z", format!("{year} {day_and_time} +0000")).ok()
    };
    let year = Zone::default().clock(tomorrow).year();
    [year, year - 1].into_iter().filter_map(in_year).find(|at| *at <= tomorrow)
}

/// Formats a length of time in its largest one or two units.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ 0..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn age(since: Timestamp) -> String {
    span(Timestamp::now().duration_since(since).as_secs())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_in_a_text_is_put_on_the_shops_clock() {
        let cases = [
            ("halted at 2026-12-31T18:31:51Z, by a", "halted at 2027-01-01 03:31:51, by a"),
            ("As of 3 Mar 18:34 UTC, plus", "As of 4 Mar 03:34, plus"),
            ("on 45 Mar 18:34 UTC", "on 45 Mar 18:34 UTC"),
        ];
        for (text, expected) in cases {
            assert_eq!(on_the_page(text, &"Asia/Tokyo".parse().unwrap()), expected);
        }
    }
}
