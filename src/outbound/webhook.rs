//! Posts each notice as JSON, signed as Standard Webhooks.

use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::{Method, StatusCode, Url};
use serde_json::json;
use tokio::sync::Mutex;

use super::endpoint::{Endpoint, send};
use crate::config::{Config, ConfigError, Reloadable, WebhookTable};
use crate::domain::{Code, Notice, OutgoingNotice, Receipt, SigningKey, approval::set};
use crate::gate::{Channel, Undeliverable};

/// Standard Webhooks advises 15 to 30 s.
const RECEIVER_TIME: Duration = Duration::from_secs(15);
const RETIRED: &str =
    "it answered 410 Gone, so nothing more is sent to that address until a restart";

pub struct Webhook {
    name: &'static str,
    endpoint: Endpoint,
    key: Option<Reloadable<SigningKey>>,
    /// The address that has answered 410, by which a receiver asks for nothing more.
    retired: Mutex<Option<Url>>,
}

impl Webhook {
    /// `place` is the path of its table, whose last key is its name.
    pub fn new(
        config: &Config,
        place: &[&'static str],
        table: &WebhookTable,
    ) -> Result<Self, ConfigError> {
        let keys = |key| [place, &[key]].concat();
        let key = table
            .secret
            .as_ref()
            .map(|it| config.reloadable(&keys("secret"), &it.0, SigningKey::parse));
        let endpoint = Endpoint::configured(config, &keys("url"), &table.url)?;
        Ok(Self {
            name: place[place.len() - 1],
            endpoint,
            key: key.transpose()?,
            retired: Mutex::default(),
        })
    }
}

#[async_trait]
impl Channel for Webhook {
    fn name(&self) -> &'static str {
        self.name
    }

    async fn deliver(&self, outgoing: &OutgoingNotice) -> Result<Receipt, Undeliverable> {
        let url = self.endpoint.url();
        if self.retired.lock().await.as_ref() == Some(&url) {
            return Err(anyhow!(RETIRED).into());
        }
        // A receiver drops an id that it has seen, and each attempt at a question has a new code.
        let id = match outgoing.attempt {
            attempt @ 2.. if !outgoing.card.is_empty() => format!("{}-{attempt}", outgoing.id),
            _ => outgoing.id.clone(),
        };
        let body = payload(outgoing);
        let sent = Timestamp::now().as_second().to_string();
        let request = self.endpoint.request(Method::POST, "").await?;
        let mut request = request
            .timeout(RECEIVER_TIME)
            .header("content-type", "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", &sent);
        if let Some(key) = &self.key {
            let signature = key.get().sign(&id, &sent, body.as_bytes());
            request = request.header("webhook-signature", signature);
        }
        let response = send(request.body(body)).await?;
        if response.status == StatusCode::GONE {
            *self.retired.lock().await = Some(url);
            return Err(anyhow!(RETIRED).into());
        }
        response.success()?;
        Ok(Receipt::default())
    }
}

fn payload(outgoing: &OutgoingNotice) -> String {
    let (event, text) = match &outgoing.notice {
        Notice::Outcome { body } => return body.clone(),
        Notice::Digest { text } => ("digest", Some(text)),
        Notice::Approval => ("approval_requested", None),
        Notice::Batch { .. } => ("batch_requested", None),
        Notice::Resolution | Notice::Unknown => ("resolution_requested", None),
        Notice::Update | Notice::Expired | Notice::Burst { .. } | Notice::Overflow { .. } => {
            ("intent_updated", None)
        }
        Notice::Resumption { .. } => ("resume_requested", None),
        Notice::BreakerClearing { .. } => ("clear_breaker_requested", None),
        Notice::News { text } | Notice::Briefing { text, .. } => ("news", Some(text)),
        Notice::Checkpoint { text } => ("checkpoint", Some(text)),
        Notice::Reminder => ("reminder", None),
        Notice::Alert { text } => ("alert", Some(text)),
    };
    let intent = outgoing.intent.as_ref();
    let text = match (&outgoing.set, intent) {
        (Some(set), _) => {
            Some(format!("{}\n{}", set::outline(&set.members), set.lines().join("\n")))
        }
        (_, Some(intent)) if outgoing.notice == Notice::Approval => Some(intent.why()),
        _ => text.cloned().or_else(|| outgoing.notice.request()),
    };
    let request = intent.map(|intent| &intent.request);
    json!({
        "event": event,
        "text": text,
        "code": outgoing.code.as_ref().map(Code::reveal),
        "command": outgoing.command(),
        "sign_url": outgoing.sign_url,
        "id": intent.map(|it| &it.id),
        "ids": Vec::from_iter(outgoing.members.iter().map(|it| &it.id)),
        "left_out": outgoing.set.as_ref().map(|set| &set.left_out),
        "needs_passkey": outgoing.set.as_ref().map(|set| set.needing_a_passkey()),
        "lowered_from": request.and_then(|it| Some(it.original.as_ref()?.amount)),
        "link": outgoing.link,
        "status": intent.map(|it| it.status()),
        "facts": request.map(|it| &it.facts),
        "findings": intent.map(|it| &it.findings),
        "expires_at": intent.map(|it| it.expires_at),
        "provider_id": intent.map(|it| &it.provider_id),
        "agent": request.map(|it| &it.agent),
        "bound_to": request.and_then(|it| it.bound_to.as_ref()),
        "upstream": request.map(|it| &it.call.upstream),
        "environment": request.map(|it| it.account.environment),
        "tool": request.map(|it| &it.call.tool),
        "arguments": request.map(|it| &it.call.arguments),
        "input": request.map(|it| &it.call.input),
        "resolved": request.map(|it| &it.call.resolved),
        "hash": request.map(|it| &it.hash),
        "amount": request.map(|it| it.amount),
        "target": request.map(|it| &it.target),
        "reference": request.map(|it| &it.reference),
        "reason": request.map(|it| &it.reason),
    })
    .to_string()
}
