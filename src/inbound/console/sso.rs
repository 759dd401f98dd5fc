//! Signs people in through the identity provider, and takes the demo's visitor back in.

use std::sync::Arc;

use axum::{
    Router,
    extract::RawQuery,
    http::{HeaderMap, StatusCode, header::SET_COOKIE},
    response::{AppendHeaders, IntoResponse, Redirect},
    routing::get,
};
use secrecy::ExposeSecret;

use super::{
    Console, Shared,
    guard::cookie_in,
    page::{ErrorPage, Shown},
};
use crate::domain::{Objection, quoted, sentence};
use crate::inbound::form::Form;
use crate::ledger::LINK_LIFE;
use crate::outbound::oidc::{Attempt, IdentityProvider};

pub fn routes() -> Router<Arc<Console>> {
    Router::new().route("/console/enter", get(begin)).route("/console/oidc", get(finish))
}

async fn begin(console: Shared) -> Shown {
    if let Some(demo) = &console.demo {
        let link = console
            .decisions
            .sign_in_link(demo.visitor.clone(), Some(demo.visitor.clone()))
            .await?;
        let link = link.map_err(|why| console.signed_out(&sentence(&why.to_string())))?;
        return Ok(Redirect::to(link.expose_secret()).into_response());
    }
    let (address, Attempt { state, nonce, verifier }) =
        provider(&console)?.begin().await.map_err(fault)?;
    let cookie =
        console.attempt_cookie(&state, &format!("{nonce}.{verifier}"), LINK_LIFE.0.as_secs());
    Ok(([(SET_COOKIE, cookie)], Redirect::to(&address)).into_response())
}

async fn finish(console: Shared, RawQuery(query): RawQuery, headers: HeaderMap) -> Shown {
    let form = Form::parse(query.unwrap_or_default().as_bytes());
    let state = form.value("state");
    let kept = cookie_in(&headers, &cookie_name(state)).and_then(|it| it.split_once('.'));
    let why = "This sign-in was not started in this browser and at this address, or took more than \
               ten minutes. Start it again from this page.";
    let (nonce, verifier) = kept.ok_or_else(|| console.signed_out(why))?;
    let Some(code) = form.get("code") else {
        let said = quoted(form.get("error_description").unwrap_or(form.value("error")));
        return Err(
            console.signed_out(&format!("The provider did not sign you in. It said {said}."))
        );
    };
    let attempt =
        Attempt { state: state.to_owned(), nonce: nonce.to_owned(), verifier: verifier.to_owned() };
    let user = provider(&console)?.finish(code, attempt).await.map_err(fault)?;
    let subject = quoted(&user.subject);
    let session = console.decisions.sign_in_by_sso(user).await?.map_err(|why| match why {
        Objection::NotAllowed(_) => ErrorPage::new(
            StatusCode::FORBIDDEN,
            format!("You are not an approver here. To become one, ask for oidc = {subject} in gateway.toml."),
        ),
        why => ErrorPage::new(StatusCode::SERVICE_UNAVAILABLE, sentence(&why.to_string())),
    })?;
    let cookies =
        [console.cookie(Some(session.expose_secret())), console.attempt_cookie(state, "", 0)];
    // A redirect would still count as coming from the provider's site, and so lack the new cookie.
    let page = ErrorPage::new(StatusCode::OK, "You are signed in.").waiting();
    Ok((AppendHeaders(cookies.map(|cookie| (SET_COOKIE, cookie))), page).into_response())
}

impl Console {
    /// It must come back with a redirect from the provider's site, so it cannot be `Strict`.
    fn attempt_cookie(&self, state: &str, value: &str, seconds: u64) -> String {
        self.cookie_named(&cookie_name(state), value, seconds, "Lax")
    }
}

/// Each attempt has a cookie of its own, so that two tabs can sign in at once.
fn cookie_name(state: &str) -> String {
    format!("countersign_sso_{state}")
}

fn provider(console: &Console) -> Result<&IdentityProvider, ErrorPage> {
    let off = || ErrorPage::new(StatusCode::NOT_FOUND, "Single sign-on is not set up.");
    console.identity_provider.as_ref().ok_or_else(off)
}

/// Anyone may see the page, so the cause goes only to the log.
fn fault(error: anyhow::Error) -> ErrorPage {
    tracing::error!("single sign-on failed: {error:#}");
    ErrorPage::new(
        StatusCode::BAD_GATEWAY,
        "Single sign-on did not work. Try again. The gateway's log says why.",
    )
}
