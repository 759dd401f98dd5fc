//! RFC 6962's Merkle tree over the entries. It lets a signature vouch for any part of the log,
//! to someone who has neither the rest nor the audit key.

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::domain::values::{parse::serde_as_text, problem::Problem};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digest([u8; 32]);

impl std::fmt::Display for Digest {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl std::str::FromStr for Digest {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        super::from_hex(text)
            .map(Self)
            .ok_or_else(|| Problem::new("this is not a digest", "it takes 64 hex digits"))
    }
}
serde_as_text!(Digest);

/// A run of entries as one digest. Its length is a power of two, and divides its offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subtree {
    pub entries: u64,
    pub digest: Digest,
}

impl Subtree {
    pub fn leaf(canonical_body: &str, hash: &str) -> Self {
        let digest =
            Sha256::new().chain_update([0]).chain_update(canonical_body).chain_update(hash);
        Self { entries: 1, digest: Digest(digest.finalize().into()) }
    }

    fn join(self, right: Self) -> Self {
        let digest = Sha256::new()
            .chain_update([1])
            .chain_update(self.digest.0)
            .chain_update(right.digest.0);
        Self {
            entries: self.entries.saturating_add(right.entries),
            digest: Digest(digest.finalize().into()),
        }
    }
}

/// The fewest subtrees that make up the entries so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tree {
    size: u64,
    peaks: Vec<Subtree>,
}

impl Tree {
    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn fits(&self, next: Subtree) -> bool {
        next.entries.is_power_of_two()
            && self.size.is_multiple_of(next.entries)
            && self.size.checked_add(next.entries).is_some_and(|size| size < 1 << 62)
    }

    pub fn push(&mut self, mut next: Subtree) {
        self.size += next.entries;
        while let Some(left) = self.peaks.pop_if(|left| {
            left.entries == next.entries && self.size.is_multiple_of(2 * next.entries)
        }) {
            next = left.join(next);
        }
        self.peaks.push(next);
    }

    /// Steps over one entry that is shown in full, and gives up the subtrees before it.
    pub fn skip(&mut self) -> Vec<Subtree> {
        self.size += 1;
        std::mem::take(&mut self.peaks)
    }

    pub fn root(&self) -> Digest {
        let root = self.peaks.iter().rev().copied().reduce(|right, left| left.join(right));
        root.map_or(Digest(Sha256::digest([]).into()), |root| root.digest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The RFC's own, recursive, definition.
    fn root(leaves: &[Subtree]) -> Subtree {
        match leaves {
            [leaf] => *leaf,
            _ => {
                let (left, right) = leaves.split_at(leaves.len().next_power_of_two() / 2);
                root(left).join(root(right))
            }
        }
    }

    proptest! {
        #![proptest_config(crate::domain::testing::seeded())]

        #[test]
        fn any_choice_of_entries_gives_the_same_root(shown in prop::collection::vec(prop::bool::weighted(0.1), 1..70)) {
            let leaves: Vec<_> = (0..shown.len()).map(|n| Subtree::leaf(&n.to_string(), "")).collect();
            let (mut omitted, mut parts) = (Tree::default(), Vec::new());
            for (leaf, is_shown) in leaves.iter().zip(shown) {
                if is_shown { parts.extend(omitted.skip().into_iter().chain([*leaf])) } else { omitted.push(*leaf) }
            }
            let mut tree = Tree::default();
            for part in parts.into_iter().chain(omitted.skip()) {
                prop_assert!(tree.fits(part));
                tree.push(part);
            }
            prop_assert_eq!(tree.root(), root(&leaves).digest);
        }
    }
}
