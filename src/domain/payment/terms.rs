//! The terms under which the ledger indexes an intent, for `find` and for `first_time`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::intent::Intent;
use crate::domain::{
    call::{Request, facts::Sale},
    values::{
        digest::sha256,
        json::scalar_text,
        money::{Currency, Money},
    },
};

/// Terms and queries are both cut to this length.
pub const MAX_TERM_CHARS: usize = 32;
/// A shorter query finds only the start of a name.
const SHORTEST_PART: usize = 3;
/// Further words of a search are not looked at.
const MAX_WORDS: usize = 8;
const MAX_INDEXED_CHARS: usize = 128;
/// Further arguments of a call never become known, so a rule about one always asks.
const MAX_KNOWN_VALUES: usize = 64;

/// Its number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    /// It matches by its start, and may be personal.
    Text = 0,
    /// An amount, or an id with both cases of letter.
    Exact = 1,
    /// The digest of one argument of a confirmed call.
    Known = 2,
}

pub type Terms = BTreeSet<(Field, String)>;

/// Leaves only unaccented small letters and digits.
fn folded(text: &str) -> String {
    let plain = deunicode::deunicode(text).to_lowercase();
    plain.chars().filter(char::is_ascii_alphanumeric).take(MAX_INDEXED_CHARS).collect()
}

fn cut(text: &str) -> String {
    text.chars().take(MAX_TERM_CHARS).collect()
}

/// `40`, `40.0` and `40.00` are one term.
fn amount_term(decimal: &str) -> String {
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    format!("{}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0'))
}

/// What one piece of a search can match.
#[derive(Debug, PartialEq)]
pub struct Sought {
    /// The starts of text terms. German writes `ü` as `ue` too, so there can be several.
    pub starts: BTreeSet<String>,
    pub exact: String,
}

/// Whether it is a number with at most a currency beside it, and not a name or a reference.
fn is_amount(typed: &str) -> bool {
    let letters = String::from_iter(typed.chars().filter(|c| c.is_alphabetic()));
    let number = typed.trim_matches(|c: char| !c.is_ascii_digit());
    let is_currency = letters.parse::<Currency>().is_ok() && !typed.contains(['-', '#', '/']);
    !number.is_empty()
        && (letters.is_empty() || is_currency)
        && number.chars().all(|c| c.is_ascii_digit() || ".,' ".contains(c))
}

/// The words of a search that must all fit, if it has several and is not one amount.
pub fn words_of(typed: &str) -> Vec<&str> {
    let has_text = |word: &&str| word.contains(char::is_alphanumeric);
    let mut words = Vec::from_iter(typed.split_whitespace().filter(has_text));
    let is_code = |word: &str| word.parse::<Currency>().is_ok() && word == word.to_uppercase();
    words.retain(|word| !is_code(word));
    words.truncate(MAX_WORDS);
    if is_amount(typed) || words.len() < 2 { Vec::new() } else { words }
}

pub fn of_query(typed: &str) -> Sought {
    let (number, is_amount) = (typed.trim_matches(|c: char| !c.is_ascii_digit()), is_amount(typed));
    let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
    let exact = match number.rsplit_once(['.', ',']) {
        _ if !is_amount => cut(&folded(typed)),
        // Three digits after the only kind of mark are taken as thousands.
        Some((whole, fraction)) if fraction.len() != 3 => {
            amount_term(&format!("{}.{fraction}", digits(whole)))
        }
        _ => amount_term(&digits(number)),
    };
    let is_only_amount =
        is_amount && !typed.chars().any(char::is_alphabetic) && typed.trim() != digits(typed);
    let is_reference = typed.contains(['-', '#', '/']);
    let respell = |from: [&str; 3], to: [&str; 3]| {
        from.into_iter()
            .zip(to)
            .fold(typed.to_lowercase(), |text, (from, to)| text.replace(from, to))
    };
    let (umlauts, pairs) = (["ä", "ö", "ü"], ["ae", "oe", "ue"]);
    let spellings = [typed.to_owned(), respell(umlauts, pairs), respell(pairs, umlauts)];
    let starts = spellings.iter().map(|text| cut(&folded(text)));
    let starts = starts.filter(|it| !it.is_empty() && (!is_only_amount || is_reference)).collect();
    Sought { starts, exact }
}

impl Intent {
    pub fn search_terms(&self) -> Terms {
        let (Sale { name, email, order, invoice, .. }, request) = (self.sale(), &self.request);
        let recipient =
            request.call.resolved.get("recipient").and_then(scalar_text).map(Into::into);
        let mut terms = Terms::from_iter(order.map(|it| (Field::Text, cut(&folded(&it)))));
        for text in [name, email, invoice, recipient].iter().flatten().map(|it: &String| folded(it))
        {
            let starts = 0..=text.len().saturating_sub(SHORTEST_PART);
            terms.extend(starts.map(|start| (Field::Text, cut(&text[start..]))));
        }
        let amounts = [request.amount, request.original.as_ref().map(|it| it.amount)];
        terms.extend(
            amounts
                .into_iter()
                .flatten()
                .map(Money::decimal)
                .map(|it| (Field::Exact, amount_term(&it))),
        );
        let is_mixed =
            |id: &&str| id.contains(char::is_lowercase) && id.contains(char::is_uppercase);
        let ids = [self.provider_id.as_deref(), request.customer()].into_iter().flatten();
        terms.extend(ids.filter(is_mixed).map(|id| (Field::Exact, cut(&folded(id)))));
        terms
    }
}

impl Request {
    /// The value is taken exactly as it is, so that nothing which only looks alike passes for it.
    pub fn known_term(&self, path: &str, value: &str) -> String {
        let scope =
            (self.account.environment, &self.call.upstream, &self.call.tool, &self.operation);
        sha256(serde_json::json!([scope, path, value]).to_string().as_bytes())
            [7..7 + MAX_TERM_CHARS]
            .to_owned()
    }

    /// What becomes known once this call is confirmed.
    pub fn known_terms(&self) -> Terms {
        self.known_terms_where(|_| true)
    }

    /// The outermost arguments come first.
    pub fn known_terms_where(&self, is_wanted: impl Fn(&str) -> bool) -> Terms {
        let (mut terms, mut rest) = (
            Terms::new(),
            std::collections::VecDeque::from([(String::new(), &self.call.arguments)]),
        );
        while let Some((path, value)) = rest.pop_front().filter(|_| terms.len() < MAX_KNOWN_VALUES)
        {
            match value {
                Value::Object(fields) => {
                    rest.extend(fields.iter().map(|(key, it)| (format!("{path}.{key}"), it)))
                }
                Value::Array(items) => {
                    rest.extend(items.iter().enumerate().map(|(n, it)| (format!("{path}.{n}"), it)))
                }
                Value::Null => {}
                _ => {
                    terms.extend(scalar_text(value).filter(|it| is_wanted(it)).map(|it| {
                        (Field::Known, self.known_term(path.get(1..).unwrap_or(""), &it))
                    }))
                }
            }
        }
        terms
    }
}
