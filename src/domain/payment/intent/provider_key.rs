//! The idempotency key that a provider gets. It is derived from what the agent would send again,
//! so a ledger that has forgotten a payment still gives its retry the same key.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Intent;
use crate::domain::{call::Request, values::digest::sha256};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProviderKey {
    pub text: String,
    /// How many keys the same call has used up before this one.
    #[serde(default)]
    pub generation: u32,
    /// The digest of the latest rejection under this key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) rejection: Option<String>,
    /// The provider has shown that it gives this key its first answer again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_used_up: bool,
}

impl ProviderKey {
    pub fn new(text: String, generation: u32) -> Self {
        Self { text, generation, rejection: None, is_used_up: false }
    }

    /// Names the call as its agent asked for it. The credentials are left out, because they can
    /// change and a provider keeps each merchant's keys apart by itself.
    pub fn family_of(request: &Request) -> String {
        let Request { account, agent, bound_to, idempotency_key, .. } = request;
        let (_, call) = request.asked();
        short_digest(&json!([account.environment, agent, bound_to, idempotency_key, call]))
    }

    /// The key under which `intent` is sent. `latest` is the intent that last took one of its family.
    ///
    /// A call moves on to the next key only if the provider is known to remember the last. After
    /// any other failure the key is tried again, since the provider may have paid after all, and a
    /// ledger that forgets starts from the first key again.
    pub fn for_claim(intent: &Intent, latest: Option<&Intent>) -> Self {
        if let Some(own) = intent.provider_key.as_ref().filter(|key| !key.is_used_up) {
            return own.clone();
        }
        let generation = match latest.and_then(|it| Some((it, it.provider_key.as_ref()?))) {
            Some((holder, key)) if key.is_used_up || holder.status.counts() => {
                key.generation.saturating_add(1)
            }
            Some((_, key)) => return key.clone(),
            None => 0,
        };
        let family = Self::family_of(&intent.request);
        Self::new(format!("csp_{}", short_digest(&json!([family, generation]))), generation)
    }
}

/// 128 bits, which with a prefix fit the 38 characters that PayPal advises.
fn short_digest(value: &serde_json::Value) -> String {
    sha256(value.to_string().as_bytes())["sha256:".len()..][..32].to_owned()
}
