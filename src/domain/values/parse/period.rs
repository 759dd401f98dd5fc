//! Lengths of time.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;

use super::serde_as_text;
use crate::domain::values::{problem::Problem, text::quoted};

/// A length of time, above zero and at most ten years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Period(pub Duration);

impl Period {
    const LONGEST: Self = Self::hours(24 * 3660);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn hours(hours: u64) -> Self {
        Self::seconds(hours * 3600)
    }

    pub fn after(self, time: Timestamp) -> Timestamp {
        time.checked_add(self.0).unwrap_or(Timestamp::MAX)
    }

    pub fn before(self, time: Timestamp) -> Timestamp {
        time.checked_sub(self.0).unwrap_or(Timestamp::MIN)
    }
}

impl FromStr for Period {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        // A lone "M" means months to some people and minutes to others.
        let ambiguous = text.trim().ends_with('M');
        match humantime::parse_duration(&text.trim().to_lowercase()).map(Self) {
            Ok(period) if !ambiguous && !period.0.is_zero() && period <= Self::LONGEST => {
                Ok(period)
            }
            _ => Err(Problem::new(
                format!("{} is not a length of time between 1 ms and 10 years", quoted(text)),
                "write a number and a unit, as in \"30s\", \"15m\", \"24h\" or \"7d\"",
            )),
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = self.0.as_millis();
        let units = [("d", 86_400_000, 2), ("h", 3_600_000, 1), ("m", 60_000, 1), ("s", 1000, 1)];
        let fits = |(_, size, least): &(&str, u128, u128)| {
            millis.is_multiple_of(*size) && millis / size >= *least
        };
        let (unit, size, _) = units.into_iter().find(fits).unwrap_or(("ms", 1, 1));
        write!(f, "{}{unit}", millis / size)
    }
}
serde_as_text!(Period, {"type": "string", "examples": ["30s", "15m", "24h", "7d"]});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_read_as_people_type_them() {
        for (typed, shown) in
            [("24H", "24h"), (" 30 min", "30m"), ("7 days", "7d"), ("1.5s", "1500ms")]
        {
            assert_eq!(typed.parse::<Period>().unwrap().to_string(), shown);
        }
        for typed in ["24", "0s", "1M", "-1h", "100y", "soon"] {
            assert!(typed.parse::<Period>().is_err(), "{typed}");
        }
    }
}
