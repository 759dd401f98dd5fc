//! A passkey's public half, and the fingerprint by which `gateway.toml` names it.

use std::{fmt, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jiff::Timestamp;

use crate::domain::values::{digest::sha256, parse::serde_as_text, problem::Problem, text::quoted};

/// Bytes as WebAuthn spells them: in base64url, with no padding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Bytes(pub Vec<u8>);

impl FromStr for Bytes {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let problem = |_| Problem::new("this is not base64url", "send the browser's own answer");
        URL_SAFE_NO_PAD.decode(text).map(Self).map_err(problem)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&URL_SAFE_NO_PAD.encode(&self.0))
    }
}
serde_as_text!(Bytes);

/// The SHA-256 of a public key's DER `SubjectPublicKeyInfo`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(String);

impl Fingerprint {
    pub fn of(public_key: &Bytes) -> Self {
        Self(sha256(&public_key.0))
    }
}

impl FromStr for Fingerprint {
    type Err = Problem;

    /// People read it off a phone, so letter case and spaces do not matter.
    fn from_str(text: &str) -> Result<Self, Problem> {
        let typed = String::from_iter(text.split_whitespace()).to_lowercase();
        let digits = typed.trim_start_matches("sha256:");
        if digits.len() != 64 || !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Problem::new(
                format!("{} is not a passkey's fingerprint", quoted(text)),
                "copy all of it from the console's Access page: sha256: and 64 hex digits",
            ));
        }
        Ok(Self(format!("sha256:{digits}")))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
serde_as_text!(Fingerprint);

/// A passkey that was made in the console. It counts only while the policy lists its fingerprint.
#[derive(Clone, Debug)]
pub struct Passkey {
    /// The id by which a browser finds it.
    pub credential: Bytes,
    pub public_key: Bytes,
    pub made_by: String,
    pub made_at: Timestamp,
}

impl Passkey {
    pub fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.public_key)
    }
}
