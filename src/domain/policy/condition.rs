//! The `when` of a rule: conditions on the provider's facts and on the call's arguments.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{
    call::{Request, facts::Facts},
    values::{
        calendar::{Hours, Zone},
        json::{Path, scalar_text},
        money::Limit,
        parse::{List, Literal, Period, Search},
        problem::Problem,
        share::Share,
    },
};

/// What a condition can depend on, besides the call.
#[derive(Clone, Copy)]
pub struct Circumstances<'a> {
    pub now: Timestamp,
    pub zone: &'a Zone,
    /// Those of the call's `first_time` terms that a confirmed call has had.
    pub known: &'a [String],
}

/// Whether one part holds, with its figures. An error says why it could not be evaluated.
type Part = Result<(bool, Option<String>), String>;

/// A condition holds if all of the parts that are set hold.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    /// The payment is older than this.
    older_than: Option<Period>,
    /// Whether the payment is disputed.
    disputed: Option<bool>,
    /// The path of the argument that the tests below look at.
    pub argument: Option<Path>,
    /// The argument has this value.
    equals: Option<Literal>,
    /// The argument has one of these values.
    #[serde(default)]
    one_of: List<Literal>,
    /// The argument has none of these values.
    #[serde(default)]
    none_of: List<Literal>,
    /// The argument holds a match for this regular expression.
    pattern: Option<Search>,
    // A rule's digest rests on its serialised form, so a later key is left out unless it is set.
    /// The payment's refunds would come to more than this share of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    share_above: Option<Share>,
    /// The call is for more than this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount_above: Option<Limit>,
    /// It is outside these office hours, on the shop's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    outside_hours: Option<List<Hours>>,
    /// No confirmed call has had this value for the argument.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    first_time: bool,
    /// Values that do not count as a first time.
    #[serde(skip_serializing_if = "Option::is_none")]
    known: Option<List<Literal>>,
}

impl Condition {
    /// Words the condition with its figures, if it holds. An error says why it could not be evaluated.
    pub fn holds(&self, request: &Request, at: Circumstances) -> Result<Option<String>, String> {
        let facts = request.facts.clone().unwrap_or_default();
        let lacking = |what: &str| format!("{what} could not be had: {}", facts.why_missing());
        let plain = |holds: Option<bool>, what: &str| {
            holds.map(|it| (it, None)).ok_or_else(|| lacking(what))
        };
        let parts: [Option<Part>; 6] = [
            self.older_than.map(|age| {
                plain(facts.captured_at.map(|it| age.after(it) < at.now), "the capture's age")
            }),
            self.disputed.map(|wanted| {
                plain(facts.disputed.map(|is| is == wanted), "the capture's disputes")
            }),
            self.share_above.map(|share| {
                share_part(share, request, &facts)
                    .ok_or_else(|| lacking("the share of the payment"))
            }),
            self.amount_above.as_ref().map(|limit| {
                let amount = request.amount.ok_or_else(|| lacking("the amount"))?;
                let limit = limit
                    .in_currency(amount.currency())
                    .ok_or(format!("{limit} says nothing about {}", amount.currency()))?;
                Ok((!amount.is_within(limit), Some(format!("it is {amount}"))))
            }),
            self.outside_hours.as_ref().map(|hours| {
                let clock = at.zone.clock(at.now);
                Ok((
                    !hours.iter().any(|it| it.contain(clock)),
                    Some(format!("it is {} in {}", clock.strftime("%a %H:%M"), at.zone)),
                ))
            }),
            self.argument.as_ref().map(|path| {
                let holds = if self.first_time {
                    self.is_new(path, request, at.known)
                } else {
                    self.fits(path, path.find(&request.call.arguments))
                };
                Ok((holds?, None))
            }),
        ];
        // One part that is false settles it, whatever is unknown about the others.
        if parts.iter().flatten().any(|it| matches!(it, Ok((false, _)))) {
            return Ok(None);
        }
        let parts = parts.into_iter().flatten().collect::<Result<Vec<_>, _>>()?;
        let figures = Vec::from_iter(parts.into_iter().filter_map(|(_, it)| it)).join("; ");
        Ok(Some(if figures.is_empty() {
            self.describe()
        } else {
            format!("{} ({figures})", self.describe())
        }))
    }

    /// What the ledger must look up for a `first_time` test.
    pub fn term(&self, request: &Request) -> Option<String> {
        let path = self.argument.as_ref().filter(|_| self.first_time)?;
        Some(
            request
                .known_term(&path.to_string(), &scalar_text(path.find(&request.call.arguments)?)?),
        )
    }

    fn is_new(&self, path: &Path, request: &Request, known: &[String]) -> Result<bool, String> {
        let unreadable = || {
            format!(
                "{path} is absent, a list or an object, so it cannot be told from those that are known"
            )
        };
        let value =
            path.find(&request.call.arguments).and_then(scalar_text).ok_or_else(unreadable)?;
        let is_listed = self.known.iter().flat_map(|it| it.iter()).any(|it| it.0 == value);
        Ok(!is_listed && self.term(request).is_none_or(|term| !known.contains(&term)))
    }

    pub fn needs_capture(&self) -> bool {
        self.older_than.is_some() || self.disputed.is_some() || self.share_above.is_some()
    }

    pub fn fault(&self) -> Option<Problem> {
        let tests = [
            self.equals.is_some(),
            !self.one_of.is_empty(),
            !self.none_of.is_empty(),
            self.pattern.is_some(),
            self.first_time,
        ];
        if self.known.is_some() && !self.first_time {
            return Some(Problem::new(
                "known goes with first_time",
                "add first_time = true, or use none_of",
            ));
        }
        if tests.into_iter().filter(|is_set| *is_set).count()
            != usize::from(self.argument.is_some())
        {
            let fix = "write when = { argument = \"path\", equals = \"value\" }, or one_of, none_of, pattern or first_time";
            return Some(Problem::new("an argument goes with exactly one test", fix));
        }
        let fix = "set older_than, disputed, share_above, amount_above, outside_hours or argument";
        self.describe().is_empty().then(|| Problem::new("this condition is empty", fix))
    }

    /// Words the condition. That names the rule's values and never the agent's, which could be anything.
    pub fn describe(&self) -> String {
        let list = |values: &[Literal]| {
            values.iter().map(|it| format!("{:?}", it.0)).collect::<Vec<_>>().join(", ")
        };
        let test = match (&self.equals, &self.pattern) {
            _ if self.first_time => "is seen for the first time".to_owned(),
            (Some(value), _) => format!("is {:?}", value.0),
            (_, Some(pattern)) => format!("matches /{pattern}/"),
            _ if self.none_of.is_empty() => format!("is one of {}", list(&self.one_of)),
            _ => format!("is none of {}", list(&self.none_of)),
        };
        let parts = [
            self.older_than.map(|age| format!("the capture is older than {age}")),
            self.disputed
                .map(|is| format!("the capture has {} open dispute", if is { "an" } else { "no" })),
            self.share_above.map(|share| format!("refunds take more than {share} of the payment")),
            self.amount_above.as_ref().map(|limit| format!("the amount is above {limit}")),
            self.outside_hours.as_ref().map(|hours| {
                format!(
                    "the time is outside {}",
                    Vec::from_iter(hours.iter().map(Hours::to_string)).join(" and ")
                )
            }),
            self.argument.as_ref().map(|path| format!("{path} {test}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" and ")
    }

    fn fits(&self, path: &Path, value: Option<&Value>) -> Result<bool, String> {
        let Some(value) = value else { return Ok(!self.none_of.is_empty()) };
        let text = scalar_text(value).ok_or_else(|| {
            format!("{path} is a list or an object, which this rule cannot compare")
        })?;
        // 5, 5.0 and 5e0 are one number to the upstream, so they must be one to the rule.
        let is = |wanted: &Literal| {
            wanted.0 == text || value.as_f64().is_some_and(|it| wanted.0.parse() == Ok(it))
        };
        Ok(match &self.pattern {
            Some(pattern) => pattern.finds(&text),
            None if self.none_of.is_empty() => self.equals.iter().chain(self.one_of.iter()).any(is),
            None => !self.none_of.iter().any(is),
        })
    }
}

/// The share counts this refund and every other of the payment, whoever made it.
fn share_part(most: Share, request: &Request, facts: &Facts) -> Option<(bool, Option<String>)> {
    let (total, captured) = (facts.refunded?.checked_add(request.amount?)?, facts.captured?);
    let share = Share::of(total, captured)?;
    Some((share.is_above(most), Some(format!("{total} of {captured} with this one, or {share}"))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::payment::intent::tests::refund;

    #[test]
    fn conditions_hold_fail_or_cannot_be_evaluated() {
        let mut request = refund("Ann", None);
        (request.amount, request.call.arguments) =
            ("10 USD".parse().ok(), serde_json::json!({"to": "Ann"}));
        request.facts = Some(Facts {
            captured: "100 USD".parse().ok(),
            refunded: "10 USD".parse().ok(),
            ..Facts::default()
        });
        let (zone, now) = ("Asia/Tokyo".parse().unwrap(), "2026-12-28T00:30Z".parse().unwrap());
        let cases = [
            ("share_above = '20 %'", Some(false)),
            ("share_above = '19,99%'", Some(true)),
            ("amount_above = '10 USD'", Some(false)),
            ("amount_above = '9.99 USD'\nshare_above = '5%'", Some(true)),
            ("amount_above = '5 EUR'", None),
            ("amount_above = '50 USD'\nolder_than = '1d'", Some(false)),
            ("outside_hours = 'Mon-Fri 9-17'", Some(false)),
            ("outside_hours = ['Mon 10-17', 'Sun 9-12']", Some(true)),
            ("argument = 'to'\nfirst_time = true", Some(true)),
            ("argument = 'to'\nfirst_time = true\nknown = 'Ann'", Some(false)),
            ("argument = 'to'\nfirst_time = true\nknown = ['ann', 'Ann ', 'Аnn']", Some(true)),
            ("argument = 'from'\nfirst_time = true", None),
        ];
        for (text, expected) in cases {
            let holds = toml::from_str::<Condition>(text)
                .unwrap()
                .holds(&request, Circumstances { now, zone: &zone, known: &[] });
            assert_eq!(holds.ok().map(|it| it.is_some()), expected, "{text}");
        }
        for typed in ["101%", "20", "0.2", "-1%", "%", "1.234%"] {
            assert!(typed.parse::<Share>().is_err(), "{typed}");
        }
    }
}
