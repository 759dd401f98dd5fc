//! Reads the fields of a form or a query, within limits.

use axum::body::{Body, to_bytes};
use tokio::time::timeout;

use crate::domain::{Code, IntentId, Problem, passkey::Bytes, values::calendar};
use crate::inbound::wire::SENDING_TIME;

const MAX_FORM_BYTES: usize = 16 << 10;
/// More than a page has rows.
const MAX_IDS: usize = 600;

#[derive(Clone, Default)]
pub struct Form(pub Vec<(String, String)>);

impl Form {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub async fn read(body: Body) -> Option<Self> {
        read_body(body).await.map(|bytes| Self::parse(&bytes))
    }

    /// A blank field counts as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub fn value(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn date(&self, name: &str) -> Result<Option<jiff::civil::Date>, Problem> {
        self.get(name).map(calendar::date).transpose()
    }

    pub fn code(&self) -> Option<Code> {
        self.get("code").map(Code::from_typed)
    }

    pub fn bytes(&self, name: &str) -> Option<Bytes> {
        self.get(name)?.parse().ok()
    }

    /// Ids come as several fields, or as one with commas.
    pub fn ids(&self, name: &str) -> Vec<IntentId> {
        self.all(name)
            .flat_map(|it| it.split(','))
            .filter_map(|it| it.parse().ok())
            .take(MAX_IDS)
            .collect()
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        let found = Vec::from_iter(self.0.iter().filter(|(key, _)| key == name));
        found.into_iter().map(|(_, value)| value.trim())
    }
}

pub async fn read_body(body: Body) -> Option<bytes::Bytes> {
    timeout(SENDING_TIME, to_bytes(body, MAX_FORM_BYTES)).await.ok()?.ok()
}
