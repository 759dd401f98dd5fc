//! Virtual cards from Lithic. A card's number passes through `read`, and through nothing else.

mod api;
mod hooks;

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use self::api::{Api, snapshot};
use super::rail::{self, Rail};
use crate::{
    call::{Call, Environment, Realm},
    config::{Config, ConfigError, Secret, UpstreamConfig},
    gate::{Callback, Delivery, Provider},
    intent::{Intent, IntentId},
    json::Object,
    ledger::{Ledger, Permit},
    money::Money,
    signing::SigningKey,
    simulator,
    spending::{Terms, words},
    written::{Glob, List, Period},
};

pub const TOOLS: &str = include_str!("../../../upstreams/lithic/tools.json");
const CARD_LIFETIME: Period = Period::seconds(600);
const MAX_PAGES: usize = 10_000;

pub struct Cards {
    pub realm: Realm,
    api: Api,
    ledger: Ledger,
    name: String,
    asa_key: Option<SigningKey>,
    webhook_key: Option<SigningKey>,
    descriptors: BTreeMap<String, List<Glob>>,
    lifetime: Period,
}

impl Cards {
    pub fn new(
        config: &Config,
        upstream: &UpstreamConfig,
        ledger: Ledger,
    ) -> Result<Self, ConfigError> {
        let (table, environment) = (&upstream.table, upstream.environment());
        // Real secrets are never used with a simulator, whose own are no secret.
        let secret = |key, secret: &Option<Secret>, simulated: &str| match secret {
            _ if environment == Environment::Simulator => Ok(Some(simulated.into())),
            secret => secret
                .as_ref()
                .map(|it| config.read(&["upstreams", &upstream.name, key], &it.0))
                .transpose(),
        };
        let signing_key = |key, setting, simulated| {
            let parsed = secret(key, setting, simulated)?
                .map(|it| SigningKey::parse(it.expose_secret()))
                .transpose();
            parsed.map_err(|problem| {
                config.source.error_at(&["upstreams", &upstream.name, key], &problem)
            })
        };
        let key = secret("api_key", &table.api_key, "simulator")?.unwrap_or_default();
        let simulator_file = config.folder.join(simulator::lithic::FILE);
        Ok(Self {
            // A key can be rotated, and cards must outlast that, so it does not name the account.
            realm: Realm {
                environment,
                account: format!("lithic:{}", table.account.as_deref().unwrap_or_default()),
            },
            api: Api {
                environment,
                key,
                api_url: table.api_url.clone(),
                simulator_file,
                endpoint: Default::default(),
            },
            asa_key: signing_key("asa_secret", &table.asa_secret, simulator::lithic::ASA_SECRET)?,
            webhook_key: signing_key(
                "webhook_secret",
                &table.webhook_secret,
                simulator::lithic::WEBHOOK_SECRET,
            )?,
            descriptors: table.descriptors.clone(),
            lifetime: table.card_lifetime.unwrap_or(CARD_LIFETIME),
            name: upstream.name.clone(),
            ledger,
        })
    }

    async fn create(&self, permit: &Permit) -> Result<Delivery, Delivery> {
        let arguments = &permit.call().arguments;
        let cap = format!(
            "{} {}",
            arguments["amount"].as_str().unwrap_or_default(),
            arguments["currency"].as_str().unwrap_or_default()
        );
        // To Lithic, a limit of 0 means no limit.
        let cap = cap
            .parse::<Money>()
            .ok()
            .filter(|cap| cap.minor() > 0)
            .ok_or_else(|| rail::rejected("a card needs a cap above zero"))?;
        let (kind, duration) = if arguments["recurring"] == true {
            ("MERCHANT_LOCKED", "MONTHLY")
        } else {
            ("SINGLE_USE", "FOREVER")
        };
        let body = json!({"type": kind, "spend_limit": cap.minor(), "spend_limit_duration": duration, "state": "OPEN", "memo": permit.intent()});
        let request = self.api.request(Method::POST, "/v1/cards").await;
        let (status, card) = rail::send(
            permit,
            request.map(|it| it.header("idempotency-key", uuid(permit.intent())).json(&body)),
        )
        .await?;
        if !(200..300).contains(&status) {
            return Err(rail::failure(status, &card));
        }
        let next = format!("call get_card with id \"{}\" for its number", permit.intent());
        Ok(rail::answered(
            &json!({"card_token": card["token"], "last_four": card["last_four"], "cap": cap, "next": next}),
        ))
    }

    /// The intent that opened one of this agent's cards, and the card's token.
    async fn own_card(&self, call: &Call, agent: &str) -> anyhow::Result<(Intent, String)> {
        let id: IntentId = call.arguments["id"].as_str().unwrap_or_default().parse()?;
        let is_theirs = |it: &Intent| {
            it.request.agent == agent && it.request.realm == self.realm && it.card.is_some()
        };
        let intent = self.ledger.intent(&id).await?.filter(is_theirs);
        intent
            .and_then(|it| it.provider_id.clone().map(|token| (it, token)))
            .with_context(|| format!("you have no card from {id}"))
    }

    /// Its cap is released only once we know what was charged to it.
    async fn close(&self, token: &str) -> anyhow::Result<()> {
        self.api
            .call(
                self.api
                    .request(Method::PATCH, &format!("/v1/cards/{token}"))
                    .await?
                    .json(&json!({"state": "CLOSED"})),
            )
            .await?;
        self.book_listed(("card_token", token)).await?;
        Ok(self.ledger.card_closed(&self.realm, token).await?)
    }

    /// Returns how many of the listed transactions were news.
    async fn book_listed(&self, filter: (&str, &str)) -> anyhow::Result<usize> {
        let (mut news, mut last) = (0, None::<String>);
        for _ in 0..MAX_PAGES {
            let after = last.as_deref().map(|token| ("starting_after", token));
            let page = self
                .api
                .get(
                    "/v1/transactions",
                    &[filter, ("page_size", "100")].into_iter().chain(after).collect::<Vec<_>>(),
                )
                .await?;
            for transaction in
                page["data"].as_array().context("Lithic's list of transactions cannot be read")?
            {
                let (card, charge) =
                    snapshot(transaction).context("one of Lithic's transactions cannot be read")?;
                last = Some(charge.id.clone());
                news += usize::from(self.ledger.book_charge(&self.realm, card, charge).await?);
            }
            if page["has_more"] != true {
                return Ok(news);
            }
        }
        bail!("Lithic has over {MAX_PAGES} pages of transactions; use a later --since")
    }
}

#[async_trait]
impl Provider for Cards {
    fn resolve(&self, call: &Call) -> Result<Object, String> {
        let Some(vendor) = call.arguments["vendor"].as_str() else { return Ok(Object::new()) };
        let patterns = match self.descriptors.get(vendor) {
            Some(globs) => globs.iter().map(|glob| pattern(&glob.to_string())).collect(),
            None => vec![words(vendor), format!("{} *", words(vendor))],
        };
        let merchants = patterns
            .iter()
            .map(|it| it.parse())
            .collect::<Result<_, _>>()
            .map_err(|_| "the vendor has no name")?;
        let terms = Terms {
            merchants: List(merchants),
            closes_after: (call.arguments["recurring"] != true).then_some(self.lifetime),
        };
        Ok([("card".to_owned(), json!(terms))].into_iter().collect())
    }

    async fn upkeep(&self) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for token in self.ledger.cards_to_close(&self.realm).await? {
            outcome =
                outcome.and(self.close(&token).await.context("an unused card is not closed yet"));
        }
        outcome
    }

    async fn callback(&self, callback: &Callback<'_>) -> (u16, Value) {
        self.answer(callback).await
    }

    async fn catch_up(&self, since: Timestamp) -> anyhow::Result<Option<usize>> {
        self.book_listed(("begin", &format!("{since:.0}"))).await.map(Some)
    }

    async fn check(&self) -> anyhow::Result<Option<String>> {
        let responder =
            self.api.get("/v1/responder_endpoints", &[("type", "AUTH_STREAM_ACCESS")]).await?;
        let route = format!("/hooks/{}/authorize", self.name);
        if responder["enrolled"] != true {
            let is_simulated = self.realm.environment == Environment::Simulator;
            let but = if is_simulated { " `simulate swipe` asks it all the same." } else { "" };
            return Ok(Some(format!(
                "{route} is NOT enrolled at Lithic, so the merchant and halts are not enforced on cards.{but}"
            )));
        }
        let url = crate::text::quoted(responder["url"].as_str().unwrap_or_default());
        ensure!(
            url.contains(&route),
            "Lithic sends authorizations to {url}, which is not this gateway's {route}"
        );
        ensure!(
            self.asa_key.is_some(),
            "{route} is enrolled, but with no asa_secret it would decline every charge"
        );
        Ok(Some(format!("{route} is enrolled at Lithic, as {url}.")))
    }
}

#[async_trait]
impl Rail for Cards {
    async fn read(&self, call: &Call, agent: &str) -> anyhow::Result<Value> {
        let (intent, token) = self.own_card(call, agent).await?;
        let state = intent
            .card
            .as_ref()
            .map(|card| (card.is_live(Timestamp::now()), card.describe()))
            .unwrap_or_default();
        ensure!(state.0, "this card can no longer be charged; it is {}", state.1);
        ensure!(
            !self.ledger.halts().await?.iter().any(|halt| halt.covers(agent)),
            "writes are halted"
        );
        let card = self.api.get(&format!("/v1/cards/{token}"), &[]).await?;
        ensure!(
            card["pan"].is_string(),
            "Lithic withholds the number: it gives that only to PCI-compliant accounts"
        );
        Ok(["pan", "cvv", "exp_month", "exp_year"]
            .into_iter()
            .map(|field| (field, card[field].clone()))
            .collect())
    }

    async fn write(&self, permit: Permit) -> Delivery {
        match permit.call().tool.as_str() {
            "request_card" => self.create(&permit).await.unwrap_or_else(|failure| failure),
            "close_card" => match self.own_card(permit.call(), permit.agent()).await {
                Ok((_, token)) => self.close(&token).await.map_or_else(
                    |it| Delivery::Lost(format!("{it:#}")),
                    |()| rail::answered(&json!({"card_token": token})),
                ),
                Err(error) => rail::rejected(&error.to_string()),
            },
            // The result of a read that was held is stored, and a card's number never is.
            _ => rail::rejected(
                "get_card cannot be held for a person; change the rule that holds it",
            ),
        }
    }
}

/// A configured descriptor in the form of `words`, with its wildcards kept.
fn pattern(descriptor: &str) -> String {
    descriptor.split('*').map(words).collect::<Vec<_>>().join("*")
}

/// Lithic takes only a UUID as an idempotency key.
fn uuid(intent: &IntentId) -> String {
    let hex = blake3::hash(intent.as_str().as_bytes()).to_hex();
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32])
}
