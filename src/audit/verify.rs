//! Checks a chain one entry at a time, in constant memory.

use serde_json::Value;

use super::{AuditKey, Entry, GENESIS, Head, KEYED_PREFIX, SEALED, attachment_digest, entry_hash};
use crate::json::{Object, canonical};

/// The first place where a chain does not hold.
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

pub struct Verifier {
    key: Option<AuditKey>,
    head: Head,
}

impl Verifier {
    pub fn new(key: Option<AuditKey>) -> Self {
        Self { key, head: Head { seq: 0, hash: GENESIS.to_owned() } }
    }

    pub fn head(&self) -> &Head {
        &self.head
    }

    /// Checks a stored entry, including the columns by which it is looked up.
    pub fn push_stored(&mut self, entry: &Entry) -> Result<(), Break> {
        let line = entry.to_json()?;
        let filed_rightly =
            line["seq"] == entry.seq && line["intent"].as_str() == entry.intent.as_deref();
        self.push(line)?;
        if !filed_rightly {
            return Err(Break::new(self.head.seq, "it is filed under another number or intent"));
        }
        Ok(())
    }

    /// Checks an exported entry.
    pub fn push(&mut self, line: Value) -> Result<(), Break> {
        let seq = self.head.seq + 1;
        let hash = self.check(line, seq).map_err(|cause| Break::new(seq, cause))?;
        self.head = Head { seq, hash };
        Ok(())
    }

    /// Checks what can only be known at the end, and returns the head.
    pub fn finish(self) -> Result<Head, Break> {
        if self.head.seq == 0 {
            return Err(Break::new(1, "the log has no entries"));
        }
        if self.key.is_some() && !self.head.is_keyed() {
            return Err(Break::new(
                1,
                "an audit key is set, but the chain is not keyed, so anyone could have rebuilt it. \
                 If this ledger is older than the key, run `countersign seal`",
            ));
        }
        Ok(self.head)
    }

    fn check(&self, line: Value, seq: i64) -> Result<String, String> {
        let Value::Object(mut body) = line else { return Err("it is not a JSON object".into()) };
        let Some(Value::String(hash)) = body.remove("hash") else {
            return Err("it has no hash".into());
        };
        let attached = body.remove("attached").unwrap_or_else(|| Object::new().into());
        let body = Value::Object(body);
        if body["seq"] != seq {
            let found = body["seq"].as_i64().map_or("none".to_owned(), |found| found.to_string());
            return Err(format!(
                "its place holds number {found}, so entries were removed, added or moved"
            ));
        }
        if body["prev"] != self.head.hash {
            return Err("it does not follow from the entry before it".into());
        }
        if entry_hash(&canonical(&body), self.key_for(&hash, &body)?) != hash {
            let or_key =
                if hash.starts_with(KEYED_PREFIX) { ", or the audit key is wrong" } else { "" };
            return Err(format!("its contents were changed{or_key}"));
        }
        check_attachments(&body["digests"], &attached)?;
        Ok(hash)
    }

    fn key_for(&self, hash: &str, body: &Value) -> Result<Option<&AuditKey>, &'static str> {
        match (self.head.is_keyed(), hash.starts_with(KEYED_PREFIX)) {
            (false, false) => Ok(None),
            (true, false) => Err("it is unkeyed, after keyed entries"),
            (false, true) if self.head.seq > 0 && body["event"] != SEALED => {
                Err("it is keyed, but the unkeyed entries before it were never sealed")
            }
            (_, true) => self.key.as_ref().map(Some).ok_or(
                "it is keyed, and no audit key is set. Set COUNTERSIGN_AUDIT_KEY, or `key` under [audit]",
            ),
        }
    }
}

fn check_attachments(digests: &Value, attached: &Value) -> Result<(), String> {
    let Some(attached) = attached.as_object() else {
        return Err("its attachments are not a JSON object".into());
    };
    let named = digests.as_object().into_iter().flat_map(Object::keys);
    for name in named.chain(attached.keys()) {
        let shown = crate::text::quoted(name);
        let item =
            attached.get(name).ok_or_else(|| format!("its attachment {shown} was removed"))?;
        let digest = attachment_digest(item["salt"].as_str().unwrap_or_default(), &item["value"]);
        if digests[name] != digest || item.as_object().map(Object::len) != Some(2) {
            return Err(format!("its attachment {shown} was changed"));
        }
    }
    Ok(())
}
