//! Finds a call's amount and reads it strictly.

use serde::Deserialize;
use serde_json::Value;

use super::Profile;
use crate::domain::values::{
    json::Path,
    money::{Currency, Money},
    problem::Problem,
    text::quoted,
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AmountSpec {
    value: Path,
    /// If this is left out, the upstream's `currency` in `gateway.toml` is used.
    currency: Option<Path>,
    /// The value is a whole number of minor units, such as cents.
    #[serde(default)]
    minor: bool,
}

impl AmountSpec {
    /// The arguments with another amount, written in the form that they had.
    pub fn write(
        &self,
        arguments: &Value,
        amount: Money,
        profile: &Profile,
    ) -> Result<Value, Problem> {
        let text = match amount.decimal() {
            _ if self.minor => amount.minor().to_string(),
            decimal if profile.whole_currencies.contains(&amount.currency()) => {
                without_zero_decimals(decimal)
            }
            decimal => decimal,
        };
        let is_number = self.value.find(arguments).map_or(self.minor, Value::is_number);
        let value =
            text.parse().ok().filter(|_| is_number).map_or(Value::String(text), Value::Number);
        let mut written = arguments.clone();
        self.value.set(&mut written, value);
        self.currency
            .iter()
            .for_each(|path| _ = path.set(&mut written, amount.currency().code().into()));
        let unwritable =
            Problem::new("this call's amount cannot be changed", "approve it or deny it");
        (self.read(&written, profile)? == Some(amount)).then_some(written).ok_or(unwritable)
    }

    /// `None` when the call leaves the amount out, which is not the same as zero.
    pub fn read(&self, arguments: &Value, profile: &Profile) -> Result<Option<Money>, Problem> {
        if self.value.find(arguments).is_none() {
            return Ok(None);
        }
        let at = |path: &Path, problem: Problem| {
            Problem::new(format!("{path}: {}", problem.cause), problem.fix)
        };
        let unnamed = || {
            Problem::new(
                "this call names no currency",
                "set currency for its upstream in gateway.toml",
            )
        };
        let currency = match &self.currency {
            Some(path) => accepted_currency(&path.text(arguments).unwrap_or_default(), profile)
                .map_err(|why| at(path, why))?,
            None => profile.currency.ok_or_else(unnamed)?,
        };
        let text = self.value.text(arguments).unwrap_or_default();
        let decimal = if self.minor {
            in_major_units(&text, currency).map(without_zero_decimals)
        } else {
            Ok(text.into_owned())
        };
        decimal
            .and_then(|it| positive_amount(&it, currency, profile))
            .map(Some)
            .map_err(|why| at(&self.value, why))
    }
}

fn in_major_units(text: &str, currency: Currency) -> Result<String, Problem> {
    let minor = text.parse::<i64>().ok().filter(|minor| minor.to_string() == text);
    minor.and_then(|minor| Money::from_minor(minor, currency)).map(Money::decimal).ok_or_else(
        || {
            Problem::new(
                format!("{} is not a whole number of minor units", quoted(text)),
                "send 2500 for 25.00",
            )
        },
    )
}

/// A provider that takes no decimals in a currency may still count it in minor units.
fn without_zero_decimals(amount: String) -> String {
    match amount.split_once('.') {
        Some((whole, decimals)) if decimals.bytes().all(|digit| digit == b'0') => whole.to_owned(),
        _ => amount,
    }
}

fn accepted_currency(code: &str, profile: &Profile) -> Result<Currency, Problem> {
    let accepted = |currency: &Currency| {
        profile.currencies.is_empty() || profile.currencies.contains(currency)
    };
    Currency::from_code(code).filter(accepted).ok_or_else(|| {
        let cause = format!("{} is not a currency that the provider takes", quoted(code));
        Problem::new(cause, "use its ISO code in capitals, such as USD")
    })
}

fn positive_amount(text: &str, currency: Currency, profile: &Profile) -> Result<Money, Problem> {
    if profile.whole_currencies.contains(&currency) && text.contains('.') {
        let cause =
            format!("{} has decimals, but the provider takes none in {currency}", quoted(text));
        return Err(Problem::new(cause, "send a whole number"));
    }
    match Money::from_decimal(text, currency)? {
        amount if amount.minor() > 0 => Ok(amount),
        _ => Err(Problem::new(format!("{} is zero", quoted(text)), "send an amount above zero")),
    }
}
