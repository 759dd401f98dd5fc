//! Starts PayPal's own MCP server, and gives it a temporary token in place of the credentials.

mod api;
mod lookup;
pub mod payouts;
mod records;
mod search;

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::ExposeSecret;

pub use self::api::Api;
use super::{
    configured::ConfiguredServer,
    node::{Package, Toolchain},
};
use crate::domain::Environment;
use crate::outbound::upstream::{Endpoint, Launch, Launcher, TokenLife};

const LAUNCHER: &str = "launcher.cjs";

pub const PACKAGE: Package = Package {
    name: "paypal",
    files: &[
        ("package.json", include_str!("../../../../upstreams/paypal/package.json")),
        ("package-lock.json", include_str!("../../../../upstreams/paypal/package-lock.json")),
        (LAUNCHER, include_str!("../../../../upstreams/paypal/launcher.cjs")),
    ],
};

pub struct Server {
    pub api: Arc<Api>,
    pub configured: ConfiguredServer,
    /// This is set when the bundled launcher is used in place of a configured command.
    pub bundled: Option<Toolchain>,
}

#[async_trait]
impl Launcher for Server {
    fn settings_digest(&self) -> blake3::Hash {
        self.configured.settings_digest()
    }

    async fn prepare(&self) -> anyhow::Result<Launch> {
        let mut program = self.configured.program();
        if let Some(toolchain) = &self.bundled {
            program.path = toolchain.node()?.into();
            program.arguments = vec![toolchain.install(&PACKAGE).await?.join(LAUNCHER).into()];
        }
        // PayPal's own command takes only this word to mean live.
        let mode = if self.api.environment == Environment::Live { "PRODUCTION" } else { "SANDBOX" };
        program.env.push(("PAYPAL_ENVIRONMENT".to_owned(), mode.into()));
        if let Some(address) = self.api.redirected_to().await? {
            program.env.push(("PAYPAL_API_URL".to_owned(), address.to_string().into()));
        }
        let token = self.api.fetch_token().await?;
        let digest = blake3::hash(token.secret.expose_secret().as_bytes());
        let life = TokenLife { digest, expires: token.expires };
        program.env.push(("PAYPAL_ACCESS_TOKEN".to_owned(), token.secret.expose_secret().into()));
        program.secrets.push(token.secret);
        Ok(Launch { endpoint: Endpoint::Program(program), token: Some(life) })
    }
}
