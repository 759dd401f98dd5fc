//! An intent's id.

use std::{fmt, str::FromStr};

use jiff::Timestamp;

use crate::domain::values::{parse::serde_as_text, problem::Problem, text::quoted};

/// Crockford's base 32, which has no letters that are mistaken for digits.
pub const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";

/// `cs_`, six symbols of the time and 50 random bits.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IntentId(String);

impl IntentId {
    /// Ids of one moment sit together in the ledger's indexes, so a commit writes fewer pages.
    pub fn new(now: Timestamp, random: [u8; 10]) -> Self {
        let time =
            (1..=6).rev().map(|place| (now.as_millisecond() >> (5 * place)).to_le_bytes()[0]);
        let symbols = time.chain(random).map(|byte| char::from(ALPHABET[usize::from(byte % 32)]));
        Self(format!("cs_{}", String::from_iter(symbols).to_ascii_lowercase()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for IntentId {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let id = text.trim().to_ascii_lowercase();
        match id.strip_prefix("cs_") {
            Some(rest) if rest.len() == 16 && rest.bytes().all(|b| b.is_ascii_alphanumeric()) => {
                Ok(Self(id))
            }
            _ => Err(Problem::new(
                format!("{} is not an intent's id", quoted(text)),
                "an id is cs_ and 16 letters and digits",
            )),
        }
    }
}

impl fmt::Display for IntentId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
serde_as_text!(IntentId);
