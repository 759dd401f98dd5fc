//! How a call that the provider has accepted, and not finished, is followed to its end.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Profile, Reading,
    outcome::{OutcomeRule, first_reading, view_of},
};
use crate::domain::{
    call::{Call, outcome::Outcome},
    values::{json::Path, parse::Pattern},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FollowSpec {
    /// The provider's ids that this is for, if a call can end with several kinds.
    id: Option<Pattern>,
    tool: String,
    /// A value of `"{id}"` or `"{arguments.PATH}"` stands for that part of the pending call.
    arguments: Value,
    outcomes: Vec<OutcomeRule>,
}

impl Profile {
    pub fn follow_spec(&self, call: &Call, id: &str) -> Option<&FollowSpec> {
        let own = self.spec(call).into_iter().flat_map(|spec| &spec.follow);
        own.chain(&self.follow).find(|it| it.id.as_ref().is_none_or(|it| it.matches(id)))
    }
}

impl FollowSpec {
    /// The read that shows how `call` stands.
    pub fn read_for(&self, call: &Call, id: &str) -> Call {
        let values = json!({"id": id, "arguments": call.arguments});
        Call::new(&call.upstream, &self.tool, filled(&self.arguments, &values).unwrap_or_default())
    }

    /// An error of the read, or a record with another id, says nothing about the payment.
    pub fn ending(&self, result: &Value, id: &str) -> Option<Reading> {
        let reading = first_reading(&self.outcomes, &view_of(result))?;
        let is_its_own = reading.provider_id.as_ref().is_none_or(|it| it == id);
        let has_ended = matches!(reading.outcome, Outcome::Confirmed | Outcome::Failed);
        (is_its_own && has_ended && result["isError"] != true).then_some(reading)
    }
}

/// A field is left out if the call lacks what it stands for.
fn filled(template: &Value, values: &Value) -> Option<Value> {
    if let Value::Object(fields) = template {
        return Some(
            fields.iter().filter_map(|(name, it)| Some((name, filled(it, values)?))).collect(),
        );
    }
    let path = template.as_str().and_then(|it| it.strip_prefix('{')?.strip_suffix('}'));
    match path.and_then(|it| it.parse::<Path>().ok()) {
        Some(path) => path.find(values).cloned(),
        None => Some(template.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPEC: &str = r#"
        tool = "get"
        arguments = { kind = "refund", query = { id = "{id}" }, shop = "{arguments.shop}", live = "{arguments.live}" }
        outcomes = [{ when = { "json.status" = "gone" }, is = "failed", id = "json.id" }]
    "#;

    #[test]
    fn the_read_is_filled_from_the_call_and_only_its_own_record_ends_it() {
        let spec: FollowSpec = toml::from_str(SPEC).unwrap();
        let read = spec.read_for(&Call::new("u", "pay", json!({"live": true})), "R1");
        assert_eq!(read.arguments, json!({"kind": "refund", "query": {"id": "R1"}, "live": true}));
        let cases = [
            ("R1", "gone", false, Some(Outcome::Failed)),
            ("R2", "gone", false, None),
            ("R1", "gone", true, None),
            ("R1", "waiting", false, None),
        ];
        for (id, status, is_error, expected) in cases {
            let result =
                json!({"structuredContent": {"id": id, "status": status}, "isError": is_error});
            assert_eq!(spec.ending(&result, "R1").map(|it| it.outcome), expected, "{result}");
        }
    }
}
