//! Attachments may be missing only where a `pruned` entry says so, and only from what had ended.

use std::collections::HashMap;

use super::{Break, line::Link};

#[derive(Default)]
pub struct Erasures {
    pub count: u64,
    /// The intents that have not ended, each with its first erased entry, if it has one.
    open: HashMap<String, Option<i64>>,
    /// The first and the last entry that a `pruned` has yet to cover.
    unexplained: Option<(i64, i64)>,
}

impl Erasures {
    /// An intent's erased entries are counted at its last entry, which a `pruned` must cover.
    pub fn see(&mut self, link: &Link) {
        let erased = link.is_erased.then_some(link.seq);
        self.count += u64::from(link.is_erased);
        if let (Some(intent), None) = (&link.intent, link.earlier) {
            self.open.entry(intent.clone()).or_default();
        }
        let intent = link.intent.as_deref().unwrap_or_default();
        let is_due = match self.open.get_mut(intent) {
            Some(first) => {
                *first = first.or(erased);
                link.is_ending && self.open.remove(intent).flatten().is_some()
            }
            None => link.is_erased,
        };
        if is_due {
            let (first, last) = self.unexplained.unwrap_or((link.seq, link.seq));
            self.unexplained = Some((first.min(link.seq), last.max(link.seq)));
        }
    }

    pub fn permit(&mut self, through: i64) {
        let left = self.unexplained.filter(|(_, last)| *last > through);
        self.unexplained =
            left.map(|(first, last)| (if first > through { first } else { last }, last));
    }

    pub fn check(&self) -> Result<(), Break> {
        if let Some(first) = self.open.values().flatten().min() {
            let why = "its attachments were removed, though its intent had not ended";
            return Err(Break::new(*first, why));
        }
        let why = "its attachments, or its intent's, were removed, and no `pruned` entry that can be trusted says so";
        self.unexplained.map_or(Ok(()), |(first, _)| Err(Break::new(first, why)))
    }
}
