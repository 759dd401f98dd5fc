//! Attachments may be missing only where a `pruned` or an `erased` entry says so, and only from what
//! had ended.

use std::collections::{BTreeSet, HashMap};

use super::{
    Break,
    line::{Line, Link},
};

#[derive(Default)]
pub struct Erasures {
    pub count: u64,
    /// The intents that have not ended, each with its first erased entry, if it has one.
    open: HashMap<String, Option<i64>>,
    /// The entries that a `pruned` or an `erased` has yet to cover.
    unexplained: BTreeSet<i64>,
    /// What such entries have allowed since `trust_permits` was last called.
    pruned_through: i64,
    erased: Vec<i64>,
}

impl Erasures {
    /// An intent's erased entries are counted at its last entry, which must be covered.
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
            self.unexplained.insert(link.seq);
        }
    }

    /// An entry can allow the erasure only of those before it.
    pub fn note_permit(&mut self, line: &Line, seq: i64) {
        self.pruned_through = self.pruned_through.max(line.prunes_through().min(seq));
        self.erased.extend(line.erases().filter(|erased| *erased < seq));
    }

    /// The entries so far have been vouched for, so what they allow counts.
    pub fn trust_permits(&mut self) {
        let through = std::mem::take(&mut self.pruned_through);
        if through > 0 {
            self.unexplained = self.unexplained.split_off(&(through + 1));
        }
        for seq in self.erased.drain(..) {
            self.unexplained.remove(&seq);
        }
    }

    pub fn check(&self) -> Result<(), Break> {
        if let Some(first) = self.open.values().flatten().min() {
            let why = "its attachments were removed, though its intent had not ended";
            return Err(Break::new(*first, why));
        }
        let why = "its attachments, or its intent's, were removed, and no `pruned` or `erased` entry that can be trusted says so";
        self.unexplained.first().map_or(Ok(()), |first| Err(Break::new(*first, why)))
    }
}
