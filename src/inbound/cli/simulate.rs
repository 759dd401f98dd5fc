//! `simulate` runs a simulator by itself, or plays a merchant who charges a simulated card.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::{Context, service::Signals, show, terminal::say};
use crate::domain::{Environment, IntentId, Money};
use crate::simulator::{self, Service, lithic, paypal};
use crate::system::http::{self, Address};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Simulate {
    /// Serve PayPal's API on loopback, and print its URL
    Paypal(Serving),
    /// Serve Lithic's API on loopback, and print its URL
    Lithic(Serving),
    /// Charge a simulated card, as a merchant would
    Swipe(Swipe),
}

#[derive(clap::Args)]
pub struct Serving {
    /// The port, or 0 for any that is free
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// The file that keeps its state [default: NAME-simulator.db]
    #[arg(long)]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Swipe {
    /// The intent that opened the card
    id: IntentId,
    /// How much to hold, such as "20.00 USD"
    amount: Money,
    /// The merchant's name on the statement
    #[arg(long)]
    merchant: String,
    /// Then capture this much, and release the rest
    #[arg(long, value_name = "AMOUNT")]
    capture: Option<Money>,
    /// Where `serve --http` listens
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8700")]
    gateway: Address,
}

impl Simulate {
    pub async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (service, file, serving): (&'static dyn Service, _, _) = match self {
            Self::Paypal(serving) => (&paypal::PayPal, paypal::FILE, serving),
            Self::Lithic(serving) => (&lithic::Lithic, lithic::FILE, serving),
            Self::Swipe(swipe) => return swipe.run(context).await,
        };
        say!(
            "{}",
            simulator::start(service, &serving.state.unwrap_or(file.into()), serving.port).await?
        );
        Signals::listen()?.stop_requested().await;
        Ok(())
    }
}

impl Swipe {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = (context.load()?, context.ledger_to_read()?);
        let intent = show::find(&ledger, &self.id).await?;
        let upstream = config.upstreams.iter().find(|it| {
            it.name == intent.request.call.upstream && it.environment() == Environment::Simulator
        });
        let (Some(upstream), Some(_)) = (upstream, &intent.card) else {
            bail!("{} has not opened a card on the simulator", self.id)
        };
        ensure!(self.amount.currency().code() == "USD", "simulated cards are charged in USD");
        let network = match upstream.table.api_url.clone() {
            Some(address) => address,
            None => simulator::start(&lithic::Lithic, &config.folder.join(lithic::FILE), 0).await?,
        };
        let hooks = format!(
            "{}/hooks/{}",
            self.gateway.to_string().trim_end_matches("/mcp"),
            upstream.name
        );
        let play = async |path: &str, body: Value| {
            post(&format!("{network}/simulator/{path}"), &json!({"body": body.to_string()})).await
        };

        let asked = play(
            "swipes",
            json!({
                "card_token": intent.provider_id, "merchant": self.merchant,
                "amount": self.amount.minor(),
            }),
        )
        .await?;
        if let Some(why) = asked["declined"].as_str() {
            bail!("Lithic declined it without asking the gateway: {why}");
        }
        let answer = post(&format!("{hooks}/authorize"), &asked)
            .await
            .context("start `countersign serve --http`, and name it with --gateway")?;
        let is_approved = answer["result"] == "APPROVED";
        let mut events = vec![
            json!({"type": "AUTHORIZATION", "amount": self.amount.minor(), "declined": !is_approved}),
        ];
        if let Some(captured) = self.capture.filter(|_| is_approved) {
            events.extend([
                json!({"type": "CLEARING", "amount": captured.minor()}),
                json!({"type": "AUTHORIZATION_EXPIRY"}),
            ]);
        }
        for event in events {
            let webhook = play(
                &format!("transactions/{}", asked["token"].as_str().unwrap_or_default()),
                event,
            )
            .await?;
            post(&format!("{hooks}/events"), &webhook).await?;
        }
        ensure!(
            is_approved,
            "the gateway declined it: {}",
            answer["result"].as_str().unwrap_or_default()
        );
        say!(
            "Approved. The card is {}.",
            show::find(&ledger, &self.id)
                .await?
                .card
                .map(|card| card.describe())
                .unwrap_or_default()
        );
        Ok(())
    }
}

/// Sends a message's `body` with its `headers`.
async fn post(url: &str, message: &Value) -> anyhow::Result<Value> {
    let mut request = http::client(&url.parse()?)?.post(url).timeout(REQUEST_TIMEOUT);
    for (name, value) in message["headers"].as_object().into_iter().flatten() {
        request = request.header(name, value.as_str().unwrap_or_default());
    }
    let sent = request.body(message["body"].as_str().unwrap_or_default().to_owned()).send().await;
    http::json_body(
        sent.and_then(reqwest::Response::error_for_status)
            .with_context(|| format!("cannot post to {url}"))?,
    )
    .await
}
