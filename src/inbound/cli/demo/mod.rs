//! `demo` runs a real MCP client, this binary as the gateway, and PayPal's server on the simulator.

mod story;
mod web;

use anyhow::Context as _;
use axum::{Router, http::Method, routing::post};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{net::TcpListener, sync::mpsc};

use super::{
    Context,
    client::{AgentAnswer, Client},
    service::listen,
};
use crate::config::{Config, STARTER};
use crate::domain::{Signer, index::FIND_TOOL};
use crate::outbound::paypal;
use crate::system::random;

#[derive(clap::Args)]
pub struct Demo {
    /// Play the approver in the web console, while a scripted agent works through its inbox
    #[arg(long)]
    web: bool,
    /// Where the console listens
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", requires = "web")]
    http: String,
}

impl Demo {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let state = tempfile::tempdir()?;
        let context = &context.with_state_in(state.path());
        let listener = if self.web { Some(listen(&self.http, false).await?) } else { None };
        // Passkeys work on `localhost`, and not on an IP address.
        let address = listener.as_ref().map(TcpListener::local_addr).transpose()?;
        let http = address.map(|it| format!("[http]\nurl = \"http://localhost:{}\"", it.port()));
        let (shop, notices) = Shop::open(context, &http.unwrap_or_default()).await?;
        let result = match listener {
            Some(listener) => web::run(&shop, notices, listener).await,
            None => story::tell(&shop, notices).await,
        };
        shop.client.close().await.and(result)
    }
}

/// The demo runs in a scratch folder, with the starter rules, a gateway and a connected agent.
struct Shop<'a> {
    context: &'a Context,
    client: Client<'a>,
    folder: TempDir,
}

impl<'a> Shop<'a> {
    /// Starts the gateway and the agent. The receiver gets the notices that are sent to approvers.
    async fn open(
        context: &'a Context,
        http: &str,
    ) -> anyhow::Result<(Self, mpsc::Receiver<Value>)> {
        context.toolchain.install(&paypal::PACKAGE).await?;
        let folder = tempfile::tempdir()?;
        let (url, notices) = listen_for_notices().await?;
        let keys = "[audit]\nkey = { file = \"audit.key\" }\nsigning_key = { file = \"signing.key\" }\ncheckpoint_every = \"1m\"";
        std::fs::write(folder.path().join("audit.key"), random::token())?;
        std::fs::write(folder.path().join("signing.key"), Signer::secret_text(random::bytes()))?;
        let config = format!("{STARTER}\n{keys}\n{http}\n[channels.webhook]\nurl = \"{url}\"\n");
        let path = folder.path().join("gateway.toml");
        std::fs::write(&path, config)?;
        let client = Client::start(context, path, &["--agent", "support-agent"]).await?;
        Ok((Self { context, client, folder }, notices))
    }

    async fn refund(
        &self,
        capture: &str,
        value: &str,
        reason: &str,
    ) -> anyhow::Result<AgentAnswer> {
        let amount = json!({"currency_code": "USD", "value": value});
        let arguments = json!({"capture_id": capture, "amount": amount, "reason": reason});
        self.client.call("create_refund", arguments).await
    }

    /// The payment that a ticket from this address is about: the latest.
    async fn payment_of(&self, email: &str) -> anyhow::Result<Value> {
        let answer = self.client.call(FIND_TOOL, json!({"query": email})).await?;
        let mut found: Value = serde_json::from_str(&answer.text).context(answer.text)?;
        let latest = found["payments"].get_mut(0).map(Value::take);
        latest.with_context(|| format!("no payment of {email} was found"))
    }

    /// Refunds straight at the simulator, round the gateway, as a person in the dashboard would.
    async fn refund_by_hand(&self, capture: &str, value: &str) -> anyhow::Result<()> {
        let config = Config::load(&self.folder.path().join("gateway.toml"))?;
        let upstream = config.upstreams.first().context("the demo has no upstream")?;
        let path = format!("/v2/payments/captures/{capture}/refund");
        let request = paypal::Api::new(&config, upstream)?.request(Method::POST, &path).await?;
        let amount = json!({"amount": {"currency_code": "USD", "value": value}});
        request.json(&amount).send().await?.error_for_status()?;
        Ok(())
    }
}

/// Serves a webhook that stands in for the approvers' chat.
async fn listen_for_notices() -> anyhow::Result<(String, mpsc::Receiver<Value>)> {
    let (sender, receiver) = mpsc::channel(64);
    let receive = move |notice: String| async move {
        drop(serde_json::from_str(&notice).map(|it| sender.try_send(it)))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
    Ok((url, receiver))
}
