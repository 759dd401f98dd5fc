//! Checkpoints: the chain's head under an Ed25519 signature, as one line that can live anywhere.

use std::{fmt, str::FromStr, sync::Arc};

use jiff::Timestamp;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

use super::{Head, Keys, Tree, from_hex, tree::Digest};
use crate::domain::values::{parse::serde_as_text, problem::Problem};

const LABEL: &str = "countersign-checkpoint-1";
const PUBLIC_PREFIX: &str = "ed25519:";
/// The prefixes differ, so that the two halves of a key cannot be mistaken for each other.
const SECRET_PREFIX: &str = "ed25519-secret:";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub head: Head,
    pub at: Timestamp,
    root: Digest,
    pub key: PublicKey,
    signature: [u8; 64],
}

impl Checkpoint {
    pub fn covers(&self, tree: &Tree) -> bool {
        u64::try_from(self.head.seq) == Ok(tree.size()) && self.root == tree.root()
    }

    fn message(&self) -> String {
        format!(
            "{LABEL} {} {:.3} {} {} {}",
            self.head.seq, self.at, self.head.hash, self.root, self.key
        )
    }
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.message(), hex::encode(self.signature))
    }
}

/// Finds the last checkpoint in a text such as a pasted message. Only one whose signature holds
/// under its own key is read; whether that key is trusted is the verifier's question.
impl FromStr for Checkpoint {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let read = || {
            let mut words = text.rsplit_once(LABEL)?.1.split_whitespace();
            let (seq, at) =
                (words.next()?.parse().ok().filter(|seq| *seq > 0)?, words.next()?.parse().ok()?);
            let head = Head { seq, hash: words.next()?.to_owned() };
            let (root, key) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
            Some(Self { head, at, root, key, signature: from_hex(words.next()?.get(..128)?)? })
        };
        let fix = format!("copy the whole line, from {LABEL} to the end of its signature");
        let checkpoint =
            read().ok_or_else(|| Problem::new("this is not a whole checkpoint", &fix))?;
        let verified = UnparsedPublicKey::new(&ED25519, checkpoint.key.0)
            .verify(checkpoint.message().as_bytes(), &checkpoint.signature);
        verified
            .map(|()| checkpoint)
            .map_err(|_| Problem::new("this checkpoint does not match its signature", fix))
    }
}
serde_as_text!(Checkpoint);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey([u8; 32]);

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC_PREFIX}{}", hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let cause = if text.contains(SECRET_PREFIX) {
            "this is the secret half of the key"
        } else {
            "this is not a public key"
        };
        let key = text.trim().to_ascii_lowercase().strip_prefix(PUBLIC_PREFIX).and_then(from_hex);
        key.map(Self).ok_or_else(|| {
            Problem::new(
                cause,
                format!("give the {PUBLIC_PREFIX}… line that `countersign keygen` printed"),
            )
        })
    }
}

#[derive(Clone)]
pub struct Signer(Arc<Ed25519KeyPair>);

impl Signer {
    pub fn secret_text(seed: [u8; 32]) -> String {
        format!("{SECRET_PREFIX}{}", hex::encode(seed))
    }

    pub fn from_secret_text(text: &str) -> Result<Self, Problem> {
        let seed = text.strip_prefix(SECRET_PREFIX).and_then(from_hex::<32>);
        let pair = seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok());
        pair.map(|pair| Self(pair.into())).ok_or_else(|| {
            Problem::new("this is not a signing key", "make one with `countersign keygen`")
        })
    }

    pub fn public_key(&self) -> PublicKey {
        let mut key = [0; 32];
        key.copy_from_slice(self.0.public_key().as_ref());
        PublicKey(key)
    }

    pub fn sign(&self, head: Head, tree: &Tree, now: Timestamp) -> Checkpoint {
        let at = Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now);
        let mut checkpoint =
            Checkpoint { head, at, root: tree.root(), key: self.public_key(), signature: [0; 64] };
        let signature = self.0.sign(checkpoint.message().as_bytes());
        checkpoint.signature.copy_from_slice(signature.as_ref());
        checkpoint
    }
}

/// What it takes to verify a chain, and then to sign it.
#[derive(Clone)]
pub struct CheckpointSigner {
    pub signer: Signer,
    pub keys: Keys,
}
