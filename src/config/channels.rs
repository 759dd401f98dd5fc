//! `[channels.*]`.

use serde::Deserialize;

use super::{Secret, Setting};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChannelTables {
    pub webhook: Option<WebhookTable>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookTable {
    pub url: Setting,
    pub secret: Option<Secret>,
}

impl ChannelTables {
    pub fn names(&self) -> Vec<String> {
        self.webhook.iter().map(|_| "webhook".to_owned()).collect()
    }
}
