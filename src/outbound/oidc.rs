//! Signs people in through the shop's identity provider: OpenID Connect's code flow, with PKCE.

use std::time::Duration;

use anyhow::{Context as _, anyhow};
use openidconnect::{
    AdditionalClaims, AuthorizationCode, ClientId, ClientSecret, CsrfToken, DiscoveryError,
    EndpointMaybeSet, EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, IdToken, IssuerUrl,
    Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope,
    TokenResponse, UserInfoClaims,
    core::{
        CoreAuthenticationFlow, CoreClient, CoreGenderClaim, CoreJweContentEncryptionAlgorithm,
        CoreJwsSigningAlgorithm, CoreProviderMetadata,
    },
};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::config::{Config, ConfigError, OidcTable, Reloadable};
use crate::domain::{Object, approval::person::SsoUser, clipped, visible};
use crate::system::http::{self, Address};

const REQUEST_TIME: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1 << 20;
/// Anyone can start a sign-in, and each asks the provider something.
const MAX_AT_ONCE: usize = 32;

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;
type Token = IdToken<
    OtherClaims,
    CoreGenderClaim,
    CoreJweContentEncryptionAlgorithm,
    CoreJwsSigningAlgorithm,
>;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct OtherClaims {
    #[serde(flatten)]
    all: Object,
}

impl AdditionalClaims for OtherClaims {}

pub struct IdentityProvider {
    table: OidcTable,
    secret: Option<Reloadable<SecretString>>,
    redirect: String,
    slots: Semaphore,
}

/// The secrets of one sign-in, which its browser keeps until it comes back.
pub struct Attempt {
    pub state: String,
    pub nonce: String,
    pub verifier: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Unreachable(anyhow::Error);

impl IdentityProvider {
    pub fn configured(config: &Config) -> Result<Option<Self>, ConfigError> {
        let Some(table) = config.oidc.clone() else { return Ok(None) };
        let secret = table.client_secret.as_ref();
        let secret =
            secret.map(|it| config.secret(&["oidc", "client_secret"], &it.0)).transpose()?;
        let redirect =
            format!("{}/console/oidc", config.policy.origin.as_deref().unwrap_or_default());
        Ok(Some(Self { table, secret, redirect, slots: Semaphore::new(MAX_AT_ONCE) }))
    }

    /// Returns the address to send the person to.
    pub async fn begin(&self) -> anyhow::Result<(String, Attempt)> {
        let _slot = self.slot()?;
        let metadata = self.discover().await?;
        let offered = metadata.scopes_supported().cloned().unwrap_or_default();
        // Some providers refuse a scope that they do not know.
        let usual = ["profile", "email", "groups"].map(|name| Scope::new(name.to_owned()));
        let usual = usual.into_iter().filter(|scope| offered.contains(scope));
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let (url, state, nonce) = self
            .client(metadata)?
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(usual.chain(self.table.scopes.iter().cloned().map(Scope::new)))
            .set_pkce_challenge(challenge)
            .url();
        let attempt = Attempt {
            state: state.into_secret(),
            nonce: nonce.secret().clone(),
            verifier: verifier.into_secret(),
        };
        Ok((url.into(), attempt))
    }

    /// Trades the code that the person came back with for who they are, with all of their groups.
    pub async fn finish(&self, code: &str, attempt: Attempt) -> anyhow::Result<SsoUser> {
        let _slot = self.slot()?;
        let client = self.client(self.discover().await?)?;
        let tokens = client
            .exchange_code(AuthorizationCode::new(code.to_owned()))?
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier))
            .request_async(&send)
            .await
            .context("the provider did not take the code; check client_id and client_secret")?;
        let token: Token =
            tokens.id_token().context("the provider sent no ID token")?.to_string().parse()?;
        let claims = token
            .into_claims(&client.id_token_verifier(), &Nonce::new(attempt.nonce))
            .context("the provider's ID token does not verify")?;
        let mut said = vec![serde_json::to_value(&claims)?];
        // Many providers keep groups and names out of the token, and give them here.
        if let Ok(request) =
            client.user_info(tokens.access_token().clone(), Some(claims.subject().clone()))
        {
            let more: Result<UserInfoClaims<OtherClaims, CoreGenderClaim>, _> =
                request.request_async(&send).await;
            match more {
                Ok(more) => said.push(serde_json::to_value(&more)?),
                Err(error) => tracing::warn!(
                    "the provider gave no user info, so only its token counts: {error}"
                ),
            }
        }
        Ok(self.user(claims.subject(), &said))
    }

    pub async fn check(&self) -> anyhow::Result<()> {
        self.discover().await.map(drop)
    }

    fn user(&self, subject: &str, said: &[Value]) -> SsoUser {
        let claim = |name: &str| said.iter().find_map(|claims| claims.get(name));
        let groups = match claim(self.table.groups_claim.as_deref().unwrap_or("groups")) {
            Some(Value::Array(groups)) => groups.clone(),
            one => Vec::from_iter(one.cloned()),
        };
        let label =
            ["email", "preferred_username", "name"].into_iter().find_map(|it| claim(it)?.as_str());
        SsoUser {
            issuer: self.table.issuer.to_string(),
            subject: subject.to_owned(),
            label: visible(&clipped(label.unwrap_or(subject), 64)),
            groups: groups.iter().filter_map(Value::as_str).map(str::to_owned).collect(),
        }
    }

    fn slot(&self) -> anyhow::Result<SemaphorePermit<'_>> {
        self.slots.try_acquire().map_err(|_| anyhow!("too many people are signing in at once"))
    }

    /// It is read each time, so that a new signing key needs no restart. An issuer must match to the
    /// letter, and people cannot know whether theirs ends in a slash.
    async fn discover(&self) -> anyhow::Result<CoreProviderMetadata> {
        let ask = async |ending: &str| {
            let issuer = IssuerUrl::new(format!("{}{ending}", self.table.issuer))
                .map_err(DiscoveryError::UrlParse)?;
            CoreProviderMetadata::discover_async(issuer, &send).await
        };
        let found = match ask("").await {
            Err(DiscoveryError::Validation(_)) => ask("/").await,
            other => other,
        };
        found.with_context(|| {
            format!(
                "{} does not answer as an OpenID provider; check issuer under [oidc]",
                self.table.issuer
            )
        })
    }

    fn client(&self, metadata: CoreProviderMetadata) -> anyhow::Result<Client> {
        let secret =
            self.secret.as_ref().map(|it| ClientSecret::new(it.get().expose_secret().to_owned()));
        let client = CoreClient::from_provider_metadata(
            metadata,
            ClientId::new(self.table.client_id.clone()),
            secret,
        );
        Ok(client.set_redirect_uri(RedirectUrl::new(self.redirect.clone())?))
    }
}

/// The provider names its own addresses, so each is held to the rule for any that gets a secret.
async fn send(request: HttpRequest) -> Result<HttpResponse, Unreachable> {
    let exchange = async {
        let address: Address = request.uri().to_string().parse()?;
        let mut request = reqwest::Request::try_from(request)?;
        *request.timeout_mut() = Some(REQUEST_TIME);
        let response = http::client(&address)?.execute(request).await.map_err(http::failure)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut reply = HttpResponse::new(http::body(response, MAX_REPLY_BYTES).await?);
        (*reply.status_mut(), *reply.headers_mut()) = (status, headers);
        anyhow::Ok(reply)
    };
    exchange.await.map_err(Unreachable)
}
