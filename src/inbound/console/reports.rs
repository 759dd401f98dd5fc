//! Shows a period's books, and offers them as CSV.

use askama::Template;
use axum::{
    http::{StatusCode, header},
    response::IntoResponse,
};
use jiff::Timestamp;

use super::{
    Shared, User,
    page::{ErrorPage, Frame, Shown, render},
};
use crate::domain::{
    Books, Environment, Problem, Span, Zone, books::Item, sentence, values::calendar,
};
use crate::inbound::csv;
use crate::inbound::form::Form;

const MAX_CSV_BYTES: usize = 32 << 20;

#[derive(Template)]
#[template(path = "reports.html")]
struct Page<'a> {
    frame: Frame,
    form: &'a Form,
    /// An error says what is wrong with the period.
    books: Result<Books, String>,
}

/// To includes its day. The page empties the dates when a month is typed, and the month when a date is.
fn asked(form: &Form, zone: &Zone) -> Result<(Span, Option<Environment>), Problem> {
    let (today, environment) =
        (zone.clock(Timestamp::now()).date(), form.get("environment").map(str::parse).transpose()?);
    let span = match (form.date("since")?, form.date("until")?) {
        _ if let Some(month) = form.get("month") => {
            zone.month_of(calendar::month_seen_from(today, month)?)
        }
        (None, None) => zone.month_of(today),
        (first, last) => zone
            .days(first.unwrap_or(last.unwrap_or(today).first_of_month()), last.unwrap_or(today)),
    };
    Ok((Span::new(span.since, span.until)?, environment))
}

pub async fn show(console: Shared, user: User) -> Shown {
    let frame =
        console.frame(&user, "Reports", "/console/status?section=Reports".to_owned()).await?;
    let (status, books) = match asked(&user.form, &frame.zone) {
        Ok((span, environment)) => {
            (StatusCode::OK, Ok(console.queries.books(span, environment, |_| {}).await?))
        }
        Err(problem) => (StatusCode::BAD_REQUEST, Err(sentence(&problem.one_line()))),
    };
    Ok((status, render(&Page { frame, form: &user.form, books })?).into_response())
}

pub async fn download(console: Shared, user: User) -> Shown {
    let (wrong, zone) = (
        |text: String| ErrorPage::new(StatusCode::BAD_REQUEST, text),
        console.queries.policy().time_zone.clone(),
    );
    let (span, environment) =
        asked(&user.form, &zone).map_err(|it| wrong(sentence(&it.one_line())))?;
    // Without the byte order mark, Excel garbles accents.
    let mut text = csv::header().map(|it| format!("\u{feff}{it}\r\n"));
    let add_row = |item: Item| match (&mut text, csv::rows(item, span)) {
        (Ok(text), Ok(rows)) if text.len() < MAX_CSV_BYTES => {
            text.extend(rows.iter().flat_map(|row| [row, "\r\n"]));
        }
        _ => {
            text = Err(anyhow::anyhow!(
                "This is more than 32 MiB. Pick a shorter period, or run countersign report --csv."
            ))
        }
    };
    let books = console.queries.books(span, environment, add_row).await?;
    let name = format!(
        "attachment; filename=\"countersign-{}-{}.csv\"",
        books.environment,
        zone.clock(span.since).date()
    );
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, name),
    ];
    Ok((headers, text.map_err(|it| wrong(it.to_string()))?).into_response())
}
