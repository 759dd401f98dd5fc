//! Makes untrusted text safe to put before a person.

use std::sync::LazyLock;

use regex::{Captures, Regex};

const QUOTED_CHARS: usize = 80;
/// Indenting can make JSON sixty times as long, so what is longer than this stays on one line.
const MAX_INDENTED_BYTES: usize = 32 << 10;

static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]")
        .expect("the pattern is a constant")
});

/// Spells out line breaks, terminal escapes, and bidirectional and zero-width characters.
/// The escapes are JSON's, so one line of JSON stays the same JSON.
pub fn visible(text: &str) -> String {
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return text.to_owned();
    }
    let escape = |found: &Captures| match &found[0] {
        "\n" => "\\n".to_owned(),
        other => other.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect(),
    };
    HIDDEN.replace_all(text, escape).into_owned()
}

/// Spells out, as JSON would, the characters that could close a code block, mention someone or be
/// read as an entity.
pub fn inert(text: &str) -> String {
    let escapes = [
        ("`", "\\u0060"),
        ("<", "\\u003c"),
        ("&lt;", "\\u0026lt;"),
        ("&gt;", "\\u0026gt;"),
        ("&amp;", "\\u0026amp;"),
    ];
    escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
}

/// At most `limit` characters, with a mark where more were left out.
pub fn clipped(text: &str, limit: usize) -> String {
    match text.char_indices().nth(limit) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// A short quotation, for use inside one of our own sentences.
pub fn quoted(text: &str) -> String {
    visible(&serde_json::Value::from(clipped(text, QUOTED_CHARS)).to_string())
}

/// One of our own clauses, with a capital and a full stop.
pub fn sentence(clause: &str) -> String {
    let clause = clause.trim_end_matches('.');
    // An intent's id, or a tool's name, keeps its spelling.
    if clause.split(' ').next().is_some_and(|word| word.contains('_')) {
        return format!("{clause}.");
    }
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// The first 32 of these hex digits, in the shape of a version 4 UUID.
pub fn as_uuid(hex: &str) -> String {
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..32])
}

/// Indented JSON in which every line break is ours.
pub fn pretty_json(value: &impl serde::Serialize) -> String {
    let mut json = serde_json::to_string(value).unwrap_or_default();
    if json.len() <= MAX_INDENTED_BYTES {
        json = serde_json::to_string_pretty(value).unwrap_or_default();
    }
    json.split('\n').map(visible).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hidden_characters_are_spelt_out() {
        assert_eq!(
            visible("a\n\u{1b}[2J\u{202e}\u{200b}\u{e0041}é"),
            r"a\n\u001b[2J\u202e\u200b\udb40\udc41é"
        );
    }

    #[test]
    fn shown_json_parses_to_the_same_value() {
        let value = serde_json::json!({"note": "pay\u{202e}\u{2028}\u{e0041}\nme"});
        assert_eq!(serde_json::from_str::<serde_json::Value>(&pretty_json(&value)).unwrap(), value);
    }

    #[test]
    fn long_json_does_not_grow() {
        let value =
            (0..60).fold(serde_json::json!(vec![0; 20_000]), |inner, _| serde_json::json!([inner]));
        assert_eq!(pretty_json(&value), value.to_string());
    }

    #[test]
    fn a_quotation_cannot_close_itself() {
        assert_eq!(quoted("a\" is approved"), r#""a\" is approved""#);
    }
}
