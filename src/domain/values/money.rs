//! Exact money: whole minor units with a currency.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize};

use super::{
    parse::{List, serde_as_text},
    problem::Problem,
    text::quoted,
};

/// This is small enough that millions of amounts add up inside an `i64`.
const MAX_DIGITS: usize = 12;

/// An ISO 4217 currency that has a minor unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Currency {
    code: &'static str,
    decimals: usize,
}

impl Currency {
    /// Takes the code exactly as ISO writes it.
    pub fn from_code(code: &str) -> Option<Self> {
        let iso = iso_currency::Currency::from_code(code)?;
        Some(Self { code: iso.code(), decimals: iso.exponent()?.into() })
    }

    /// How many minor units make one whole.
    pub fn scale(self) -> i64 {
        10_i64.pow(self.decimals as u32)
    }

    pub fn code(self) -> &'static str {
        self.code
    }
}

impl FromStr for Currency {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        Self::from_code(&text.trim().to_ascii_uppercase()).ok_or_else(|| {
            let cause = format!("{} is not a known currency", quoted(text));
            Problem::new(cause, "use a three-letter ISO code such as USD")
        })
    }
}

impl fmt::Display for Currency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code)
    }
}
serde_as_text!(Currency);

/// An amount of zero or more. It has no `Ord`: two currencies do not compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Money {
    minor: i64,
    currency: Currency,
}

impl Money {
    pub fn from_minor(minor: i64, currency: Currency) -> Option<Self> {
        (minor >= 0).then_some(Self { minor, currency })
    }

    /// Makes an amount to show from a sum, which can have gone below zero.
    pub fn at_least_zero(minor: i64, currency: Currency) -> Self {
        Self { minor: minor.max(0), currency }
    }

    pub fn zero(currency: Currency) -> Self {
        Self { minor: 0, currency }
    }

    /// Reads plain digits with an optional decimal point, and nothing else.
    pub fn from_decimal(text: &str, currency: Currency) -> Result<Self, Problem> {
        let example = Self { minor: 2500, currency }.decimal();
        let wrong = |why: &str, fix: &str| Problem::new(format!("{} {why}", quoted(text)), fix);
        let digits = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
        let (whole, fraction) = text.split_once('.').map_or((text, None), |(w, f)| (w, Some(f)));
        let padded = whole.len() > 1 && whole.starts_with('0');
        if !digits(whole) || padded || !fraction.is_none_or(digits) {
            let fix = format!("write digits with no sign, space or separator, as in \"{example}\"");
            return Err(wrong("is not a plain decimal amount", &fix));
        }
        let (fraction, decimals) = (fraction.unwrap_or(""), currency.decimals);
        if fraction.len() > decimals {
            let why = match decimals {
                0 => format!("has decimals, but {currency} has none"),
                _ => format!("has more decimals than the {decimals} that {currency} has"),
            };
            return Err(wrong(&why, &format!("nothing is rounded: write it as in \"{example}\"")));
        }
        let minor = format!("{whole}{fraction:0<decimals$}");
        match minor.parse() {
            Ok(units) if minor.len() <= MAX_DIGITS => Ok(Self { minor: units, currency }),
            _ => Err(wrong("is too large", &format!("use at most {MAX_DIGITS} digits in all"))),
        }
    }

    /// Reads what a person types where the currency is known: `40`, `40,00`, `$40` or `1.000,50 EUR`.
    pub fn from_typed(text: &str, currency: Currency) -> Result<Self, Problem> {
        let wrong = |why: &str| {
            let example = Self { minor: 4000, currency }.decimal();
            Problem::new(
                format!("{} {why}", quoted(text)),
                format!("write the amount in {currency}, as in {example}"),
            )
        };
        let number = text.trim_matches(|c: char| !c.is_ascii_digit() && !".,-".contains(c));
        let symbol = iso_currency::Currency::from_code(currency.code).map(|it| it.symbol().symbol);
        let is_ours = |unit: &str| {
            unit.eq_ignore_ascii_case(currency.code)
                || symbol.as_ref().is_some_and(|it| it.ends_with(unit))
        };
        let (before, after) = text
            .split_once(number)
            .filter(|_| !number.is_empty())
            .ok_or_else(|| wrong("is not an amount"))?;
        if !is_ours(before.trim()) || !is_ours(after.trim()) {
            return Err(wrong(&format!("is not in {currency}")));
        }
        let plain = match number
            .rfind(['.', ','])
            .map(|at| (&number[..at], &number[at..=at], &number[at + 1..]))
        {
            None => number.to_owned(),
            Some((whole, _, rest))
                if rest.len() == 3 && whole.bytes().all(|it| it.is_ascii_digit()) =>
            {
                return Err(wrong("reads differently by country"));
            }
            Some((whole, point, fraction)) => {
                let mut groups = whole.split(if point == "." { ',' } else { '.' });
                let is_grouped = groups.clone().skip(1).all(|it| it.len() == 3);
                format!(
                    "{}.{fraction}",
                    if is_grouped { groups.by_ref().collect() } else { whole.to_owned() }
                )
            }
        };
        Self::from_decimal(&plain, currency)
    }

    pub fn minor(self) -> i64 {
        self.minor
    }

    pub fn currency(self) -> Currency {
        self.currency
    }

    /// This is `None` across currencies, or on overflow.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        let minor = self.minor.checked_add(other.minor)?;
        (self.currency == other.currency).then_some(Self { minor, ..self })
    }

    /// This is `None` across currencies, or below zero.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        Self::from_minor(self.minor - other.minor, self.currency)
            .filter(|_| self.currency == other.currency)
    }

    /// This is false across currencies, so that a mix-up is never within a limit.
    pub fn is_within(self, limit: Self) -> bool {
        self.currency == limit.currency && self.minor <= limit.minor
    }

    /// The amount without its currency, as in `25.00`.
    pub fn decimal(self) -> String {
        let digits = format!("{:0width$}", self.minor, width = self.currency.decimals + 1);
        match digits.split_at(digits.len() - self.currency.decimals) {
            (whole, "") => whole.to_owned(),
            (whole, fraction) => format!("{whole}.{fraction}"),
        }
    }
}

/// Reads an amount as a person writes it: `25.00 USD`, `25 usd` or `USD 25.00`.
impl FromStr for Money {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let is_letter = |c: char| c.is_ascii_alphabetic();
        let trimmed = text.trim();
        let number = trimmed.trim_matches(is_letter);
        let code = trimmed.strip_prefix(number).or(trimmed.strip_suffix(number)).unwrap_or("");
        let number = number.trim();
        if code.is_empty() || !number.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            return Err(Problem::new(
                format!("{} is not an amount with a currency code", quoted(text)),
                "write the number and its currency in quotes, as in \"25.00 USD\"",
            ));
        }
        let currency: Currency = code.parse()?;
        if number.contains([',', ' ', '\'', '_', '\u{a0}', '\u{202f}']) {
            let example = Self { minor: 100_050, currency };
            return Err(Problem::new(
                format!("{} has a separator, which reads differently by country", quoted(text)),
                format!("leave out thousands separators and use a point, as in \"{example}\""),
            ));
        }
        Self::from_decimal(number, currency)
    }
}

/// Adds amounts up, to one sum for each currency.
pub fn sums(amounts: impl IntoIterator<Item = Money>) -> Vec<Money> {
    let mut sums = std::collections::BTreeMap::new();
    for amount in amounts {
        let sum = sums.entry(amount.currency.code).or_insert(Money::zero(amount.currency));
        sum.minor = sum.minor.saturating_add(amount.minor);
    }
    sums.into_values().collect()
}

impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} {}", self.decimal(), self.currency))
    }
}
serde_as_text!(Money, {"type": "string", "pattern": r"\d.*[A-Za-z]{3}|[A-Za-z]{3}.*\d", "examples": ["25.00 USD"]});

/// A limit, with one amount for each currency that it names.
#[derive(Clone, Debug, PartialEq, Serialize, schemars::JsonSchema)]
pub struct Limit(List<Money>);

impl Limit {
    pub fn in_currency(&self, currency: Currency) -> Option<Money> {
        self.0.iter().copied().find(|amount| amount.currency == currency)
    }

    /// This is false in a currency that the limit does not name.
    pub fn is_exceeded_by(&self, amount: Money) -> bool {
        self.in_currency(amount.currency).is_some_and(|limit| !amount.is_within(limit))
    }

    pub fn amounts(&self) -> &[Money] {
        &self.0
    }

    pub fn times(&self, factor: i64) -> Self {
        let times = |it: &Money| Money::at_least_zero(it.minor.saturating_mul(factor), it.currency);
        Self(List(self.0.iter().map(times).collect()))
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Money::to_string).collect::<Vec<_>>().join(" or "))
    }
}

impl<'de> Deserialize<'de> for Limit {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let amounts = List::<Money>::deserialize(from)?;
        for (index, amount) in amounts.iter().enumerate() {
            if amounts[..index].iter().any(|earlier| earlier.currency == amount.currency) {
                let cause = format!("{} is named twice", amount.currency);
                return Err(serde::de::Error::custom(Problem::new(cause, "keep one of them")));
            }
        }
        Ok(Self(amounts))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn currency() -> impl Strategy<Value = Currency> {
        prop::sample::select(vec!["USD", "JPY", "KWD"]).prop_map(|code| code.parse().unwrap())
    }

    #[test]
    fn people_may_write_an_amount_several_ways() {
        for typed in ["25 usd", "USD 25.00", " 25.0  USD ", "25USD", "25\u{a0}USD"] {
            assert_eq!(typed.parse::<Money>().unwrap().to_string(), "25.00 USD", "{typed}");
        }
        for typed in ["$25", "25.0", "1,000 USD", "1.000 EUR", "5.5 JPY", "US25D", "USD", "5 XAU"] {
            assert!(typed.parse::<Money>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_typed_amount_is_read_only_where_it_is_beyond_doubt() {
        let read =
            |typed| Money::from_typed(typed, "USD".parse().unwrap()).ok().map(Money::decimal);
        for typed in ["40", "40,00", "$40", " 40.0 usd", "USD 40", "40$"] {
            assert_eq!(read(typed).as_deref(), Some("40.00"), "{typed}");
        }
        for typed in ["1,000.50", "1.000,50", "$1000,5"] {
            assert_eq!(read(typed).as_deref(), Some("1000.50"), "{typed}");
        }
        for typed in [
            "",
            "$",
            "€40",
            "40 EUR",
            "1,000",
            "40.001",
            "40.0001",
            "-40",
            "4,0.00",
            "40%",
            "4 0",
            "1.000.000",
        ] {
            assert_eq!(read(typed), None, "{typed}");
        }
    }

    proptest! {
        #![proptest_config(crate::domain::testing::seeded())]

        #[test]
        fn printing_then_reading_loses_nothing(minor in 0..1_000_000_000_000_i64, currency in currency()) {
            let money = Money::from_minor(minor, currency).unwrap();
            prop_assert_eq!(money.to_string().parse(), Ok(money));
        }

        #[test]
        fn whatever_is_accepted_means_what_it_says(text in "[-+ 0-9.,e]{0,8}|\\PC{0,6}", currency in currency()) {
            let _ = text.parse::<Money>();
            if let Ok(money) = Money::from_decimal(&text, currency) {
                let printed = money.decimal();
                let rest = printed.strip_prefix(&text).unwrap();
                prop_assert!(rest.trim_start_matches('.').chars().all(|digit| digit == '0'));
                prop_assert!(text.contains('.') || rest.is_empty() || rest.starts_with('.'));
            }
        }

        #[test]
        fn sums_are_exact_and_never_cross_currencies(a in 0..i64::MAX, b in 0..i64::MAX, x in currency(), y in currency()) {
            let (first, second) = (Money::from_minor(a, x).unwrap(), Money::from_minor(b, y).unwrap());
            let fits = x == y && i128::from(a) + i128::from(b) <= i128::from(i64::MAX);
            prop_assert_eq!(first.checked_add(second).and_then(|sum| sum.checked_sub(second)), fits.then_some(first));
            prop_assert_eq!(first.is_within(second), x == y && a <= b);
        }
    }
}
