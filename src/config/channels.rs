//! Reads and validates the `[channels.*]` tables.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ConfigError, Secret, Setting, Source};
use crate::domain::{Approver, ChatId, Money, Problem, Service, values::money::Limit};
use crate::system::http::Address;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelTables {
    /// Posts each notice to a program of your own.
    pub webhook: Option<WebhookTable>,
    /// A Slack bot, or an incoming webhook.
    pub slack: Option<ChatTable>,
    /// A Discord bot, or a webhook.
    pub discord: Option<ChatTable>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookTable {
    /// Where each message is posted.
    pub url: Setting,
    /// The key that signs each message, from `countersign keygen --webhook`.
    pub secret: Option<Secret>,
}

/// A chat table sets up either a bot or, with `webhook_url` alone, a webhook.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChatTable {
    /// The bot's token.
    pub bot_token: Option<Secret>,
    /// Slack's app-level token, for Socket Mode.
    pub app_token: Option<Secret>,
    /// The id of the approvers' channel.
    pub channel: Option<ChatId>,
    /// Checkpoints go here, and not in a thread of `channel`.
    pub checkpoint_channel: Option<ChatId>,
    /// An incoming webhook, for notices with no bot.
    pub webhook_url: Option<Secret>,
    /// Another address for the service's API.
    pub api_url: Option<Address>,
    /// Other channels, for large amounts.
    #[serde(default)]
    pub routes: Vec<ChatRoute>,
}

/// Calls for more than this go to another channel.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChatRoute {
    /// Calls for more than this take the route.
    pub above: Limit,
    /// The id of the channel that they go to.
    channel: ChatId,
}

impl ChannelTables {
    pub fn chats(&self) -> impl Iterator<Item = (Service, &ChatTable)> {
        let tables = [(Service::Slack, &self.slack), (Service::Discord, &self.discord)];
        tables.into_iter().filter_map(|(service, table)| Some((service, table.as_ref()?)))
    }

    pub fn names(&self) -> Vec<String> {
        let webhook = self.webhook.iter().map(|_| "webhook".to_owned());
        webhook.chain(self.chats().map(|(service, _)| service.to_string())).collect()
    }

    pub fn bots(&self) -> Vec<Service> {
        let bots = self.chats().filter(|(_, table)| table.bot_token.is_some());
        bots.map(|(service, _)| service).collect()
    }

    pub fn validate(&self, approvers: &[Approver], source: &Source) -> Result<(), ConfigError> {
        for (service, table) in self.chats() {
            if let Some((key, problem)) = table.fault(service, approvers) {
                return Err(source.error_at(&["channels", service.as_str(), key], &problem));
            }
        }
        Ok(())
    }
}

impl ChatTable {
    /// The route with the highest amount that this one is above, or else the table's own channel.
    pub fn channel_for(&self, amount: Option<Money>) -> &str {
        let above = |route: &&ChatRoute| Some(route.above.in_currency(amount?.currency())?.minor());
        let routes = self
            .routes
            .iter()
            .filter(|it| amount.is_some_and(|amount| it.above.is_exceeded_by(amount)));
        routes
            .max_by_key(above)
            .map(|it| &it.channel)
            .or(self.channel.as_ref())
            .map_or("", |it| &it.0)
    }

    pub fn channels(&self) -> BTreeSet<&str> {
        self.routes
            .iter()
            .map(|it| &it.channel)
            .chain(&self.channel)
            .chain(&self.checkpoint_channel)
            .map(|it| &*it.0)
            .collect()
    }

    fn fault(&self, service: Service, approvers: &[Approver]) -> Option<(&'static str, Problem)> {
        let fault = |key, cause: &str, fix: &str| Some((key, Problem::new(cause, fix)));
        let is_slack = service == Service::Slack;
        if self.app_token.is_some() && !is_slack {
            return fault("app_token", "Discord has no app token", "remove it");
        }
        if self.webhook_url.is_some() {
            let has_bot_keys = self.bot_token.is_some()
                || self.app_token.is_some()
                || self.channel.is_some()
                || self.checkpoint_channel.is_some()
                || !self.routes.is_empty();
            let fix = "keep webhook_url alone for notices only, or remove it to use the bot";
            return fault("webhook_url", "this table sets up both a webhook and a bot", fix)
                .filter(|_| has_bot_keys);
        }
        let lacks_app_token = is_slack && self.app_token.is_none();
        if self.bot_token.is_none() || self.channel.is_none() || lacks_app_token {
            let keys =
                if is_slack { "bot_token, app_token and channel" } else { "bot_token and channel" };
            let fix = format!("set {keys}, or webhook_url alone");
            return fault("", "this bot is not fully set up", &fix);
        }
        if approvers.iter().all(|approver| approver.id_on(service).is_none()) {
            let fix = format!("add [[approvers]] with a name and {service} = \"their user id\"");
            return fault("", "this bot has no approvers, so nobody could decide", &fix);
        }
        None
    }
}
