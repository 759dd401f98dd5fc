//! Shows the history page, which searches all intents, newest first.

use askama::Template;
use axum::{http::StatusCode, response::IntoResponse};

use super::{
    Shared, User,
    intent::{Row, label},
    page::{Frame, Shown, render},
};
use crate::domain::{
    Problem, Span, Status,
    index::{Source, Transaction, query::SearchTerm},
    quoted, sentence,
};
use crate::inbound::form::Form;
use crate::ledger::Filter;

const PAGE: u32 = 50;
const FIELDS: [&str; 6] = ["q", "status", "agent", "tool", "since", "until"];

#[derive(Template)]
#[template(path = "history.html")]
struct Page<'a> {
    frame: Frame,
    form: &'a Form,
    agents: Vec<String>,
    tools: Vec<String>,
    rows: Vec<Row>,
    /// The provider's payments that the search names, whether or not a call was about them.
    payments: Vec<(Source, Transaction)>,
    /// What is wrong with the search.
    problem: Option<String>,
    /// These link to the next page, and back to the first.
    older: Option<String>,
    newest: Option<String>,
}

impl Page<'_> {
    fn statuses(&self) -> impl Iterator<Item = &str> {
        Status::ALL.iter().map(|status| label(*status))
    }

    fn status(&self) -> Result<Option<Status>, Problem> {
        let read = |it: &str| {
            if it.eq_ignore_ascii_case("waiting") {
                Ok(Status::AwaitingApproval)
            } else {
                it.parse()
            }
        };
        self.form.get("status").map(read).transpose()
    }

    fn is_chosen(&self, name: &str) -> bool {
        self.status().ok().flatten().map(label) == Some(name)
    }

    fn why_empty(&self) -> &str {
        match () {
            () if !self.payments.is_empty() => "No call through the gateway matches.",
            () if self.older.is_some() => {
                "Nothing matches in this stretch. There is more to search."
            }
            () if self.tools.is_empty() => "No agent has made a write yet.",
            () if self.form.get("q").is_some() => {
                "Nothing matches. Give a whole id, an amount, or three letters or more of a name, email or invoice number."
            }
            () => "Nothing matches these filters.",
        }
    }

    fn filter(&self) -> Result<Filter, Problem> {
        let (form, zone) = (self.form, &self.frame.zone);
        let since = form.date("since")?.map(|day| zone.days(day, day).since);
        let until = form.date("until")?.map(|day| zone.days(day, day).until);
        since.zip(until).map(|(since, until)| Span::new(since, until)).transpose()?;
        Ok(Filter {
            text: form.owned("q"),
            statuses: Vec::from_iter(self.status()?),
            agent: form.get("agent").map(|it| meant("agent", it, &self.agents)).transpose()?,
            tool: form.get("tool").map(|it| meant("tool", it, &self.tools)).transpose()?,
            since,
            until,
            bound_to: None,
            target: None,
            newest_first: true,
            limit: PAGE,
            from: form.get("from").and_then(|from| from.parse().ok()),
        })
    }
}

pub async fn show(console: Shared, user: User) -> Shown {
    let (queries, form) = (&console.queries, &user.form);
    let frame = console.frame(&user, "History", "/console/status".to_owned());
    let (frame, agents, tools) =
        tokio::try_join!(frame, queries.agent_names(), queries.tool_names())?;
    let mut page = Page {
        frame,
        form,
        agents,
        tools,
        rows: Vec::new(),
        payments: Vec::new(),
        problem: None,
        older: None,
        newest: None,
    };
    match page.filter() {
        Ok(filter) => {
            page.newest = filter.from.map(|_| address(form, None));
            if let (Some(Ok(term)), None) = (form.get("q").map(SearchTerm::parse), filter.from) {
                page.payments = queries.search_index(term, PAGE).await?.payments;
            }
            let found = queries.intents(filter).await?;
            page.rows = found.intents.iter().map(|it| Row::of(it, &page.frame.zone)).collect();
            page.older = found.next.map(|next| address(form, Some(next)));
            render(&page)
        }
        Err(problem) => {
            page.problem = Some(sentence(&problem.one_line()));
            Ok((StatusCode::BAD_REQUEST, render(&page)?).into_response())
        }
    }
}

/// The one name that was typed exactly, or in another case, or in part.
fn meant(what: &str, typed: &str, names: &[String]) -> Result<String, Problem> {
    let wanted = typed.to_lowercase().replace(' ', "_");
    let tests: [&dyn Fn(&&String) -> bool; 3] =
        [&|it| *it == typed, &|it| it.to_lowercase() == wanted, &|it| {
            it.to_lowercase().contains(&wanted)
        }];
    let fitting = tests
        .iter()
        .map(|test| Vec::from_iter(names.iter().filter(test)))
        .find(|it| !it.is_empty());
    match fitting.as_deref() {
        Some([one]) => Ok((*one).clone()),
        Some(several) => Err(Problem::new(
            format!("{} fits {} names", quoted(typed), several.len()),
            format!("pick the {what} from the list"),
        )),
        None => Err(Problem::new(
            format!("no {what} is named {}", quoted(typed)),
            "pick one from the list",
        )),
    }
}

fn address(form: &Form, from: Option<i64>) -> String {
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    query.extend_pairs(FIELDS.iter().filter_map(|name| Some((name, form.get(name)?))));
    query.extend_pairs(from.map(|from| ("from", from.to_string())));
    format!("/console/history?{}", query.finish())
}
