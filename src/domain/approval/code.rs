//! One-time codes: 60 bits, as twelve characters of Crockford's base 32.

use std::fmt;

use subtle::ConstantTimeEq;

use crate::domain::{
    payment::{
        intent::Shown,
        intent_id::{ALPHABET, IntentId},
    },
    values::digest::sha256,
};

const LENGTH: usize = 12;
const MAX_TYPED_CHARS: usize = 64;

/// This many wrong codes end a decision.
pub const MAX_TRIES: u32 = 5;

/// A code in the clear. It has no `Display` or `Serialize`, so it cannot slip into a log.
#[derive(Clone)]
pub struct Code(String);

impl Code {
    pub fn from_random(bytes: [u8; LENGTH]) -> Self {
        Self(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
    }

    /// Forgives letter case, dashes, spaces, quotes, O for 0, and I or L for 1.
    pub fn from_typed(typed: &str) -> Self {
        let symbols = typed.chars().take(MAX_TYPED_CHARS).filter(|c| c.is_alphanumeric());
        let normal = symbols.map(|symbol| match symbol.to_ascii_uppercase() {
            'O' => '0',
            'I' | 'L' => '1',
            other => other,
        });
        Self(normal.collect())
    }

    /// The code as a person reads it: `7KQ2-M9XD-04TB`.
    pub fn reveal(&self) -> String {
        let symbols: Vec<char> = self.0.chars().collect();
        symbols.chunks(4).map(String::from_iter).collect::<Vec<_>>().join("-")
    }

    /// Covers the question too, so that a digest copied to another question matches nothing.
    fn digest(&self, salt: &str, question: &Question) -> String {
        let mut hasher = blake3::Hasher::new_derive_key("countersign one-time code");
        hasher.update(format!("{salt}\n{question}\n{}", self.0).as_bytes());
        hasher.finalize().to_hex().to_string()
    }
}

/// The one decision that a code can make.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    Approve(IntentId),
    /// The set that has this key.
    ApproveSet(String),
    Resolve(IntentId),
    /// The halt on this agent, or on all.
    Resume(Option<String>),
    /// This agent's breaker.
    ClearBreaker(String),
}

/// The ledger files codes under this text.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Approve(id) => write!(f, "approve {id}"),
            Self::ApproveSet(key) => write!(f, "batch {key}"),
            Self::ClearBreaker(agent) => write!(f, "clear breaker {agent}"),
            Self::Resolve(id) => write!(f, "resolve {id}"),
            Self::Resume(agent) => write!(f, "resume {}", agent.as_deref().unwrap_or_default()),
        }
    }
}

/// The codes that are out for one question.
#[derive(Clone, Debug)]
pub struct Codes {
    pub question: Question,
    pub sent: Vec<SentCode>,
    pub wrong_tries: u32,
}

impl Codes {
    /// What the message displayed whose buttons carry `card`.
    pub fn shown_on(&self, card: &str) -> Option<Vec<Shown>> {
        self.sent.iter().find(|sent| sent.card() == card).map(SentCode::displayed)
    }
}

/// What the ledger keeps of a code that it has sent.
#[derive(Clone, Debug)]
pub struct SentCode {
    pub salt: String,
    pub digest: String,
    pub channel: String,
    /// What the code's message displayed, as a JSON list of `Shown`.
    pub shown: String,
    /// The question has changed, or a first approver has answered it.
    pub is_spent: bool,
}

impl SentCode {
    pub fn new(
        code: &Code,
        question: &Question,
        salt: String,
        channel: &str,
        shown: String,
    ) -> Self {
        let digest = Self::bind(&code.digest(&salt, question), &shown);
        Self { salt, digest, channel: channel.to_owned(), shown, is_spent: false }
    }

    /// A record that cannot be read shows nothing, and so approves nothing.
    pub fn displayed(&self) -> Vec<Shown> {
        serde_json::from_str(&self.shown).unwrap_or_default()
    }

    /// Ties a code to what was shown with it. Without the code, nobody can tie it to anything else.
    pub fn bind(digest_of_code: &str, shown: &str) -> String {
        sha256(format!("{digest_of_code}\n{shown}").as_bytes())
    }

    pub fn is(&self, code: &Code, question: &Question) -> bool {
        let digest = Self::bind(&code.digest(&self.salt, question), &self.shown);
        digest.as_bytes().ct_eq(self.digest.as_bytes()).into()
    }

    /// Names the code's message and what it displayed. The message's buttons carry this.
    pub fn card(&self) -> String {
        let digest = blake3::hash(format!("{}\n{}", self.salt, self.shown).as_bytes());
        digest.as_bytes()[..12]
            .iter()
            .fold(0, |number, byte| number << 8 | u128::from(*byte))
            .to_string()
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Code(…)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_code_is_forgiving_to_type_and_fits_one_decision() {
        let code = Code::from_random([0, 1, 10, 11, 32, 33, 31, 255, 2, 3, 4, 5]);
        assert_eq!(code.reveal(), "01AB-01ZZ-2345");
        let question = Question::Resume(None);
        let sent = SentCode::new(&code, &question, "salt".into(), "slack", "[]".into());
        for typed in ["01AB-01ZZ-2345", "oLab oizz 2345", "`01ab01zz2345`\n", "01AB–01ZZ–2345"]
        {
            assert!(sent.is(&Code::from_typed(typed), &question), "{typed}");
        }
        for typed in ["", "01AB-01ZZ-2346", "01AB-01ZZ-23455"] {
            assert!(!sent.is(&Code::from_typed(typed), &question), "{typed}");
        }
        assert!(!sent.is(&code, &Question::Resume(Some("support".into()))));
        let edited = SentCode { shown: "[{}]".into(), ..sent.clone() };
        assert!(!edited.is(&code, &question));
        assert_ne!(edited.card(), sent.card());
    }
}
