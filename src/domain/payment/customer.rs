//! Tells which of the ledger's records are about one customer, for an export or an erasure.

use std::collections::BTreeSet;

use serde_json::Value;

use super::intent::Intent;

/// One person, as far as the ledger's records have revealed them. Everything is in lower case.
///
/// A name never counts, since two people can share one and an erasure cannot be undone.
#[derive(Clone, Debug, PartialEq)]
pub struct Customer {
    given: String,
    /// Their addresses and ids. A word that was merely typed is not one, or it could match anything.
    identifiers: BTreeSet<String>,
    payments: BTreeSet<String>,
    /// Other customers' addresses that have one of theirs inside, as `maria-ana@` has `ana@`.
    neighbours: BTreeSet<String>,
}

impl Customer {
    /// `who` is an email address or a payer id.
    pub fn new(who: &str) -> Self {
        let given = who.trim().to_lowercase();
        let identifiers = given.contains('@').then(|| given.clone()).into_iter().collect();
        Self { given, identifiers, payments: BTreeSet::new(), neighbours: BTreeSet::new() }
    }

    pub fn identifiers(&self) -> impl Iterator<Item = &str> {
        self.identifiers.iter().map(String::as_str)
    }

    /// Whether this address or id is theirs.
    pub fn is(&self, who: &str) -> bool {
        let who = who.trim().to_lowercase();
        who == self.given || self.identifiers.contains(&who)
    }

    pub fn add_payment(&mut self, id: &str) {
        self.payments.insert(id.to_lowercase());
    }

    /// Takes over the other address or id under which the provider has named them, and notes who is
    /// someone else.
    pub fn learn_from(&mut self, intent: &Intent) {
        let email = intent.sale().email;
        let names = Vec::from_iter(intent.request.customer().into_iter().chain(email.as_deref()));
        if names.iter().any(|name| self.is(name)) {
            // An id with a colon is a digest of a card, which two people can happen to share.
            let own = names.iter().filter(|name| !name.contains(':') && !name.trim().is_empty());
            self.identifiers.extend(own.map(|name| name.trim().to_lowercase()));
            self.payments.extend(intent.request.subject().map(|id| id.to_lowercase()));
        }
        for name in names.into_iter().chain(intent.request.bound_to.as_deref()) {
            if !self.is(name) && self.is_named_in_text(name) {
                self.neighbours.insert(name.trim().to_lowercase());
            }
        }
    }

    /// Whether the call is on their payment, or came from their conversation.
    pub fn owns(&self, intent: &Intent) -> bool {
        let request = &intent.request;
        let email = intent.sale().email;
        let names = [request.customer(), email.as_deref(), request.bound_to.as_deref()];
        let targets = [request.subject(), request.target.clone()];
        names.into_iter().flatten().any(|name| self.is(name))
            || targets.iter().flatten().any(|id| self.payments.contains(&id.to_lowercase()))
    }

    /// Whether an exported entry has attachments that are about them.
    pub fn is_in_entry(&self, entry: &Value) -> bool {
        let attached = &entry["attached"];
        let is_their_payment = |id: &str| self.payments.contains(&id.to_lowercase());
        !attached.is_null()
            && (attached["customer"]["value"].as_str().is_some_and(|who| self.is(who))
                || entry["target"].as_str().is_some_and(is_their_payment)
                || self.is_named_in(attached))
    }

    pub fn is_named_in(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.is_named_in_text(text),
            Value::Array(items) => items.iter().any(|item| self.is_named_in(item)),
            Value::Object(fields) => fields
                .iter()
                .any(|(name, field)| self.is_named_in_text(name) || self.is_named_in(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => false,
        }
    }

    pub fn is_named_in_text(&self, text: &str) -> bool {
        // A provider's answer is JSON inside a string, where a line break is spelt out.
        let text = text.to_lowercase().replace("\\n", " ").replace("%40", "@");
        let others = self.neighbours.iter().filter(|address| !self.is(address));
        let text = others.fold(text, |text, address| text.replace(address, " "));
        self.identifiers.iter().any(|identifier| {
            text.match_indices(identifier).any(|(start, _)| {
                !goes_on(text[..start].chars().rev())
                    && !goes_on(text[start + identifier.len()..].chars())
            })
        })
    }
}

/// Whether these characters, read away from a match, make it part of a longer address or id.
fn goes_on(mut beyond: impl Iterator<Item = char>) -> bool {
    match beyond.next() {
        Some('.') => beyond.next().is_some_and(char::is_alphanumeric),
        next => next.is_some_and(char::is_alphanumeric),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_in_any_text_but_not_inside_another() {
        let cases = [
            ("ana@example.com", true),
            ("Write to <Ana@Example.com>.", true),
            ("She is ana@example.com.", true),
            ("refund-ana@example.com-2", true),
            (r#"{"note":"from\nana@example.com"}"#, true),
            ("?email=ana%40example.com", true),
            ("joana@example.com, ana@example.com", true),
            ("joana@example.com", false),
            ("maria.ana@example.com", false),
            ("ana@example.com.br", false),
            ("ana@example.community", false),
        ];
        for (text, expected) in cases {
            assert_eq!(Customer::new("ANA@example.com").is_named_in_text(text), expected, "{text}");
        }
    }

    #[test]
    fn a_word_that_no_record_has_as_a_customer_matches_no_text() {
        assert!(!Customer::new("usd").is_named_in_text("25.00 USD"));
    }
}
