//! `simulate` runs a simulator by itself, or plays a merchant who charges a simulated card.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context as _, bail, ensure};
use serde_json::{Value, json};

use super::{Context, service::Signals, show, terminal::say};
use crate::domain::{Environment, IntentId, Money};
use crate::simulator::{self, Service, lithic, paypal, stripe};
use crate::system::http::{self, Address};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Simulate {
    /// Serve PayPal's API on loopback, and print its URL
    Paypal(Serving),
    /// Serve Stripe's API, with its MCP server at /mcp, on loopback
    Stripe(Serving),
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
            Self::Stripe(serving) => (&stripe::Stripe, stripe::FILE, serving),
            Self::Lithic(serving) => (&lithic::Lithic, lithic::FILE, serving),
            Self::Swipe(swipe) => return swipe.run(context).await,
        };
        let state = serving.state.unwrap_or(file.into());
        say!("{}", simulator::start(service, &state, serving.port).await?);
        Signals::listen()?.stop_requested().await;
        Ok(())
    }
}

impl Swipe {
    async fn run(self, context: &Context) -> anyhow::Result<()> {
        let (config, ledger) = (context.load()?, context.ledger_to_read().await?);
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
        let gateway = self.gateway.to_string();
        let hooks = format!("{}/hooks/{}", gateway.trim_end_matches("/mcp"), upstream.name);
        let play = async |path: &str, body: Value| {
            post(&format!("{network}/simulator/{path}"), &json!({"body": body.to_string()})).await
        };

        let amount = self.amount.minor();
        let swipe =
            json!({"card_token": intent.provider_id, "merchant": self.merchant, "amount": amount});
        let asked = play("swipes", swipe).await?;
        if let Some(why) = asked["declined"].as_str() {
            bail!("Lithic declined it without asking the gateway: {why}");
        }
        let answer = post(&format!("{hooks}/authorize"), &asked)
            .await
            .context("start `countersign serve --http`, and name it with --gateway")?;
        let result = answer["result"].as_str().unwrap_or_default();
        let is_approved = result == "APPROVED";
        let mut events =
            vec![json!({"type": "AUTHORIZATION", "amount": amount, "declined": !is_approved})];
        if let Some(captured) = self.capture.filter(|_| is_approved) {
            events.push(json!({"type": "CLEARING", "amount": captured.minor()}));
            events.push(json!({"type": "AUTHORIZATION_EXPIRY"}));
        }
        let transaction = format!("transactions/{}", asked["token"].as_str().unwrap_or_default());
        for event in events {
            let webhook = play(&transaction, event).await?;
            post(&format!("{hooks}/events"), &webhook).await?;
        }
        ensure!(is_approved, "the gateway declined it: {result}");
        let card = show::find(&ledger, &self.id).await?.card;
        say!("Approved. The card is {}.", card.map(|card| card.describe()).unwrap_or_default());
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
    let response = sent.and_then(reqwest::Response::error_for_status);
    http::json_body(response.with_context(|| format!("cannot post to {url}"))?).await
}
