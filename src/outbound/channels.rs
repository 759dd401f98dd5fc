//! Builds the channels through which people get notices and codes, and give their decisions.

use std::sync::Arc;

use async_trait::async_trait;

use crate::config::{Config, ConfigError};
use crate::domain::Service;
use crate::gate::{Channel, Undeliverable};
use crate::outbound::chat::{ApprovalMessage, Chat, ChatChannel};
use crate::outbound::endpoint::Endpoint;
use crate::outbound::{discord, slack, webhook};

/// Reads the channels' secrets. Nothing connects yet.
pub fn configured(config: &Config) -> Result<Vec<Arc<dyn Channel>>, ConfigError> {
    let mut channels: Vec<Arc<dyn Channel>> = Vec::new();
    if let Some(table) = &config.channels.webhook {
        channels.push(Arc::new(webhook::Webhook::new(config, &["channels", "webhook"], table)?));
    }
    if let Some(table) = &config.events {
        channels.push(Arc::new(webhook::Webhook::new(
            config,
            &[crate::domain::notices::EVENTS],
            table,
        )?));
    }
    for (service, table) in config.channels.chats() {
        let chat: Arc<dyn Chat> = match (service, &table.webhook_url) {
            (_, Some(url)) => {
                let keys = ["channels", service.as_str(), "webhook_url"];
                Arc::new(ChatWebhook(service, Endpoint::configured(config, &keys, &url.0)?))
            }
            (Service::Slack, None) => Arc::new(slack::Bot::new(config, table)?),
            (Service::Discord, None) => Arc::new(discord::Bot::new(config, table)?),
        };
        channels.push(Arc::new(ChatChannel::new(
            service,
            table.clone(),
            config.policy.time_zone.clone(),
            chat,
        )));
    }
    Ok(channels)
}

/// A Slack or Discord incoming webhook, which can only post.
struct ChatWebhook(Service, Endpoint);

#[async_trait]
impl Chat for ChatWebhook {
    fn is_bot(&self) -> bool {
        false
    }

    async fn post(
        &self,
        message: &ApprovalMessage,
        _: &str,
        _: Option<&str>,
    ) -> Result<Option<String>, Undeliverable> {
        match self {
            Self(Service::Slack, endpoint) => slack::post_to_webhook(endpoint, message).await?,
            Self(Service::Discord, endpoint) => discord::post_to_webhook(endpoint, message).await?,
        }
        Ok(None)
    }
}
