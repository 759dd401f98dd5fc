//! Asks a named approver whether a client may act as an agent.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::RawQuery,
    http::StatusCode,
    response::{IntoResponse, Redirect},
};
use secrecy::ExposeSecret;
use url::Url;

use super::{
    Console, Shared, User,
    page::{ErrorPage, Shown, render},
};
use crate::config::is_plain_name;
use crate::domain::{Objection, approval::person::Person, oauth::is_loopback, sentence};
use crate::inbound::{
    form::Form,
    oauth::{Issuer, OAuthError},
};
use crate::ledger::{Binding, Consent};

const CARRIED: [&str; 7] = [
    "client_id",
    "redirect_uri",
    "response_type",
    "code_challenge",
    "code_challenge_method",
    "state",
    "resource",
];
/// The request is carried on in an address and in a form.
const MAX_QUERY_BYTES: usize = 3900;

/// A request whose client is known, and lists its redirect.
struct Authorization {
    issuer: Arc<Issuer>,
    client: String,
    vouched_by: Option<String>,
    redirect: Url,
    form: Form,
}

#[derive(Template)]
#[template(path = "consent.html")]
struct Page<'a> {
    request: &'a Authorization,
    /// This is `None` on the public page, which only leads on.
    user: Option<Approver>,
    /// The name that was typed, if another agent has it.
    name_in_use: Option<&'a str>,
}

struct Approver {
    person: Person,
    csrf: String,
}

/// Chromium holds a form's every redirect to `form-action`, so a page leads back to the client.
#[derive(Template)]
#[template(path = "leaving.html")]
struct Leaving {
    address: String,
}

/// The session's cookie is not sent on the way from another site, so the person goes on by a click.
pub async fn arrive(console: Shared, RawQuery(query): RawQuery) -> Shown {
    let request = console.authorization(Form::parse(query.unwrap_or_default().as_bytes())).await?;
    if let Err(error) = request.check() {
        return Ok(Redirect::to(&request.refusal(error)).into_response());
    }
    render(&Page { request: &request, user: None, name_in_use: None })
}

pub async fn ask(console: Shared, user: User) -> Shown {
    user.decider()?;
    let request = console.authorization(user.form.clone()).await?;
    page(&console, &user, &request, None)
}

fn page(
    console: &Console,
    user: &User,
    request: &Authorization,
    name_in_use: Option<&str>,
) -> Shown {
    let person = console.queries.policy().person(&user.decider()?);
    render(&Page { request, user: Some(Approver { person, csrf: user.csrf_token() }), name_in_use })
}

pub async fn answer(console: Shared, user: User) -> Shown {
    let (by, form) = (user.decider()?, &user.form);
    let request = console.authorization(Form::parse(form.value("request").as_bytes())).await?;
    let binding = match request.check() {
        Ok(binding) => binding,
        Err(error) => return render(&Leaving { address: request.refusal(error) }),
    };
    let agent = form.get("allow").map(|_| form.value("agent").to_owned());
    if agent
        .as_ref()
        .is_some_and(|name| name.is_empty() || name.starts_with('-') || !is_plain_name(name))
    {
        return Err(invalid("Go back, and name the agent with up to 64 letters, digits, _ and -."));
    }
    let consent = Consent {
        by,
        session: user.session.clone(),
        client: request.client.clone(),
        binding,
        shares_name: agent.is_some() && form.owned("share") == agent,
        agent,
    };
    let address = match console.decisions.consent(consent).await? {
        Ok(Some(code)) => request.reply(&[("code", code.expose_secret())]),
        Ok(None) => request.refusal(OAuthError("access_denied", "the approver said no")),
        Err(Objection::NameInUse(name)) => {
            let page = page(&console, &user, &request, Some(&name))?;
            return Ok((StatusCode::CONFLICT, page).into_response());
        }
        Err(why) => {
            let is_late = matches!(why, Objection::Answered(_));
            let status = if is_late { StatusCode::CONFLICT } else { StatusCode::FORBIDDEN };
            return Err(ErrorPage::new(status, sentence(&why.to_string())));
        }
    };
    render(&Leaving { address })
}

impl Console {
    /// These errors are shown here, since nobody may be sent to an address that is not the client's.
    async fn authorization(&self, form: Form) -> Result<Authorization, ErrorPage> {
        let issuer = self
            .issuer
            .clone()
            .ok_or_else(|| invalid("Sign-in is off. Set oauth = true under [http]."))?;
        let found = issuer.clients.find(form.value("client_id")).await;
        let (client, vouched_by) = found.map_err(|why| {
            invalid(format!("This client cannot sign in, because {why} (invalid_client)."))
        })?;
        let redirect = client.redirect(form.value("redirect_uri"));
        let redirect = redirect.ok_or_else(|| invalid("This client does not list the address that it wants you sent to (invalid_request)."))?;
        Ok(Authorization { issuer, client: client.name(), vouched_by, redirect, form })
    }
}

impl Authorization {
    fn check(&self) -> Result<Binding, OAuthError> {
        let [client_id, redirect, challenge] = ["client_id", "redirect_uri", "code_challenge"]
            .map(|it| self.form.value(it).to_owned());
        if self.form.value("response_type") != "code" {
            return Err(OAuthError("unsupported_response_type", "ask for a code"));
        }
        if challenge.len() != 43 || self.form.value("code_challenge_method") != "S256" {
            return Err(OAuthError("invalid_request", "PKCE with S256 is required"));
        }
        if self.query().len() > MAX_QUERY_BYTES {
            return Err(OAuthError(
                "invalid_request",
                "the parameters may take 3,900 characters in all",
            ));
        }
        self.issuer.check_resource(&self.form)?;
        Ok(Binding {
            resource: self.issuer.resource(),
            client_id,
            request: Some((redirect, challenge)),
        })
    }

    fn query(&self) -> String {
        let pairs = self.form.0.iter().filter(|(name, _)| CARRIED.contains(&&**name));
        url::form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    }

    /// Where the code will go, in words.
    fn destination(&self) -> String {
        match self.redirect.scheme() {
            "https" => self.redirect.authority().to_owned(),
            _ if is_loopback(&self.redirect) => {
                format!("a program on this device ({})", self.redirect.authority())
            }
            scheme => format!("the app on this device that opens {scheme}: links"),
        }
    }

    fn refusal(&self, OAuthError(code, why): OAuthError) -> String {
        self.reply(&[("error", code), ("error_description", why)])
    }

    fn reply(&self, fields: &[(&str, &str)]) -> String {
        let (mut address, state) =
            (self.redirect.clone(), self.form.0.iter().find(|(name, _)| name == "state"));
        address
            .query_pairs_mut()
            .extend_pairs(fields)
            .extend_pairs(state)
            .append_pair("iss", &self.issuer.url);
        address.into()
    }
}

fn invalid(text: impl Into<String>) -> ErrorPage {
    ErrorPage::new(StatusCode::BAD_REQUEST, text)
}
