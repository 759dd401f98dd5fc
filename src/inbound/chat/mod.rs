//! Hears approvers' clicks and commands in Slack and Discord.

mod command;
mod discord;
mod interactions;
mod slack;

use std::{convert::Infallible, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use self::interactions::InteractionHandler;
use crate::config::{Config, ConfigError};
use crate::domain::{PartKind, Service, State};
use crate::gate::{Listener, Monitor, Refresher};
use crate::ledger::{Decisions, Queries};
use crate::outbound;

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);
/// Discord resets the token of a bot that starts 1,000 sessions in a day, which this pause prevents.
const LONGEST_PAUSE: Duration = Duration::from_secs(100);

enum Bot {
    Slack(Arc<outbound::slack::Bot>),
    Discord(Arc<outbound::discord::Bot>),
}

/// Reads the bots' secrets. Nothing connects yet.
pub fn listeners(config: &Config) -> Result<Vec<Arc<dyn Listener>>, ConfigError> {
    let mut listeners: Vec<Arc<dyn Listener>> = Vec::new();
    for (service, table) in config.channels.chats().filter(|(_, it)| it.webhook_url.is_none()) {
        listeners.push(Arc::new(match service {
            Service::Slack => Bot::Slack(outbound::slack::Bot::new(config, table)?.into()),
            Service::Discord => Bot::Discord(outbound::discord::Bot::new(config, table)?.into()),
        }));
    }
    Ok(listeners)
}

impl Bot {
    fn service(&self) -> Service {
        match self {
            Self::Slack(_) => Service::Slack,
            Self::Discord(_) => Service::Discord,
        }
    }

    /// Returns when the connection has been lost.
    async fn connect(&self, handler: Arc<InteractionHandler>) -> anyhow::Result<Infallible> {
        match self {
            Self::Slack(bot) => slack::listen(bot.clone(), handler).await,
            Self::Discord(bot) => discord::listen(bot.clone(), handler).await,
        }
    }
}

#[async_trait]
impl Listener for Bot {
    fn channel(&self) -> &'static str {
        self.service().as_str()
    }

    async fn listen(
        &self,
        queries: Queries,
        decisions: Decisions,
        refresher: Refresher,
        monitor: Monitor,
    ) {
        monitor.set(PartKind::Socket, self.channel(), State::Starting, None);
        let handler =
            InteractionHandler::new(self.service(), queries, decisions, refresher, monitor);
        let handler = Arc::new(handler);
        let mut pause = RECONNECT_PAUSE;
        loop {
            let began = Instant::now();
            let Err(error) = self.connect(handler.clone()).await;
            handler.disconnected(&format!("{error:#}"));
            if began.elapsed() > LONGEST_PAUSE {
                pause = RECONNECT_PAUSE;
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
