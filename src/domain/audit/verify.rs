//! Checks a chain one entry at a time, remembering only the intents that are open.

use serde::Deserialize;
use serde_json::Value;

use super::{
    AuditKey, Break, Checkpoint, Entry, Event, GENESIS, Head, KEYED_PREFIX, Keys, PublicKey, Tree,
    entry_hash,
    erasures::Erasures,
    grants::Grants,
    line::Line,
    signatures::{Signatures, Tally},
};
use crate::domain::passkey::Roster;

/// These are the only fields of a checkpoint entry.
const CHECKPOINT_FIELDS: [&str; 7] = ["at", "checkpoint", "event", "policy", "prev", "seq", "tree"];

/// What a chain is held against.
#[derive(Default)]
pub struct Trust {
    pub keys: Keys,
    /// With these and no audit key, it is the signatures that vouch for keyed entries.
    pub public_keys: Vec<PublicKey>,
    /// A checkpoint that was kept elsewhere, which the chain must still lead to.
    pub checkpoint: Option<Checkpoint>,
    /// An entry's hash that was kept elsewhere, which the chain must still contain.
    pub head: Option<String>,
    /// The only passkeys that may have signed.
    pub passkeys: Option<Roster>,
}

impl From<Keys> for Trust {
    fn from(keys: Keys) -> Self {
        Self { keys, ..Self::default() }
    }
}

impl Trust {
    pub fn check_signer(&self, checkpoint: &Checkpoint) -> Result<(), Break> {
        let why = format!(
            "the checkpoint is signed by {}, which was not given with --public-key",
            checkpoint.key
        );
        if self.public_keys.contains(&checkpoint.key) {
            Ok(())
        } else {
            Err(Break::new(checkpoint.head.seq, why))
        }
    }

    fn rests_on_signatures(&self) -> bool {
        self.keys.current.is_none() && !self.public_keys.is_empty()
    }
}

pub struct Verified {
    pub head: Head,
    pub tree: Tree,
    /// The latest checkpoint by a trusted key.
    pub signed: Option<Checkpoint>,
    /// How many entries at the end nothing vouches for, where it is signatures that are trusted.
    pub unchecked: i64,
    /// The last entry that something kept elsewhere shows not to have been cut.
    pub anchor: Option<i64>,
    /// How many entries `prune` or `erase` has erased the attachments of.
    pub erased: u64,
    pub passkeys: Tally,
}

pub struct Verifier {
    trust: Trust,
    head: Head,
    tree: Tree,
    /// The audit key that the chain is under at this point.
    key: Option<AuditKey>,
    signed: Option<Checkpoint>,
    /// The last entry that `signed` vouches for, which can be the checkpoint's own.
    vouched: i64,
    found_checkpoint: Option<i64>,
    /// Where the hash in `trust.head` was found.
    found_head: Option<i64>,
    erasures: Erasures,
    grants: Grants,
    signatures: Signatures,
}

impl Verifier {
    pub fn new(trust: Trust) -> Self {
        Self {
            signatures: Signatures::new(trust.passkeys.clone()),
            trust,
            head: Head { seq: 0, hash: GENESIS.to_owned() },
            tree: Tree::default(),
            key: None,
            signed: None,
            vouched: 0,
            found_checkpoint: None,
            found_head: None,
            erasures: Erasures::default(),
            grants: Grants::default(),
        }
    }

    /// Goes on from a point that is already vouched for.
    pub fn resume(keys: Keys, head: Head, tree: Tree) -> Self {
        let (grants, signatures) = (Grants::from_the_middle(), Signatures::from_the_middle());
        Self { head, tree, grants, signatures, ..Self::new(keys.into()) }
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
        let line = Line::read(line, seq)
            .and_then(|line| self.check(line))
            .map_err(|cause| Break::new(seq, cause))?;
        if Event::Checkpoint.is(&line.body) {
            let checkpoint = Checkpoint::deserialize(&line.body["checkpoint"]);
            self.meet(
                checkpoint
                    .map_err(|_| Break::new(seq, "its checkpoint does not match its signature"))?,
            )?;
            let is_bare = line.body.as_object().is_some_and(|body| {
                body.len() == CHECKPOINT_FIELDS.len()
                    && CHECKPOINT_FIELDS.iter().all(|it| body.contains_key(*it))
            });
            self.vouched += i64::from(is_bare && self.vouched == seq - 1);
        }
        self.grants.see(&line.body).map_err(|cause| Break::new(seq, cause))?;
        self.signatures.see(&line).map_err(|cause| Break::new(seq, cause))?;
        self.erasures.see(&line.link(seq));
        self.erasures.note_permit(&line, seq);
        if !self.trust.rests_on_signatures() {
            self.erasures.trust_permits();
        }
        if self
            .trust
            .head
            .as_ref()
            .is_some_and(|wanted| wanted.trim().eq_ignore_ascii_case(&line.hash))
        {
            self.found_head = Some(seq);
        }
        self.tree.push(line.leaf());
        self.head = Head { seq, hash: line.hash };
        match self.trust.checkpoint.take_if(|kept| kept.head.seq == seq) {
            Some(kept) => {
                self.found_checkpoint = Some(seq);
                self.trust.check_signer(&kept).and_then(|()| self.meet(kept))
            }
            None => Ok(()),
        }
    }

    /// Checks what can only be known at the end.
    pub fn finish(self) -> Result<Verified, Break> {
        let (next, signed) = (self.head.seq + 1, self.signed.as_ref().map(|it| it.head.seq));
        let fail = |seq, why: &str| Err(Break::new(seq, why));
        let current = self.trust.keys.current.as_ref().map(AuditKey::id);
        if self.head.seq == 0 {
            return fail(1, "the log has no entries");
        }
        if let Some(kept) = &self.trust.checkpoint {
            return fail(
                next,
                &format!(
                    "it is missing, though the checkpoint covers {} entries, so the log was cut short",
                    kept.head.seq
                ),
            );
        }
        if self.trust.head.is_some() && self.found_head.is_none() {
            return fail(
                next,
                "no entry has the hash given with --head, so the log was cut short or rebuilt",
            );
        }
        if !self.trust.public_keys.is_empty() && signed.is_none() {
            return fail(1, "no checkpoint in the log is signed by a key given with --public-key");
        }
        if self.trust.rests_on_signatures() && self.head.is_keyed() && self.found_head > signed {
            return fail(
                next,
                "the entry given with --head is not signed yet, so checking it takes the audit key",
            );
        }
        if current.is_some() && !self.head.is_keyed() {
            return fail(
                1,
                "an audit key is set, but the chain is not keyed, so anyone could have rebuilt it. \
                 If this ledger is older than the key, run `countersign seal`",
            );
        }
        if self.key.is_some_and(|key| Some(key.id()) != current) {
            return fail(
                self.head.seq,
                "it is under a former audit key. After a change of key, run `countersign seal`",
            );
        }
        self.erasures.check()?;
        let unchecked =
            if self.trust.rests_on_signatures() { self.head.seq - self.vouched } else { 0 };
        Ok(Verified {
            unchecked,
            anchor: self.found_head.max(self.found_checkpoint),
            head: self.head,
            tree: self.tree,
            signed: self.signed,
            erased: self.erasures.count,
            passkeys: self.signatures.tally,
        })
    }

    /// Holds a checkpoint against the entries so far.
    fn meet(&mut self, checkpoint: Checkpoint) -> Result<(), Break> {
        if checkpoint.head != self.head || !checkpoint.covers(&self.tree) {
            let sure = self.signed.as_ref().map_or(0, |it| it.head.seq).min(self.head.seq - 1);
            let why = format!(
                "the entries from here to {} are not those that were signed at {:.0}, so the log was changed or rebuilt",
                self.head.seq, checkpoint.at
            );
            return Err(Break::new(sure.max(0) + 1, why));
        }
        if self.trust.public_keys.contains(&checkpoint.key) {
            self.erasures.trust_permits();
            (self.vouched, self.signed) = (checkpoint.head.seq, Some(checkpoint));
        }
        Ok(())
    }

    fn check(&mut self, line: Line) -> Result<Line, String> {
        if line.body["prev"] != self.head.hash {
            return Err("it does not follow from the entry before it".into());
        }
        let is_seal = Event::Sealed.is(&line.body);
        match (self.head.is_keyed(), line.hash.starts_with(KEYED_PREFIX)) {
            (false, false) if entry_hash(&line.canonical_body, None) == line.hash => Ok(()),
            (false, false) => Err("its contents were changed"),
            (true, false) => Err("it is unkeyed, after keyed entries"),
            (false, true) if self.head.seq > 0 && !is_seal => {
                Err("it is keyed, but the unkeyed entries before it were never sealed")
            }
            (_, true) if self.trust.rests_on_signatures() => Ok(()),
            (_, true) => self.check_keyed(&line, is_seal),
        }?;
        line.check_attachments().map(|()| line)
    }

    /// The key changes only at a seal.
    fn check_keyed(&mut self, line: &Line, is_seal: bool) -> Result<(), &'static str> {
        let fits = |key: &&AuditKey| entry_hash(&line.canonical_body, Some(key)) == line.hash;
        let Keys { current, former } = &self.trust.keys;
        if current.is_none() && former.is_empty() {
            return Err(
                "it is keyed, and no audit key is set. Set COUNTERSIGN_AUDIT_KEY or `key` under [audit], or give --public-key",
            );
        }
        if is_seal || self.key.is_none() {
            self.key = current.iter().chain(former).find(fits).cloned();
        } else if self.key.as_ref().filter(fits).is_none() {
            return Err("its contents were changed");
        }
        let unknown = "its contents were changed, or the audit key is wrong. An earlier key goes in `former_keys` under [audit]";
        self.key.as_ref().map(drop).ok_or(unknown)
    }
}
