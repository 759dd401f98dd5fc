//! One exported entry, taken apart for checking.

use serde_json::Value;

use super::{PRUNED, attachment_digest, tree::Subtree};
use crate::{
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

    /// It had attachments, and all of them are gone.
    pub fn is_erased(&self) -> bool {
        self.attached.is_none() && !self.body["digests"].is_null()
    }

    /// The last entry whose attachments this one allows to be erased.
    pub fn prunes_through(&self) -> i64 {
        self.body["through"].as_i64().filter(|_| self.body["event"] == PRUNED).unwrap_or(0)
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

/// Attachments may be missing only where a `pruned` entry, which comes later, says so.
#[derive(Default)]
pub struct Erasures {
    pub count: u64,
    /// The first and the last that nothing has explained yet.
    unexplained: Option<(i64, i64)>,
}

impl Erasures {
    pub fn note(&mut self, seq: i64) {
        let (first, last) = self.unexplained.unwrap_or((seq, seq));
        self.count += 1;
        self.unexplained = Some((first.min(seq), last.max(seq)));
    }

    pub fn permit(&mut self, through: i64) {
        let left = self.unexplained.filter(|(_, last)| *last > through);
        self.unexplained =
            left.map(|(first, last)| (if first > through { first } else { last }, last));
    }

    pub fn check(&self) -> Result<(), Break> {
        let why = "its attachments were removed, and no `pruned` entry that can be trusted says so";
        self.unexplained.map_or(Ok(()), |(first, _)| Err(Break::new(first, why)))
    }
}
