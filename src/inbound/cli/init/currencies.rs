//! Writes the first configuration in a shop's own currencies.

use regex::{Captures, Regex};

use crate::config::paypal_currencies;
use crate::domain::{Currency, List, Money, Problem};
use crate::inbound::cli::setup::provider::ProviderName;
use crate::inbound::cli::usage_error;

/// Where a unit is worth far less than a dollar, the amounts are this many times larger. Each factor
/// is below the exchange rate, so that the first limits err on the strict side.
const FACTORS: [(&str, i64); 13] = [
    ("CLP", 100),
    ("CZK", 10),
    ("HUF", 100),
    ("INR", 10),
    ("ISK", 100),
    ("JPY", 100),
    ("KRW", 1000),
    ("MXN", 10),
    ("PHP", 10),
    ("RUB", 10),
    ("THB", 10),
    ("TWD", 10),
    ("UGX", 1000),
];

pub fn parse(typed: &str) -> Result<List<Currency>, Problem> {
    let mut currencies = Vec::new();
    for code in typed.split([',', ';', ' ']).filter(|code| !code.is_empty()) {
        let currency: Currency = code.parse()?;
        if !currencies.contains(&currency) {
            currencies.push(currency);
        }
    }
    if currencies.is_empty() {
        return Err(Problem::new("no currency is named", "write their codes, as in USD,EUR"));
    }
    Ok(List(currencies))
}

/// The shipped file, with each amount in every one of these currencies.
pub fn starter(provider: ProviderName, currencies: &[Currency]) -> anyhow::Result<String> {
    let is_refused =
        |it: &&Currency| provider == ProviderName::Paypal && !paypal_currencies().contains(it);
    if let Some(currency) = currencies.iter().find(is_refused) {
        let cause = format!("PayPal does not take {currency}");
        anyhow::bail!(usage_error(&cause, "name the currencies that your customers pay in"));
    }
    let in_dollars = Regex::new(r#""(\d+)\.00 USD""#).expect("the pattern is a constant");
    let in_each = |found: &Captures| {
        let amounts = currencies.iter().filter_map(|currency| {
            let factor = FACTORS.iter().find(|(code, _)| *code == currency.code());
            let units = found[1].parse::<i64>().ok()? * factor.map_or(1, |(_, factor)| *factor);
            Some(format!("\"{}\"", Money::from_decimal(&units.to_string(), *currency).ok()?))
        });
        let list = Vec::from_iter(amounts).join(", ");
        if currencies.len() == 1 { list } else { format!("[{list}]") }
    };
    Ok(in_dollars.replace_all(&provider.starter(), in_each).into_owned())
}
