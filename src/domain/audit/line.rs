//! One exported entry, taken apart for checking.

use serde_json::Value;

use super::{Event, attachment_digest, tree::Subtree};
use crate::domain::values::{
    json::{Object, canonical},
    text::quoted,
};

/// The first place where a log does not hold.
#[derive(Debug, thiserror::Error)]
#[error("entry {seq} does not verify: {cause}")]
pub struct Break {
    pub seq: i64,
    pub cause: String,
}

impl Break {
    pub fn new(seq: i64, cause: impl Into<String>) -> Self {
        Self { seq, cause: cause.into() }
    }
}

/// An entry's place among those of its intent.
pub struct Link {
    pub seq: i64,
    pub intent: Option<String>,
    pub earlier: Option<i64>,
    pub is_ending: bool,
    /// It had attachments, and all of them are gone.
    pub is_erased: bool,
}

pub struct Line {
    pub body: Value,
    pub canonical_body: String,
    pub hash: String,
    pub attached: Option<Value>,
}

impl Line {
    /// `seq` is the place in which it was found.
    pub fn read(line: Value, seq: i64) -> Result<Self, String> {
        let Value::Object(mut body) = line else { return Err("it is not a JSON object".into()) };
        let Some(Value::String(hash)) = body.remove("hash") else {
            return Err("it has no hash".into());
        };
        let (attached, body) = (body.remove("attached"), Value::Object(body));
        if body["seq"] != seq {
            let found = body["seq"].as_i64().map_or("none".to_owned(), |found| found.to_string());
            return Err(format!(
                "its place holds number {found}, so entries were removed, added or moved"
            ));
        }
        Ok(Self { canonical_body: canonical(&body), body, hash, attached })
    }

    pub fn leaf(&self) -> Subtree {
        Subtree::leaf(&self.canonical_body, &self.hash)
    }

    pub fn link(&self, seq: i64) -> Link {
        Link {
            seq,
            intent: self.body["intent"].as_str().map(str::to_owned),
            earlier: self.body["earlier"].as_i64(),
            is_ending: matches!(Event::of(&self.body), Some(Event::Became(it)) if it.is_final()),
            is_erased: self.attached.is_none() && !self.body["digests"].is_null(),
        }
    }

    /// The last entry whose attachments this one allows to be erased.
    pub fn prunes_through(&self) -> i64 {
        self.body["through"].as_i64().filter(|_| Event::Pruned.is(&self.body)).unwrap_or(0)
    }

    /// The single entries whose attachments this one allows to be erased.
    pub fn erases(&self) -> impl Iterator<Item = i64> {
        let listed = self.body["entries"].as_array().filter(|_| Event::Erased.is(&self.body));
        listed.into_iter().flatten().filter_map(Value::as_i64)
    }

    pub fn check_attachments(&self) -> Result<(), String> {
        let (digests, Some(attached)) = (&self.body["digests"], &self.attached) else {
            return Ok(());
        };
        let attached = attached.as_object().ok_or("its attachments are not a JSON object")?;
        for name in digests.as_object().into_iter().flat_map(Object::keys).chain(attached.keys()) {
            let item = attached
                .get(name)
                .ok_or_else(|| format!("its attachment {} was removed", quoted(name)))?;
            let digest =
                attachment_digest(item["salt"].as_str().unwrap_or_default(), &item["value"]);
            if digests[name] != digest
                || item.as_object().map(Object::len) != Some(2)
                || item.get("value").is_none()
            {
                return Err(format!("its attachment {} was changed", quoted(name)));
            }
        }
        Ok(())
    }
}
