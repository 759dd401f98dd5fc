//! Whatever is read as an amount is exact, and reads back the same.
#![no_main]

// The crate exports no library, so each target compiles the pure core in.
#[allow(dead_code, unused_imports)]
#[path = "../src/domain/mod.rs"]
mod domain;

use domain::values::{money, parse};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let digits =
        |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "").trim_matches('0').to_owned();
    let currencies = ["USD", "JPY", "BHD"].map(|code| code.parse().unwrap());
    let decimals = currencies.map(|currency| money::Money::from_decimal(text, currency));
    for amount in decimals.into_iter().chain([text.parse()]).flatten() {
        assert!((0..1_000_000_000_000).contains(&amount.minor()) && !text.contains('-'));
        assert_eq!(digits(&amount.minor().to_string()), digits(text));
        assert_eq!(amount.to_string().parse::<money::Money>().unwrap(), amount);
    }
    let _ = serde_json::from_str::<money::Limit>(text);
    if let Ok(period) = text.parse::<parse::Period>() {
        let _ = (period.to_string(), period.before(jiff::Timestamp::UNIX_EPOCH));
    }
});
