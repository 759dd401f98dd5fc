//! Opens and closes virtual cards at Lithic. Only `read` ever returns a card's number.

mod api;
mod hooks;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use self::api::{Api, HOSTS, snapshot};
use super::{
    built_in::{self, BuiltInTools},
    rest::Rest,
    sender::HttpRequest,
};
use crate::config::{Config, ConfigError, Reloadable, Secret, UpstreamConfig};
use crate::domain::{
    Account, Call, Currency, Delivery, Descriptors, Environment, Intent, IntentId, Money, Object,
    Period, Problem, SigningKey, Terms, VirtualCard, as_uuid, quoted, values::json::without_blanks,
};
use crate::gate::{Callback, Provider};
use crate::ledger::{Cards, Ledger, Queries, Ticket};
use crate::simulator::lithic::{ASA_SECRET, WEBHOOK_SECRET};
use crate::system::http;

pub const TOOLS: &str = include_str!("../../../upstreams/lithic/tools.json");
const CARD_LIFETIME: Period = Period::seconds(600);
const MAX_PAGES: usize = 10_000;

pub struct Lithic {
    pub account: Account,
    api: Api,
    queries: Queries,
    cards: Cards,
    name: String,
    asa_key: Option<Reloadable<SigningKey>>,
    webhook_key: Option<Reloadable<SigningKey>>,
    descriptors: Descriptors,
    lifetime: Period,
    /// Only programs that enrol account holders have one.
    account_token: Option<String>,
}

impl Lithic {
    pub fn new(
        config: &Config,
        upstream: &UpstreamConfig,
        ledger: &Ledger,
    ) -> Result<Self, ConfigError> {
        let (table, environment) = (&upstream.table, upstream.environment());
        // Real secrets are never used with a simulator, whose own are no secret.
        let is_simulated = environment == Environment::Simulator;
        let keys = |key: &'static str| ["upstreams", &upstream.name, key];
        let signing_key = |key, secret: &Option<Secret>, simulated| match secret {
            _ if is_simulated => Ok(Some(Reloadable::fixed(SigningKey::parse(simulated)?))),
            Some(secret) => config.reloadable(&keys(key), &secret.0, SigningKey::parse).map(Some),
            None => Ok(None),
        };
        let key = match &table.api_key {
            Some(secret) if !is_simulated => config.secret(&keys("api_key"), &secret.0)?,
            _ => Reloadable::fixed("simulator".into()),
        };
        // A key can be rotated, and cards must outlast that, so it does not name the account.
        let id = format!("lithic:{}", table.account.as_deref().unwrap_or_default());
        Ok(Self {
            account: Account { environment, id },
            api: Api { rest: Rest::new(HOSTS, config, upstream), key },
            asa_key: signing_key("asa_secret", &table.asa_secret, ASA_SECRET)?,
            webhook_key: signing_key("webhook_secret", &table.webhook_secret, WEBHOOK_SECRET)?,
            descriptors: Descriptors::new(&table.descriptors),
            lifetime: table.card_lifetime.unwrap_or(CARD_LIFETIME),
            account_token: table.account_token.clone(),
            name: upstream.name.clone(),
            queries: ledger.queries.clone(),
            cards: ledger.cards.clone(),
        })
    }

    fn route(&self) -> String {
        format!("/hooks/{}/authorize", self.name)
    }

    /// Where Lithic asks about each charge. It fails unless that is this gateway, since any merchant
    /// could otherwise charge a card, even during a halt. Only the simulator may ask nobody.
    async fn enrolled_url(&self) -> anyhow::Result<Option<String>> {
        let query = [("type", "AUTH_STREAM_ACCESS")];
        let responder = self.api.get("/v1/responder_endpoints", &query).await?;
        let route = self.route();
        if responder["enrolled"] != true {
            ensure!(
                self.account.environment == Environment::Simulator,
                "{route} is not enrolled at Lithic as its Auth Stream Access responder, so no card is opened; enrol it"
            );
            return Ok(None);
        }
        let enrolled = responder["url"].as_str().unwrap_or_default();
        let url = quoted(enrolled);
        ensure!(
            enrolled.contains(&route),
            "Lithic sends authorizations to {url}, which is not this gateway's {route}"
        );
        ensure!(
            self.asa_key.is_some(),
            "{route} is enrolled, but with no asa_secret it would decline every charge"
        );
        Ok(Some(url))
    }

    async fn create(&self, ticket: &Ticket) -> Result<Delivery, Delivery> {
        if self.account.environment != Environment::Simulator {
            self.enrolled_url().await.map_err(|why| Delivery::NeverSent(format!("{why:#}")))?;
        }
        let arguments = &ticket.request().call.arguments;
        let currency = arguments["currency"].as_str().and_then(Currency::from_code);
        let cap = arguments["amount"].as_str().zip(currency);
        // To Lithic, a limit of 0 means no limit.
        let cap = cap
            .and_then(|(amount, currency)| Money::from_decimal(amount, currency).ok())
            .filter(|cap| cap.minor() > 0)
            .ok_or_else(|| built_in::rejected("a card needs a cap above zero"))?;
        let (kind, duration) = if arguments["recurring"] == true {
            ("MERCHANT_LOCKED", "MONTHLY")
        } else {
            ("SINGLE_USE", "FOREVER")
        };
        // Lithic gives a key its first card again only for the same body, so nothing in that
        // may come from the intent.
        let key = ticket.provider_key().unwrap_or_default();
        let body = json!({
            "type": kind, "spend_limit": cap.minor(), "spend_limit_duration": duration,
            "state": "OPEN", "memo": key, "account_token": self.account_token,
        });
        let mut request = built_in::request("POST", "/v1/cards", without_blanks(body));
        request.headers.insert("idempotency-key".to_owned(), uuid(key));
        let card = self.send(ticket, &request).await?;
        let next = format!("call get_card with id \"{}\" for its number", ticket.intent());
        Ok(built_in::answered(
            &json!({"card_token": card["token"], "last_four": card["last_four"], "cap": cap, "next": next}),
        ))
    }

    /// Finds the card that a call names, and its token, provided that it belongs to this agent.
    async fn own_card(&self, call: &Call, agent: &str) -> anyhow::Result<(VirtualCard, String)> {
        let id: IntentId = call.arguments["id"].as_str().unwrap_or_default().parse()?;
        let is_theirs =
            |it: &Intent| it.request.agent == agent && it.request.account == self.account;
        let intent = self.queries.intent(&id).await?.filter(is_theirs);
        let card = intent.and_then(|it| it.card.zip(it.provider_id));
        card.with_context(|| format!("you have no card from {id}"))
    }

    async fn close_for_agent(&self, ticket: &Ticket) -> Result<Delivery, Delivery> {
        let card = self.own_card(&ticket.request().call, &ticket.request().agent).await;
        let (_, token) = card.map_err(|error| built_in::rejected(&error.to_string()))?;
        self.send(ticket, &closing(&token)).await?;
        self.book_closed(&token).await.map_err(|error| Delivery::Lost(format!("{error:#}")))?;
        Ok(built_in::answered(&json!({"card_token": token})))
    }

    async fn close_unused(&self, token: &str) -> anyhow::Result<()> {
        let HttpRequest { path, body, .. } = closing(token);
        self.api.call(self.api.request(Method::PATCH, &path).await?.json(&body)).await?;
        self.book_closed(token).await
    }

    /// Sends a write, and returns the body of the answer if it succeeded.
    async fn send(&self, ticket: &Ticket, request: &HttpRequest) -> Result<Value, Delivery> {
        match built_in::send(&self.api, &self.queries, ticket, request).await? {
            (200..300, body) => Ok(body),
            (status, body) => Err(built_in::failure(status, &body)),
        }
    }

    /// Books a card's charges before its closure, since closing releases the rest of its cap.
    async fn book_closed(&self, token: &str) -> anyhow::Result<()> {
        self.book_listed(("card_token", token)).await?;
        Ok(self.cards.card_closed(&self.account, token).await?)
    }

    /// Returns how many of the listed transactions changed a card's totals.
    async fn book_listed(&self, filter: (&str, &str)) -> anyhow::Result<usize> {
        let (mut news, mut last) = (0, None::<String>);
        for _ in 0..MAX_PAGES {
            let mut query = vec![filter, ("page_size", "100")];
            query.extend(last.as_deref().map(|token| ("starting_after", token)));
            let page = self.api.get("/v1/transactions", &query).await?;
            let listed = page["data"].as_array();
            for transaction in listed.context("Lithic's list of transactions cannot be read")? {
                let (card, charge) =
                    snapshot(transaction).context("one of Lithic's transactions cannot be read")?;
                last = Some(charge.id.clone());
                news += usize::from(self.cards.book_charge(&self.account, card, charge).await?);
            }
            if page["has_more"] != true {
                return Ok(news);
            }
        }
        bail!("Lithic has over {MAX_PAGES} pages of transactions; use a later --since")
    }
}

#[async_trait]
impl Provider for Lithic {
    fn resolve(&self, call: &Call) -> Result<Object, String> {
        let Some(vendor) = call.arguments["vendor"].as_str() else { return Ok(Object::new()) };
        let terms = Terms {
            merchants: self.descriptors.of(vendor)?,
            closes_after: (call.arguments["recurring"] != true).then_some(self.lifetime),
        };
        Ok([("card".to_owned(), json!(terms))].into_iter().collect())
    }

    async fn ping(&self) -> Result<(), Problem> {
        let request = async {
            let request = self.api.request(Method::GET, "/v1/status").await?;
            self.api.rest.send(request).await.map_err(http::failure)
        };
        self.api.rest.ping(request).await
    }

    async fn upkeep(&self) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for token in self.cards.cards_to_close(&self.account).await? {
            let closed = self.close_unused(&token).await;
            outcome = outcome.and(closed.context("an unused card is not closed yet"));
        }
        outcome
    }

    async fn callback(&self, callback: &Callback<'_>) -> (u16, Value) {
        self.answer(callback).await
    }

    async fn catch_up(&self, since: Timestamp) -> anyhow::Result<Option<usize>> {
        let mut missed = self.book_listed(("begin", &format!("{since:.0}"))).await?;
        // A hold counts until it is released, however long ago it was placed.
        for token in self.cards.cards_with_holds(&self.account).await? {
            missed += self.book_listed(("card_token", &token)).await?;
        }
        Ok(Some(missed))
    }

    async fn check(&self) -> anyhow::Result<Option<String>> {
        ensure!(
            self.webhook_key.is_some(),
            "with no webhook_secret, charges would be booked only by `reconcile`; set it"
        );
        let route = self.route();
        match self.enrolled_url().await? {
            Some(url) => Ok(Some(format!("{route} is enrolled at Lithic, as {url}."))),
            None => {
                Ok(Some(format!("{route} is not enrolled. `simulate swipe` asks it all the same.")))
            }
        }
    }
}

#[async_trait]
impl BuiltInTools for Lithic {
    async fn read(&self, call: &Call, agent: &str) -> anyhow::Result<Value> {
        let (card, token) = self.own_card(call, agent).await?;
        ensure!(
            card.is_live(Timestamp::now()),
            "this card can no longer be charged: it is spent, closed or out of time"
        );
        let halts = self.queries.halts().await?;
        ensure!(!halts.iter().any(|halt| halt.covers(agent)), "writes are halted");
        let card = self.api.get(&format!("/v1/cards/{token}"), &[]).await?;
        ensure!(
            card["pan"].is_string(),
            "Lithic withholds the number: it gives that only to PCI-compliant accounts"
        );
        let fields = ["pan", "cvv", "exp_month", "exp_year"];
        Ok(fields.into_iter().map(|field| (field, card[field].clone())).collect())
    }

    async fn write(&self, ticket: &Ticket) -> Delivery {
        match ticket.request().call.tool.as_str() {
            "request_card" => self.create(ticket).await.unwrap_or_else(|failure| failure),
            "close_card" => self.close_for_agent(ticket).await.unwrap_or_else(|failure| failure),
            // The result of a held read is stored, and a card's number must never be.
            _ => built_in::rejected(
                "get_card cannot be held for a person; change the rule that holds it",
            ),
        }
    }
}

fn closing(token: &str) -> HttpRequest {
    built_in::request("PATCH", &format!("/v1/cards/{token}"), json!({"state": "CLOSED"}))
}

/// Lithic takes only a UUID as an idempotency key.
fn uuid(key: &str) -> String {
    as_uuid(&blake3::hash(key.as_bytes()).to_hex())
}
