//! What the chain itself proves about one intent. Someone who can write the database, and has no
//! audit key, can change an intent's row but not this.

use serde::Deserialize;
use serde_json::Value;

use super::{AuditKey, Entry, Event, Head, entry_hash, line::Line};
use crate::domain::payment::{intent::Status, intent_id::IntentId};

/// It is given the intent's own entries, and then every later entry of the chain, which proves
/// that none of its own has been hidden.
pub struct Trail<'a> {
    id: &'a IntentId,
    key: Option<&'a AuditKey>,
    /// The latest entries that verify and follow from each other, oldest first.
    entries: Vec<Value>,
    reached: Option<Head>,
}

#[derive(Deserialize)]
struct Links {
    seq: i64,
    prev: String,
    intent: Option<String>,
}

impl<'a> Trail<'a> {
    pub fn new(id: &'a IntentId, key: Option<&'a AuditKey>) -> Self {
        Self { id, key, entries: Vec::new(), reached: None }
    }

    /// The last entry that has been checked.
    pub fn reached(&self) -> Option<&Head> {
        self.reached.as_ref()
    }

    pub fn push_own(&mut self, entry: &Entry) {
        let verified = self.verified(entry);
        let last_seq = self.reached.take().map(|head| head.seq);
        if verified.as_ref().is_none_or(|json| json["earlier"].as_i64() != last_seq) {
            self.entries.clear();
        }
        self.reached =
            verified.is_some().then(|| Head { seq: entry.seq, hash: entry.hash.clone() });
        self.entries.extend(verified);
    }

    pub fn push_later(&mut self, body: &str, hash: &str) {
        let links = serde_json::from_str::<Links>(body).ok();
        self.reached = self.reached.take().zip(links).and_then(|(last, links)| {
            let is_sound = links.prev == last.hash
                && links.intent.as_deref() != Some(self.id.as_str())
                && entry_hash(body, self.key) == hash;
            is_sound.then(|| Head { seq: links.seq, hash: hash.to_owned() })
        });
    }

    /// The entries that bear on the intent's status. There are none unless the trail leads to `head`.
    pub fn finish(mut self, head: &Head) -> Vec<Value> {
        let is_whole = self.reached.as_ref() == Some(head);
        self.entries.retain(|entry| {
            let event = Event::of(entry);
            let is_step =
                matches!(event, Some(Event::Postponed | Event::Lowered | Event::FirstApproval));
            is_whole && (is_step || matches!(event, Some(Event::Became(_))))
        });
        self.entries
    }

    fn verified(&self, entry: &Entry) -> Option<Value> {
        let json = entry.to_json().ok()?;
        let line = Line::read(json.clone(), entry.seq).ok()?;
        let is_sound = entry_hash(&line.canonical_body, self.key) == line.hash
            && line.body["intent"] == self.id.as_str()
            && line.check_attachments().is_ok();
        is_sound.then_some(json)
    }
}

impl Event {
    /// The status in which this event leaves its intent, if it changes that.
    pub fn status(self) -> Option<Status> {
        match self {
            Self::Became(status) => Some(status),
            Self::Postponed => Some(Status::Approved),
            _ => None,
        }
    }
}
