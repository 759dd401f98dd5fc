//! Lets hosted clients sign in by OAuth: discovery, registration and tokens. The person who
//! allows one does so on a page of the console.

mod clients;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use self::clients::Clients;
use crate::domain::oauth::{Client, challenge_of};
use crate::inbound::form::{Form, read_body};
use crate::ledger::{ACCESS_LIFE, Binding, Decisions, Tokens};

const GRANT_TYPES: [&str; 2] = ["authorization_code", "refresh_token"];

type Shared = State<Arc<Issuer>>;

/// The gateway as an authorization server.
pub struct Issuer {
    /// It has no trailing slash.
    pub url: String,
    pub clients: Clients,
    decisions: Decisions,
}

/// An error's code from the standards, and its description.
pub struct OAuthError(pub &'static str, pub &'static str);

const BUSY: OAuthError =
    OAuthError("temporarily_unavailable", "too many new clients; try again in a minute");

impl IntoResponse for OAuthError {
    fn into_response(self) -> Response {
        let status = match self.0 {
            "temporarily_unavailable" => StatusCode::TOO_MANY_REQUESTS,
            "server_error" => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        as_json(status, &json!({"error": self.0, "error_description": self.1}))
    }
}

pub fn routes<S>(issuer: Arc<Issuer>) -> Router<S> {
    Router::new()
        .route("/.well-known/oauth-protected-resource", get(describe_resource))
        .route("/.well-known/oauth-protected-resource/mcp", get(describe_resource))
        .route("/.well-known/oauth-authorization-server", get(describe_server))
        .route("/oauth/register", post(register))
        .route("/oauth/token", post(token))
        // claude.ai has been seen to ignore the metadata, and go to these.
        .route("/register", post(register))
        .route("/token", post(token))
        .with_state(issuer)
}

async fn describe_resource(issuer: Shared) -> Response {
    let resource = json!({
        "resource": issuer.resource(),
        "resource_name": "Countersign",
        "authorization_servers": [issuer.url],
        "bearer_methods_supported": ["header"],
    });
    as_json(StatusCode::OK, &resource)
}

async fn describe_server(issuer: Shared) -> Response {
    let url = &issuer.url;
    let server = json!({
        "issuer": url,
        "authorization_endpoint": format!("{url}/oauth/authorize"),
        "token_endpoint": format!("{url}/oauth/token"),
        "registration_endpoint": format!("{url}/oauth/register"),
        "response_types_supported": ["code"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": ["none"],
        "client_id_metadata_document_supported": issuer.clients.takes_documents(),
        "authorization_response_iss_parameter_supported": true,
    });
    as_json(StatusCode::OK, &server)
}

async fn register(issuer: Shared, body: Body) -> Result<Response, OAuthError> {
    if !issuer.clients.admit_another() {
        return Err(BUSY);
    }
    let client: Option<Client> =
        read_body(body).await.and_then(|it| serde_json::from_slice(&it).ok());
    let client = client
        .ok_or(OAuthError("invalid_client_metadata", "send a JSON object of up to 16 KiB"))?;
    let mut registered = json!(client);
    registered["client_id"] =
        client.id().map_err(|why| OAuthError("invalid_redirect_uri", why))?.into();
    registered["client_name"] = client.name().into();
    registered["token_endpoint_auth_method"] = "none".into();
    (registered["grant_types"], registered["response_types"]) =
        (json!(GRANT_TYPES), json!(["code"]));
    Ok(as_json(StatusCode::CREATED, &registered))
}

async fn token(issuer: Shared, body: Body) -> Result<Response, OAuthError> {
    let form = Form::read(body)
        .await
        .ok_or(OAuthError("invalid_request", "send a form of up to 16 KiB"))?;
    let needed = |name| {
        form.owned(name)
            .ok_or(OAuthError("invalid_request", "a parameter of this grant is missing"))
    };
    issuer.check_resource(&form)?;
    let (secret, request) = match &*needed("grant_type")? {
        "authorization_code" => (
            needed("code")?,
            Some((needed("redirect_uri")?, challenge_of(&needed("code_verifier")?))),
        ),
        "refresh_token" => (needed("refresh_token")?, None),
        _ => {
            return Err(OAuthError(
                "unsupported_grant_type",
                "use authorization_code or refresh_token",
            ));
        }
    };
    let binding = Binding { resource: issuer.resource(), client_id: needed("client_id")?, request };
    let exchanged = issuer.decisions.exchange(&secret, binding).await;
    let Tokens { access, refresh } =
        exchanged.map_err(|_| OAuthError("server_error", "the ledger cannot be used now"))?.ok_or(
            OAuthError("invalid_grant", "it is wrong, used, expired or revoked; sign in again"),
        )?;
    let tokens = json!({
        "access_token": access.expose_secret(),
        "token_type": "Bearer",
        "expires_in": ACCESS_LIFE.0.as_secs(),
        "refresh_token": refresh.expose_secret(),
    });
    Ok(as_json(StatusCode::OK, &tokens))
}

impl Issuer {
    pub fn new(url: String, hosts: Option<Vec<String>>, decisions: Decisions) -> Self {
        Self { url, clients: Clients::new(hosts), decisions }
    }

    pub fn resource(&self) -> String {
        format!("{}/mcp", self.url)
    }

    /// Some clients name no resource. Their tokens are bound to ours all the same.
    pub fn check_resource(&self, form: &Form) -> Result<(), OAuthError> {
        let is_ours = |asked: &str| {
            [&self.resource(), &self.url]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(asked.trim_end_matches('/')))
        };
        form.all("resource")
            .all(is_ours)
            .then_some(())
            .ok_or(OAuthError("invalid_target", "this server gives tokens only for its own /mcp"))
    }
}

fn as_json(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}
