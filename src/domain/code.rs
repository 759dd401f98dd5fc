//! One-time codes: 60 bits, as twelve characters of Crockford's base 32.

use std::fmt;

use subtle::ConstantTimeEq;

pub const ALPHABET: &[u8; 32] = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ";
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

    /// Covers the decision too, so that a digest copied to another decision matches nothing.
    pub fn digest(&self, salt: &str, decision: &str) -> String {
        let mut hasher = blake3::Hasher::new_derive_key("countersign one-time code");
        hasher.update(format!("{salt}\n{decision}\n{}", self.0).as_bytes());
        hasher.finalize().to_hex().to_string()
    }

    pub fn matches(&self, salt: &str, decision: &str, digest: &str) -> bool {
        self.digest(salt, decision).as_bytes().ct_eq(digest.as_bytes()).into()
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
        let digest = code.digest("salt", "one");
        for typed in ["01AB-01ZZ-2345", "oLab oizz 2345", "`01ab01zz2345`\n", "01AB–01ZZ–2345"]
        {
            assert!(Code::from_typed(typed).matches("salt", "one", &digest), "{typed}");
        }
        for typed in ["", "01AB-01ZZ-2346", "01AB-01ZZ-23455"] {
            assert!(!Code::from_typed(typed).matches("salt", "one", &digest), "{typed}");
        }
        assert!(!code.matches("salt", "another", &digest));
    }
}
