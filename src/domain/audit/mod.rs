//! The audit chain's format. `docs/reference/audit.md` describes it for people who verify it themselves.

mod bundle;
mod checkpoint;
pub mod describe;
mod erasures;
mod event;
mod grants;
mod line;
mod signatures;
mod trail;
mod tree;
mod verify;

use std::collections::BTreeMap;

use jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde_json::{Value, json};

pub use self::{
    bundle::{BUNDLE_FORMAT, BundleVerifier, Header, Proven, Subject},
    checkpoint::{Checkpoint, CheckpointSigner, PublicKey, Signer},
    event::Event,
    line::Break,
    signatures::Tally,
    trail::Trail,
    tree::{Subtree, Tree},
    verify::{Trust, Verified, Verifier},
};
use crate::domain::{
    call::{Call, Request},
    values::{
        digest::{hmac_sha256, sha256},
        json::{Object, canonical, canonical_object},
    },
};

/// The `prev` of the first entry.
pub const GENESIS: &str = "sha256:0000000000000000000000000000000000000000000000000000000000000000";
const KEYED_PREFIX: &str = "hmac-sha256:";

#[derive(Clone, Debug)]
pub struct AuditKey(pub SecretString);

impl AuditKey {
    /// Tells keys apart without giving one away.
    pub fn id(&self) -> String {
        hex::encode(&self.mac("countersign audit key id")[..8])
    }

    /// Vouches for something that is kept outside the chain.
    pub fn vouch_for(&self, text: &str) -> String {
        hex::encode(self.mac(&format!("countersign vouches for {text}")))
    }

    fn mac(&self, message: &str) -> Vec<u8> {
        hmac_sha256(self.0.expose_secret().as_bytes(), message.as_bytes())
    }
}

/// The audit key, and those that it has replaced.
#[derive(Clone, Default)]
pub struct Keys {
    pub current: Option<AuditKey>,
    pub former: Vec<AuditKey>,
}

fn from_hex<const N: usize>(text: &str) -> Option<[u8; N]> {
    hex::decode(text).ok()?.try_into().ok()
}

fn entry_hash(canonical_body: &str, key: Option<&AuditKey>) -> String {
    match key {
        Some(key) => format!("{KEYED_PREFIX}{}", hex::encode(key.mac(canonical_body))),
        None => sha256(canonical_body.as_bytes()),
    }
}

fn attachment_digest(salt: &str, value: &Value) -> String {
    sha256(format!("{salt}{}", canonical(value)).as_bytes())
}

/// The newest entry of a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Head {
    pub seq: i64,
    pub hash: String,
}

impl Head {
    pub fn is_keyed(&self) -> bool {
        self.hash.starts_with(KEYED_PREFIX)
    }
}

/// What an entry will say, before it has a place in the chain.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    fields: BTreeMap<&'static str, Value>,
    attachments: Vec<(&'static str, Value)>,
}

impl Draft {
    pub fn of(name: &'static str, value: impl Serialize) -> Self {
        Self::default().with(name, value)
    }

    pub fn of_call(call: &Call) -> Self {
        let [input, resolved] =
            [&call.input, &call.resolved].map(|it| (!it.is_empty()).then_some(it));
        Self::default()
            .attach("arguments", &call.arguments)
            .attach("input", input)
            .attach("resolved", resolved)
    }

    /// Adds the fields by which every entry about a call can be found and understood.
    pub fn about(self, request: &Request) -> Self {
        self.with("agent", &request.agent)
            .with("upstream", &request.call.upstream)
            .with("environment", request.account.environment)
            .with("tool", &request.call.tool)
            .with("operation", &request.operation)
            .with("call", &request.hash)
            .with("target", &request.target)
            .with("amount", request.amount)
    }

    /// Adds a field, unless it is empty.
    pub fn with(mut self, name: &'static str, value: impl Serialize) -> Self {
        if let Some(value) = present(value) {
            self.fields.insert(name, value);
        }
        self
    }

    /// Adds what may hold personal data. Only its salted digest enters the chain.
    pub fn attach(mut self, name: &'static str, value: impl Serialize) -> Self {
        self.attachments.extend(present(value).map(|value| (name, value)));
        self
    }

    pub fn link(self, event: Event, place: &Place, mut salt: impl FnMut() -> String) -> Entry {
        let (mut digests, mut attached) = (Object::new(), BTreeMap::new());
        for (name, value) in self.attachments {
            let salt = salt();
            digests.insert(name.to_owned(), attachment_digest(&salt, &value).into());
            attached.insert(name, Value::from_iter([("salt", salt.into()), ("value", value)]));
        }
        let seq = place.after.seq + 1;
        let intent = self.fields.get("intent").and_then(Value::as_str).map(str::to_owned);
        let mut body = Self { fields: self.fields, attachments: Vec::new() }
            .with("seq", seq)
            .with("at", format!("{:.3}", place.at))
            .with("event", event)
            .with("policy", place.policy)
            .with("prev", &place.after.hash);
        body.fields.extend((!digests.is_empty()).then(|| ("digests", digests.into())));
        let body = canonical_object(&body.fields);
        let attached = (!attached.is_empty()).then(|| canonical_object(&attached));
        Entry { seq, intent, hash: entry_hash(&body, place.key), body, attached }
    }
}

fn present(value: impl Serialize) -> Option<Value> {
    let value = json!(value);
    (!value.is_null() && !value.as_array().is_some_and(Vec::is_empty)).then_some(value)
}

/// Where and when an entry joins the chain.
pub struct Place<'a> {
    pub after: &'a Head,
    pub at: Timestamp,
    pub policy: &'a str,
    pub key: Option<&'a AuditKey>,
}

/// An entry as it is stored.
#[derive(Clone, Debug)]
pub struct Entry {
    pub seq: i64,
    pub intent: Option<String>,
    /// The canonical JSON that `hash` covers.
    pub body: String,
    pub hash: String,
    pub attached: Option<String>,
}

impl Entry {
    pub fn leaf(&self) -> Subtree {
        Subtree::leaf(&self.body, &self.hash)
    }

    /// The entry as it is exported: its body, with `hash` and `attached` added.
    pub fn to_json(&self) -> Result<Value, Break> {
        let unreadable = |error| Break::new(self.seq, format!("it is not readable JSON ({error})"));
        let mut line: Object = serde_json::from_str(&self.body).map_err(unreadable)?;
        line.insert("hash".to_owned(), self.hash.as_str().into());
        if let Some(attached) = &self.attached {
            line.insert("attached".to_owned(), serde_json::from_str(attached).map_err(unreadable)?);
        }
        Ok(Value::Object(line))
    }
}
