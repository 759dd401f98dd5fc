//! Checks a request's host, origin, session and CSRF token before it reaches a page.

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, StatusCode},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use super::{
    Console, Shared,
    page::{ErrorPage, Shown},
    reply::MESSAGE_COOKIE,
    user::SignedIn,
};
use crate::domain::Actor;
use crate::inbound::{form::Form, wire::header};
use crate::ledger::{ConsoleUser, SESSION_LIFE};

const COOKIE: &str = "countersign_session";
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cache-control", "no-store"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
];

impl SignedIn {
    pub fn decider(&self) -> Result<Actor, ErrorPage> {
        let why = "You are signed in to read only. Approvers sign in as themselves, from chat or by single sign-on.";
        self.actor.clone().ok_or(ErrorPage::new(StatusCode::FORBIDDEN, why))
    }
}

pub async fn read_form(body: Body) -> Result<Form, ErrorPage> {
    let why = "The form was larger than 16 KiB, or took more than 10 s to arrive.";
    Form::read(body).await.ok_or(ErrorPage::new(StatusCode::BAD_REQUEST, why))
}

pub async fn every_request(console: Shared, request: Request, next: Next) -> Response {
    // A client may open these pages in a popup, which must stay tied to its opener.
    let is_consent = matches!(
        request.uri().path(),
        "/oauth/authorize" | "/authorize" | "/console/consent" | "/console/enter" | "/console/oidc"
    );
    let mut response = if console.hosts.admit(request.headers()) {
        next.run(request).await
    } else {
        let why = "The console does not answer to this name. Set url under [http] in gateway.toml.";
        ErrorPage::new(StatusCode::FORBIDDEN, why).into_response()
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    if is_consent {
        response.headers_mut().remove("cross-origin-opener-policy");
    }
    response
}

/// Requires a session, and parses the form: the query of a GET, or the body of a POST.
pub async fn signed_in(console: Shared, request: Request, next: Next) -> Shown {
    let (mut head, body) = request.into_parts();
    let is_change = head.method == Method::POST;
    let signed_out = || {
        let page = console.signed_out("You are signed out.");
        if is_change { page } else { page.waiting() }
    };
    // A link from another site gets the page that asks again from here.
    let is_link = !is_change && header(&head.headers, "sec-fetch-mode") == Some("navigate");
    console
        .demand_same_origin(&head.headers)
        .map_err(|it| if is_link { signed_out() } else { it })?;
    let session = cookie_in(&head.headers, COOKIE).ok_or_else(signed_out)?.to_owned();
    let ConsoleUser { actor } =
        console.decisions.console_user(&session).await?.ok_or_else(signed_out)?;
    let form = if is_change {
        read_form(body).await?
    } else {
        Form::parse(head.uri.query().unwrap_or_default().as_bytes())
    };
    let wants_page = header(&head.headers, "accept").is_some_and(|it| it.contains("text/html"));
    let message = cookie_in(&head.headers, MESSAGE_COOKIE)
        .and_then(|it| String::from_utf8(hex::decode(it).ok()?).ok());
    let user = SignedIn { session, actor, form, wants_page, message };
    let given = user.form.get("csrf").unwrap_or_default();
    if is_change && !bool::from(given.as_bytes().ct_eq(user.csrf_token().as_bytes())) {
        let why = "This form is not from your session. Load the page again.";
        return Err(ErrorPage::new(StatusCode::FORBIDDEN, why));
    }
    head.extensions.insert(user);
    Ok(next.run(Request::from_parts(head, Body::empty())).await)
}

impl Console {
    /// Checks the origin, because a `SameSite` cookie is also sent from other ports of this host.
    pub(super) fn demand_same_origin(&self, headers: &HeaderMap) -> Result<(), ErrorPage> {
        let is_ours = |origin: &str| {
            let host = origin.split_once("://").map(|(_, host)| host);
            origin == self.url || (host.is_some() && host == header(headers, "host"))
        };
        let is_own_site = header(headers, "sec-fetch-site")
            .is_none_or(|site| matches!(site, "same-origin" | "none"));
        if is_own_site && header(headers, "origin").is_none_or(is_ours) {
            return Ok(());
        }
        let why = "This request came from another site, so it was not carried out.";
        Err(ErrorPage::new(StatusCode::FORBIDDEN, why))
    }

    /// Builds the `Set-Cookie` value. With no session, it removes the cookie.
    pub(super) fn cookie(&self, session: Option<&str>) -> String {
        let (value, seconds) =
            session.map_or(("", 0), |session| (session, SESSION_LIFE.0.as_secs()));
        self.cookie_named(COOKIE, value, seconds, "Strict")
    }

    pub(super) fn cookie_named(
        &self,
        name: &str,
        value: &str,
        seconds: u64,
        same_site: &str,
    ) -> String {
        let secure = if self.url.starts_with("https:") { "; Secure" } else { "" };
        format!(
            "{name}={value}; Path=/console; Max-Age={seconds}; HttpOnly; SameSite={same_site}{secure}"
        )
    }
}

pub fn cookie_in<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let mut pairs = header(headers, "cookie")?.split(';');
    pairs.find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))
}
