//! A share of an amount, such as 20%.

use std::{fmt, str::FromStr};

use super::{money::Money, parse::serde_as_text, problem::Problem, text::quoted};

/// In hundredths of a per cent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share(i64);

impl Share {
    /// Rounds up, so that a part which is above a share is never shown as equal to it.
    pub fn of(part: Money, whole: Money) -> Option<Self> {
        let whole = Some(whole).filter(|it| it.currency() == part.currency())?.minor();
        Some(Self(part.minor().checked_mul(10_000)?.checked_add(whole - 1)?.checked_div(whole)?))
    }

    pub fn is_above(self, other: Self) -> bool {
        self.0 > other.0
    }
}

impl FromStr for Share {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let read = || {
            let number = text.trim().strip_suffix('%')?.trim();
            let (whole, fraction) = number.split_once(['.', ',']).unwrap_or((number, ""));
            format!("{whole}{fraction:0<2}")
                .parse::<u16>()
                .ok()
                .filter(|it| *it <= 10_000 && fraction.len() <= 2 && !whole.is_empty())
        };
        read().map(|it| Self(it.into())).ok_or_else(|| {
            Problem::new(
                format!("{} is not a share from 0% to 100%", quoted(text)),
                "write it with a per cent sign, as in \"20%\"",
            )
        })
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = format!("{}.{:02}", self.0 / 100, self.0 % 100);
        write!(f, "{}%", number.trim_end_matches('0').trim_end_matches('.'))
    }
}
serde_as_text!(Share);
