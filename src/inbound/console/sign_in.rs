//! Signs people in by a single-use link, and signs them out.

use askama::Template;
use axum::{
    extract::{RawQuery, Request},
    http::header::SET_COOKIE,
    response::{IntoResponse, Redirect},
};
use secrecy::ExposeSecret;

use super::{
    Shared, User,
    guard::read_form,
    page::{Shown, render},
};
use crate::inbound::form::Form;
use crate::system::random;

#[derive(Template)]
#[template(path = "sign-in.html")]
struct SignIn<'a> {
    token: &'a str,
    /// A second tap sends this again, and so gets the session that the first one made.
    visit: String,
}

/// Chat services and mail scanners fetch links, so fetching one does not spend it.
pub async fn offer(console: Shared, RawQuery(query): RawQuery) -> Shown {
    let form = Form::parse(query.unwrap_or_default().as_bytes());
    render(&SignIn {
        token: form.get("token").ok_or_else(|| console.signed_out("This link is not whole."))?,
        visit: random::token(),
    })
}

pub async fn enter(console: Shared, request: Request) -> Shown {
    console.demand_same_origin(request.headers())?;
    let form = read_form(request.into_body()).await?;
    let session = console
        .decisions
        .sign_in(form.value("token"), &form.owned("visit").unwrap_or_else(random::token))
        .await?;
    let why = "This link has been used, or has expired.";
    let session = session.ok_or_else(|| console.signed_out(why))?;
    let cookie = console.cookie(Some(session.expose_secret()));
    Ok(([(SET_COOKIE, cookie)], Redirect::to("/console/queue")).into_response())
}

pub async fn leave(console: Shared, user: User) -> Shown {
    console.decisions.sign_out(&user.session).await?;
    Ok(([(SET_COOKIE, console.cookie(None))], Redirect::to("/console/queue")).into_response())
}
