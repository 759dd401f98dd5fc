//! A typed code matches only if it has the code's own symbols, in their order.
#![no_main]

// The crate exports no library, so each target compiles the pure core in.
#[allow(dead_code, unused_imports)]
#[path = "../src/domain/mod.rs"]
mod domain;

use std::sync::LazyLock;

use domain::{IntentId, approval::code};

static SYMBOLS: LazyLock<regex::Regex> = LazyLock::new(|| {
    regex::Regex::new(r"(?si)[0o].*[1il].*a.*b.*[0o].*[1il].*z.*z.*2.*3.*4.*5").unwrap()
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let code = code::Code::from_random([0, 1, 10, 11, 32, 33, 31, 255, 2, 3, 4, 5]);
    let question = code::Question::Resume(None);
    let sent = code::SentCode::new(&code, &question, "salt".into(), "slack", String::new());
    // The second is one that the fuzzer can reach: the right code, with its text in the middle.
    for text in [text, &format!("01AB-01{text}ZZ-2345")] {
        let typed = code::Code::from_typed(text);
        let matches = sent.is(&typed, &question);
        assert_eq!(matches, typed.reveal() == code.reveal());
        assert!(!matches || SYMBOLS.is_match(text));
    }
    if let Ok(id) = text.parse::<IntentId>() {
        assert!(id.as_str().len() == 19 && id.as_str().eq_ignore_ascii_case(text.trim()));
    }
});
