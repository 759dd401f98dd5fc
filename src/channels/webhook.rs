//! Posts each notice as JSON, signed as Standard Webhooks.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretSlice};
use serde_json::{Value, json};

use super::endpoint::{Endpoint, send};
use crate::{
    audit::hmac_sha256,
    code::Code,
    config::{Config, ConfigError, WebhookTable},
    gate::{Channel, Undeliverable},
    notice::{Notice, Parcel, Receipt},
    problem::Problem,
};

pub struct Webhook {
    endpoint: Endpoint,
    key: Option<SecretSlice<u8>>,
}

impl Webhook {
    pub fn new(config: &Config, table: &WebhookTable) -> Result<Self, ConfigError> {
        let keys = ["channels", "webhook", "secret"];
        let key = table.secret.as_ref().map(|secret| {
            let secret = config.read(&keys, &secret.0)?;
            signing_key(secret.expose_secret())
                .map_err(|problem| config.source.error_at(&keys, &problem))
        });
        Ok(Self {
            endpoint: Endpoint::configured(config, &["channels", "webhook", "url"], &table.url)?,
            key: key.transpose()?,
        })
    }
}

#[async_trait]
impl Channel for Webhook {
    fn name(&self) -> &'static str {
        "webhook"
    }

    async fn deliver(&self, parcel: &Parcel) -> Result<Receipt, Undeliverable> {
        let (body, sent) = (payload(parcel).to_string(), Timestamp::now().as_second());
        let mut headers =
            vec![("webhook-id", parcel.id.clone()), ("webhook-timestamp", sent.to_string())];
        if let Some(key) = &self.key {
            headers.push((
                "webhook-signature",
                signature(key.expose_secret(), &parcel.id, sent, &body),
            ));
        }
        let mut request = self
            .endpoint
            .request(Method::POST, "")
            .await?
            .header("content-type", "application/json");
        for (name, value) in headers {
            request = request.header(name, value);
        }
        send(request.body(body)).await?.success()?;
        Ok(Receipt::default())
    }
}

fn payload(parcel: &Parcel) -> Value {
    let (event, text) = match &parcel.notice {
        Notice::Approval => ("approval_requested", None),
        Notice::Resolution => ("resolution_requested", None),
        Notice::Update | Notice::Overflow { .. } => ("intent_updated", None),
        Notice::Resumption { .. } => ("resume_requested", None),
        Notice::News { text } => ("news", Some(text)),
        Notice::Reminder => ("reminder", None),
        Notice::Alert { text } => ("alert", Some(text)),
    };
    let intent = parcel.intent.as_ref();
    let request = intent.map(|intent| &intent.request);
    json!({
        "event": event,
        "text": text,
        "code": parcel.code.as_ref().map(Code::reveal),
        "command": parcel.command(),
        "id": intent.map(|it| &it.id),
        "status": intent.map(|it| it.status),
        "facts": request.map(|it| &it.facts),
    "findings": intent.map(|it| &it.findings),
        "expires_at": intent.map(|it| it.expires_at),
        "provider_id": intent.map(|it| &it.provider_id),
        "agent": request.map(|it| &it.agent),
        "upstream": request.map(|it| &it.call.upstream),
        "environment": request.map(|it| it.realm.environment),
        "tool": request.map(|it| &it.call.tool),
        "arguments": request.map(|it| &it.call.arguments),
        "input": request.map(|it| &it.call.input),
    "hash": request.map(|it| &it.hash),
        "amount": request.map(|it| it.amount),
        "target": request.map(|it| &it.target),
        "reason": request.map(|it| &it.reason),
    })
}

fn signing_key(secret: &str) -> Result<SecretSlice<u8>, Problem> {
    let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
    key.ok().filter(|key| !key.is_empty()).map(Into::into).ok_or_else(|| {
        let fix = "make one with `echo whsec_$(openssl rand -base64 32)`";
        Problem::new("the webhook's secret is not whsec_ followed by base64", fix)
    })
}

fn signature(key: &[u8], id: &str, sent: i64, body: &str) -> String {
    format!(
        "v1,{}",
        BASE64_STANDARD.encode(hmac_sha256(key, format!("{id}.{sent}.{body}").as_bytes()))
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signature_is_one_that_standard_webhooks_libraries_accept() {
        let key = signing_key("whsec_ZmFrZS1rZXktZm9yLXRlc3RzLW9ubHkh").unwrap();
        assert_eq!(
            signature(key.expose_secret(), "msg_1", 1_700_000_000, r#"{"a":1}"#),
            "v1,OawmwtcDUNTpBWkOXqlWObHQvrHlT5izvO+d5gZgXYU="
        );
    }
}
