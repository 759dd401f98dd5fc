//! Verifies a WebAuthn assertion. The cryptography is `ring`'s, which `webpki` reaches from a DER key.

use rustls_pki_types::SubjectPublicKeyInfoDer;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use url::Url;
use webpki::{RawPublicKeyEntity, ring};

use super::key::Bytes;

/// The flags for "user present" and "user verified", in the byte after the site's digest.
const PRESENT_AND_VERIFIED: u8 = 0x01 | 0x04;

/// Why a signature does not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the passkey's answer cannot be read")]
    Unreadable,
    #[error("the signature was made for another request")]
    OtherChallenge,
    #[error("the signature was made on another site than the console")]
    OtherOrigin,
    #[error("the device did not check a fingerprint, face or PIN")]
    NotVerified,
    #[error("the signature is not that passkey's")]
    BadSignature,
    #[error("what was signed is not this decision on this call")]
    OtherDecision,
    #[error("the time for signing had run out")]
    Late,
}

/// A web origin on which passkeys work: a domain over HTTPS, or `localhost`.
#[derive(Clone, Debug, PartialEq)]
pub struct Origin(Url);

impl Origin {
    pub fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        let is_secure = url.scheme() == "https" || url.domain() == Some("localhost");
        (is_secure && url.domain().is_some()).then_some(Self(url))
    }

    pub fn text(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    /// WebAuthn's relying party id.
    pub fn site(&self) -> &str {
        self.0.domain().unwrap_or_default()
    }
}

/// What a device answered, untouched, with the key that it is said to be from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assertion {
    pub public_key: Bytes,
    pub authenticator_data: Bytes,
    pub client_data: Bytes,
    pub signature: Bytes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
}

impl Assertion {
    pub fn verify(&self, origin: &Origin, challenge: &Bytes) -> Result<(), Flaw> {
        let client: ClientData =
            serde_json::from_slice(&self.client_data.0).map_err(|_| Flaw::Unreadable)?;
        let Some((site, [flags, _, _, _, _, ..])) = self.authenticator_data.0.split_at_checked(32)
        else {
            return Err(Flaw::Unreadable);
        };
        if client.r#type != "webauthn.get" || client.challenge != challenge.to_string() {
            return Err(Flaw::OtherChallenge);
        }
        let is_our_site = site == Sha256::digest(origin.site()).as_slice();
        if client.origin != origin.text() || client.cross_origin || !is_our_site {
            return Err(Flaw::OtherOrigin);
        }
        if flags & PRESENT_AND_VERIFIED != PRESENT_AND_VERIFIED {
            return Err(Flaw::NotVerified);
        }
        self.verify_signature()
    }

    /// An algorithm accepts only keys of its own kind, so the key picks one of the three.
    fn verify_signature(&self) -> Result<(), Flaw> {
        let encoded = SubjectPublicKeyInfoDer::from(self.public_key.0.as_slice());
        let key = RawPublicKeyEntity::try_from(&encoded).map_err(|_| Flaw::Unreadable)?;
        let client_digest = Sha256::digest(&self.client_data.0);
        let message = [&self.authenticator_data.0, client_digest.as_slice()].concat();
        [ring::ECDSA_P256_SHA256, ring::ED25519, ring::RSA_PKCS1_2048_8192_SHA256]
            .into_iter()
            .find_map(|kind| key.verify_signature(kind, &message, &self.signature.0).ok())
            .ok_or(Flaw::BadSignature)
    }

    pub fn is_public_key(bytes: &Bytes) -> bool {
        RawPublicKeyEntity::try_from(&SubjectPublicKeyInfoDer::from(bytes.0.as_slice())).is_ok()
    }
}
