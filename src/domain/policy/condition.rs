//! The `when` of a rule: conditions on the provider's facts and on the call's arguments.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{
    call::Request,
    json::{Path, scalar_text},
    parse::{List, Literal, Period, Search},
    problem::Problem,
};

/// A condition holds if all of the parts that are set hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    older_than: Option<Period>,
    disputed: Option<bool>,
    pub argument: Option<Path>,
    equals: Option<Literal>,
    #[serde(default)]
    one_of: List<Literal>,
    #[serde(default)]
    none_of: List<Literal>,
    pattern: Option<Search>,
}

impl Condition {
    /// Whether the condition holds. An error says why it could not be evaluated.
    pub fn holds(&self, request: &Request, now: Timestamp) -> Result<bool, String> {
        let facts = request.facts.clone().unwrap_or_default();
        let lacking = |what: &str| format!("{what} could not be had: {}", facts.why_missing());
        let parts = [
            self.older_than.map(|age| {
                facts
                    .captured_at
                    .map(|at| age.after(at) < now)
                    .ok_or_else(|| lacking("the capture's age"))
            }),
            self.disputed.map(|wanted| {
                facts
                    .disputed
                    .map(|is| is == wanted)
                    .ok_or_else(|| lacking("the capture's disputes"))
            }),
            self.argument.as_ref().map(|path| self.fits(path, path.find(&request.call.arguments))),
        ];
        // One part that is false settles it, whatever is unknown about the others.
        if parts.contains(&Some(Ok(false))) {
            return Ok(false);
        }
        parts.into_iter().flatten().collect::<Result<Vec<_>, _>>().map(|_| true)
    }

    pub fn needs_capture(&self) -> bool {
        self.older_than.is_some() || self.disputed.is_some()
    }

    pub fn fault(&self) -> Option<Problem> {
        let tests = [
            self.equals.is_some(),
            !self.one_of.is_empty(),
            !self.none_of.is_empty(),
            self.pattern.is_some(),
        ];
        if tests.into_iter().filter(|is_set| *is_set).count()
            != usize::from(self.argument.is_some())
        {
            let fix = "write when = { argument = \"path\", equals = \"value\" }, or one_of, none_of or pattern";
            return Some(Problem::new("an argument goes with exactly one test", fix));
        }
        (self.argument.is_none() && !self.needs_capture()).then(|| {
            Problem::new("this condition is empty", "set older_than, disputed or argument")
        })
    }

    /// Words the condition. That names the rule's values and never the agent's, which could be anything.
    pub fn describe(&self) -> String {
        let list = |values: &[Literal]| {
            values.iter().map(|it| format!("{:?}", it.0)).collect::<Vec<_>>().join(", ")
        };
        let test = match (&self.equals, &self.pattern) {
            (Some(value), _) => format!("is {:?}", value.0),
            (_, Some(pattern)) => format!("matches /{pattern}/"),
            _ if self.none_of.is_empty() => format!("is one of {}", list(&self.one_of)),
            _ => format!("is none of {}", list(&self.none_of)),
        };
        let parts = [
            self.older_than.map(|age| format!("the capture is older than {age}")),
            self.disputed
                .map(|is| format!("the capture has {} open dispute", if is { "an" } else { "no" })),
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
