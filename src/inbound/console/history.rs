//! Shows the history page, which searches all intents, newest first.

use askama::Template;
use axum::http::StatusCode;
use jiff::{Timestamp, civil::Date};

use super::{
    Shared, User,
    guard::Form,
    intent::{Row, label},
    page::{ErrorPage, Frame, Shown, render},
};
use crate::domain::{Status, quoted};
use crate::ledger::Filter;

const PAGE: u32 = 50;
const FIELDS: [&str; 6] = ["q", "status", "agent", "tool", "since", "until"];

#[derive(Template)]
#[template(path = "history.html")]
struct Page<'a> {
    frame: Frame,
    form: &'a Form,
    rows: Vec<Row>,
    /// These link to the next page, and back to the first.
    older: Option<String>,
    newest: Option<String>,
}

impl Page<'_> {
    fn value(&self, name: &str) -> &str {
        self.form.get(name).unwrap_or_default()
    }

    fn statuses(&self) -> impl Iterator<Item = (&str, &str)> {
        Status::ALL.iter().map(|status| (status.as_str(), label(*status)))
    }
}

pub async fn show(console: Shared, user: User) -> Shown {
    let (form, from) = (&user.form, user.form.get("from").and_then(|from| from.parse().ok()));
    let text = |name| form.get(name).map(str::to_owned);
    let filter = Filter {
        id: text("q"),
        statuses: Vec::from_iter(field(form, "status", |status| status.parse().ok())?),
        agent: text("agent"),
        tool: text("tool"),
        since: field(form, "since", |day| midnight(day.parse().ok()?))?,
        until: field(form, "until", |day| midnight(day.parse::<Date>().ok()?.tomorrow().ok()?))?,
        newest_first: true,
        limit: PAGE,
        from,
    };
    let page = console.queries.intents(filter).await?;
    render(&Page {
        frame: console.frame(&user, "History", "/console/status".to_owned()).await?,
        form,
        rows: page.intents.iter().map(Row::of).collect(),
        older: page.next.map(|next| address(form, Some(next))),
        newest: from.map(|_| address(form, None)),
    })
}

fn field<T>(
    form: &Form,
    name: &str,
    read: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, ErrorPage> {
    let wrong = |value| {
        let why =
            format!("{} cannot be the search's {name}. Dates go as 2026-12-01.", quoted(value));
        ErrorPage::new(StatusCode::BAD_REQUEST, why)
    };
    form.get(name).map(|value| read(value).ok_or_else(|| wrong(value))).transpose()
}

fn midnight(day: Date) -> Option<Timestamp> {
    format!("{day}T00:00Z").parse().ok()
}

fn address(form: &Form, from: Option<i64>) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(FIELDS.iter().filter_map(|name| Some((name, form.get(name)?))));
    query.extend_pairs(from.map(|from| ("from", from.to_string())));
    format!("/console/history?{}", query.finish())
}
