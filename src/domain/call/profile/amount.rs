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
    /// If this is left out, it is the payment's own, or where nothing is looked up, the upstream's
    /// `currency` in `gateway.toml`.
    currency: Option<Path>,
    /// The value is a whole number of minor units, such as cents.
    #[serde(default)]
    minor: bool,
}

impl Profile {
    /// What so many of the provider's smallest units come to, if the currency has such an amount.
    pub fn amount_of(&self, units: i64, currency: Currency) -> Option<Money> {
        let (scaled, scale) = (units.checked_mul(currency.scale())?, self.scale(currency));
        Money::from_minor(scaled / scale, currency).filter(|_| scaled % scale == 0)
    }

    /// An amount in the provider's smallest units, if they can express it.
    pub fn units_of(&self, amount: Money) -> Option<i64> {
        let currency = amount.currency();
        let scaled = amount.minor().checked_mul(self.scale(currency))?;
        (scaled % currency.scale() == 0).then(|| scaled / currency.scale())
    }

    fn scale(&self, currency: Currency) -> i64 {
        let own = self.decimals.get(currency.code());
        own.and_then(|decimals| 10_i64.checked_pow((*decimals).into())).unwrap_or(currency.scale())
    }
}

impl AmountSpec {
    pub fn names_its_currency(&self) -> bool {
        self.currency.is_some()
    }

    /// Whether the call states an amount. One that no currency could make right is a problem.
    pub fn is_stated(&self, arguments: &Value) -> Result<bool, Problem> {
        if self.minor && self.value.find(arguments).is_some() {
            let text = self.value.text(arguments).unwrap_or_default();
            whole_units(&text).map_err(|why| at(&self.value, why))?;
        }
        match (self.value.find(arguments), self.misplaced(arguments)) {
            (None, Some(name)) => {
                let cause = format!(
                    "{} is not where the amount goes, so the call would take all that is left",
                    quoted(name)
                );
                Err(Problem::new(cause, format!("send it as {}", self.value)))
            }
            (amount, _) => Ok(amount.is_some()),
        }
    }

    /// An argument with the amount's name, in any letter case, among the first two levels.
    fn misplaced<'a>(&self, arguments: &'a Value) -> Option<&'a String> {
        let path = self.value.to_string();
        let wanted = path.rsplit('.').next()?;
        let top = arguments.as_object()?;
        let mut fields = top.iter().chain(top.values().filter_map(Value::as_object).flatten());
        fields
            .find(|(name, value)| name.eq_ignore_ascii_case(wanted) && !value.is_null())
            .map(|(name, _)| name)
    }

    /// The arguments with another amount, written in the form that they had.
    pub fn write(
        &self,
        arguments: &Value,
        amount: Money,
        profile: &Profile,
    ) -> Result<Value, Problem> {
        let unwritable = || {
            Problem::new("this call's amount cannot be changed to that", "approve it or deny it")
        };
        let text = match amount.decimal() {
            _ if self.minor => profile.units_of(amount).ok_or_else(unwritable)?.to_string(),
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
        let read = self.read_in(&written, amount.currency(), profile)?;
        (read == Some(amount)).then_some(written).ok_or_else(unwritable)
    }

    /// `None` when the call leaves the amount out, which is not the same as zero.
    pub fn read(&self, arguments: &Value, profile: &Profile) -> Result<Option<Money>, Problem> {
        if self.value.find(arguments).is_none() {
            return Ok(None);
        }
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
        self.read_in(arguments, currency, profile)
    }

    /// A provider's own result may spell its currency in any letter case.
    pub fn read_result(&self, result: &Value, profile: &Profile) -> Option<Money> {
        let currency = match &self.currency {
            Some(path) => path.text(result)?.parse().ok()?,
            None => profile.currency?,
        };
        self.read_in(result, currency, profile).ok()?
    }

    pub fn read_in(
        &self,
        arguments: &Value,
        currency: Currency,
        profile: &Profile,
    ) -> Result<Option<Money>, Problem> {
        if self.value.find(arguments).is_none() {
            return Ok(None);
        }
        let text = self.value.text(arguments).unwrap_or_default();
        let decimal = if self.minor {
            in_major_units(&text, currency, profile).map(without_zero_decimals)
        } else {
            Ok(text.into_owned())
        };
        decimal
            .and_then(|it| positive_amount(&it, currency, profile))
            .map(Some)
            .map_err(|why| at(&self.value, why))
    }
}

fn at(path: &Path, problem: Problem) -> Problem {
    Problem::new(format!("{path}: {}", problem.cause), problem.fix)
}

fn whole_units(text: &str) -> Result<i64, Problem> {
    let units = text.parse::<i64>().ok().filter(|units| *units > 0 && units.to_string() == text);
    let cause = format!("{} is not a whole number of minor units above zero", quoted(text));
    units.ok_or_else(|| Problem::new(cause, "send 2500 for 25.00"))
}

fn in_major_units(text: &str, currency: Currency, profile: &Profile) -> Result<String, Problem> {
    let units = whole_units(text)?;
    let step = match profile.rounded_currencies.contains(&currency) {
        true => 10,
        false => (profile.scale(currency) / currency.scale()).max(1),
    };
    let amount = profile.amount_of(units, currency).filter(|_| units % step == 0);
    amount.map(Money::decimal).ok_or_else(|| {
        let cause = format!("{units} is not an amount that the provider takes in {currency}");
        let scale = profile.scale(currency);
        Problem::new(cause, format!("send a multiple of {step}, where {scale} is 1 {currency}"))
    })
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
