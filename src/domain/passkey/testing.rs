//! A device in software, for the tables of the core.

use ring::signature::{Ed25519KeyPair, KeyPair};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Assertion, Bytes, Fingerprint};

pub const ORIGIN: &str = "https://pay.example.com";
/// The DER that comes before an Ed25519 key in a `SubjectPublicKeyInfo`.
const ED25519_PREFIX: &str = "302a300506032b6570032100";

pub struct Device {
    pub seed: u8,
    pub origin: &'static str,
    pub site: &'static str,
    pub flags: u8,
    pub kind: &'static str,
}

impl Device {
    pub fn new(seed: u8) -> Self {
        Self { seed, origin: ORIGIN, site: "pay.example.com", flags: 0x05, kind: "webauthn.get" }
    }

    fn pair(&self) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[self.seed; 32]).unwrap()
    }

    pub fn public_key(&self) -> Bytes {
        Bytes([&hex::decode(ED25519_PREFIX).unwrap(), self.pair().public_key().as_ref()].concat())
    }

    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.public_key())
    }

    pub fn sign(&self, challenge: &Bytes) -> Assertion {
        let client = json!({"type": self.kind, "challenge": challenge, "origin": self.origin});
        let client = client.to_string().into_bytes();
        let data = [Sha256::digest(self.site).as_slice(), &[self.flags, 0, 0, 0, 0]].concat();
        let signature = self.pair().sign(&[&data, Sha256::digest(&client).as_slice()].concat());
        Assertion {
            public_key: self.public_key(),
            authenticator_data: Bytes(data),
            client_data: Bytes(client),
            signature: Bytes(signature.as_ref().to_vec()),
        }
    }
}
