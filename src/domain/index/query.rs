//! What someone searches for, and the keyed digest under which the index holds it.

use crate::domain::{
    audit::AuditKey,
    values::{digest::sha256, problem::Problem},
};

const MAX_CHARS: usize = 254;
const FIX: &str = "give one whole email address, invoice number or id";

/// One exact value, without spaces.
#[derive(Clone, Debug, PartialEq)]
pub struct SearchTerm {
    lower_case: String,
    /// Letter case is part of some providers' ids.
    pub spelling: String,
}

impl SearchTerm {
    /// Reads a value as a customer has typed it. Anything that could match many people is refused.
    pub fn parse(typed: &str) -> Result<Self, Problem> {
        // This is how a ticket names its sender.
        let sender = typed.trim().strip_suffix('>').and_then(|line| line.split_once('<'));
        let term = Self::of(sender.map_or(typed, |(_, address)| address));
        let is_partial_address = term.lower_case.split_once('@').is_some_and(|(person, host)| {
            person.is_empty() || !host.trim_matches('.').contains('.') || host.contains('@')
        });
        let cause = if term.lower_case.is_empty() {
            "there is nothing to search for"
        } else if term.lower_case.chars().count() > MAX_CHARS {
            "this is too long to be one value"
        } else if term.lower_case.contains(['*', '%', '?']) {
            "a search takes no wildcards"
        } else if is_partial_address {
            "this is not one whole email address"
        } else {
            return Ok(term);
        };
        Err(Problem::new(cause, FIX))
    }

    /// For a value from the provider, which is taken as it is.
    pub fn of(text: &str) -> Self {
        let text = text.replace(char::is_whitespace, "");
        let text = text.trim_matches(['<', '>', '"', '\'', '#', '.', ',', ';']);
        let lower_case = text.to_lowercase().trim_start_matches("mailto:").to_owned();
        Self { lower_case, spelling: text.to_owned() }
    }

    pub fn as_str(&self) -> &str {
        &self.lower_case
    }

    /// Without the audit key, nobody can tell whose address a digest is of.
    pub fn digest(&self, key: Option<&AuditKey>) -> String {
        let text = format!("the index term {}", self.as_str());
        let digest = key.map_or_else(|| sha256(text.as_bytes()), |key| key.vouch_for(&text));
        digest[digest.len() - 24..].to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_as_people_type_it_and_a_pattern_is_refused() {
        let cases = [
            (" Ana@Example.COM ", Some("ana@example.com")),
            ("<mailto:ana@example.com>.", Some("ana@example.com")),
            ("Ana Souza <Ana@example.com>", Some("ana@example.com")),
            ("# INV 1001", Some("inv1001")),
            ("7", Some("7")),
            ("  ", None),
            ("*", None),
            ("INV-%", None),
            ("@example.com", None),
            ("ana@", None),
            ("ana@example", None),
            ("a@x.com, b@x.com", None),
        ];
        for (typed, expected) in cases {
            let term = SearchTerm::parse(typed).ok();
            assert_eq!(term.as_ref().map(SearchTerm::as_str), expected, "{typed}");
        }
    }
}
