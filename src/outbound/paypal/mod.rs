//! Starts PayPal's own MCP server. The bundled one gets a broker, and a configured command a token.

mod api;
pub mod broker;
mod by_id;
mod facts;
mod lookup;
mod origins;
mod owner;
pub mod payouts;
mod records;
mod sale;
mod search;
mod templates;
mod test_payment;
mod transactions;
mod witness;

use std::sync::Arc;

use async_trait::async_trait;
use secrecy::ExposeSecret;

pub use self::api::Api;
use self::broker::{Brokering, PayPalBroker};
use crate::config::UpstreamConfig;
use crate::domain::Environment;
use crate::ledger::Ledger;
use crate::outbound::mcp::{Endpoint, Launch, Launcher, TokenLife};
use crate::outbound::plans::{
    configured::ConfiguredServer,
    node::{Package, Toolchain},
};

const LAUNCHER: &str = "launcher.cjs";

pub const PACKAGE: Package = Package {
    name: "paypal",
    files: &[
        ("package.json", include_str!("../../../upstreams/paypal/package.json")),
        ("package-lock.json", include_str!("../../../upstreams/paypal/package-lock.json")),
        (LAUNCHER, include_str!("../../../upstreams/paypal/launcher.cjs")),
    ],
};

pub struct Server {
    pub api: Arc<Api>,
    pub configured: ConfiguredServer,
    /// This is set when the bundled launcher is used in place of a configured command.
    pub bundled: Option<Bundled>,
}

pub struct Bundled {
    toolchain: Toolchain,
    brokering: Brokering,
    is_confined: bool,
}

impl Bundled {
    pub fn new(
        upstream: &UpstreamConfig,
        api: &Arc<Api>,
        toolchain: &Toolchain,
        ledger: &Ledger,
    ) -> Self {
        let (queries, alerts) = (ledger.queries.clone(), ledger.alerts.clone());
        let brokering = Brokering {
            upstream: upstream.name.clone(),
            api: api.clone(),
            profile: upstream.profile.clone(),
            queries,
            alerts,
        };
        let is_confined = cfg!(target_os = "linux") && upstream.table.confine != Some(false);
        Self { toolchain: toolchain.clone(), brokering, is_confined }
    }
}

#[async_trait]
impl Launcher for Server {
    fn settings_digest(&self) -> blake3::Hash {
        self.configured.settings_digest()
    }

    async fn prepare(&self) -> anyhow::Result<Launch> {
        let mut program = self.configured.program();
        // PayPal's own command takes only this word to mean live.
        let mode = if self.api.environment == Environment::Live { "PRODUCTION" } else { "SANDBOX" };
        program.env.push(("PAYPAL_ENVIRONMENT".to_owned(), mode.into()));
        if let Some(Bundled { toolchain, brokering, is_confined }) = &self.bundled {
            let (node, script) = (
                toolchain.node()?.into(),
                toolchain.install(&PACKAGE).await?.join(LAUNCHER).into(),
            );
            (program.path, program.arguments) = match is_confined {
                // This path is the running program, even after an upgrade has replaced its file.
                true => ("/proc/self/exe".into(), vec!["confine".into(), node, script]),
                false => (node, vec![script]),
            };
            // An upstream whose credentials do not work is not ready, so no approval is used up on it.
            self.api.token().await?;
            program.env.extend(
                [("PAYPAL_ACCESS_TOKEN", "made-up"), ("COUNTERSIGN_BROKER", "1")]
                    .map(|(name, it)| (name.to_owned(), it.into())),
            );
            return Ok(Launch {
                endpoint: Endpoint::Program(program),
                token: None,
                broker: Some(PayPalBroker::new(brokering.clone())),
            });
        }
        if let Some(address) = self.api.redirected_to().await? {
            program.env.push(("PAYPAL_API_URL".to_owned(), address.to_string().into()));
        }
        let token = self.api.fetch_token().await?;
        let digest = blake3::hash(token.secret.expose_secret().as_bytes());
        let life = TokenLife { digest, expires: token.expires };
        program.env.push(("PAYPAL_ACCESS_TOKEN".to_owned(), token.secret.expose_secret().into()));
        program.secrets.push(token.secret);
        Ok(Launch { endpoint: Endpoint::Program(program), token: Some(life), broker: None })
    }
}
