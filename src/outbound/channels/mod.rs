//! The channels through which people get notices and codes, and give their decisions.

mod chat;
mod discord;
mod endpoint;
mod slack;
mod webhook;

use std::sync::Arc;

use self::chat::ChatChannel;
use crate::config::{Config, ConfigError};
use crate::domain::Service;
use crate::gate::Channel;

/// Reads the channels' secrets. Nothing connects yet.
pub fn configured(config: &Config) -> Result<Vec<Arc<dyn Channel>>, ConfigError> {
    let mut channels: Vec<Arc<dyn Channel>> = Vec::new();
    if let Some(table) = &config.channels.webhook {
        channels.push(Arc::new(webhook::Webhook::new(config, table)?));
    }
    for (service, table) in config.channels.chats() {
        let chat = match service {
            Service::Slack => slack::new(config, table)?,
            Service::Discord => discord::new(config, table)?,
        };
        channels.push(Arc::new(ChatChannel::new(service, chat)));
    }
    Ok(channels)
}
