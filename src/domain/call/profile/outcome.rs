//! Tells from a tool result what happened at the provider.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Profile, all_match};
use crate::domain::{
    call::{Access, Call, outcome::Outcome},
    values::{
        json::Path,
        money::Money,
        parse::Pattern,
        text::{clipped, visible},
    },
};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutcomeRule {
    /// Paths start at `is_error`, `text` (the first text block) or `json` (that text, parsed).
    /// For a remote server's HTTP error there is only `http_status`.
    when: BTreeMap<Path, Pattern>,
    is: Outcome,
    /// Where the provider's id for what it made is. A group `(?<id>…)` in a pattern also gives it.
    id: Option<Path>,
    /// The id is that of a request, such as one for approval. The payment will get another.
    #[serde(default)]
    interim_id: bool,
    note: Option<String>,
    /// Where the provider says why. The first of these that is there is added to the note.
    #[serde(default)]
    cause: Vec<Path>,
    /// What the agent is told to do next, in place of the usual advice.
    advice: Option<String>,
    /// The result says that the child's token is no longer good.
    #[serde(default)]
    renew_token: bool,
    /// The failure is one that passes, such as a rate limit, so an approved call is tried again.
    #[serde(default)]
    transient: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reading {
    pub outcome: Outcome,
    pub provider_id: Option<String>,
    pub is_id_interim: bool,
    /// What the provider says that it has moved.
    pub amount: Option<Money>,
    pub note: Option<String>,
    pub advice: Option<String>,
    pub renew_token: bool,
    pub is_transient: bool,
}

impl Reading {
    pub fn new(outcome: Outcome, note: Option<String>) -> Self {
        Self {
            outcome,
            provider_id: None,
            is_id_interim: false,
            amount: None,
            note,
            advice: None,
            renew_token: false,
            is_transient: false,
        }
    }
}

impl Profile {
    /// What the profile's own rules make of a result, if any of them fits.
    pub fn recognise(&self, call: &Call, result: &Value) -> Option<Reading> {
        self.recognise_in(call, || view_of(result))
    }

    fn recognise_in(&self, call: &Call, view: impl FnOnce() -> Value) -> Option<Reading> {
        let spec = self.spec(call);
        let own = spec.map_or(&[][..], |spec| &spec.outcomes);
        if self.outcomes.is_empty() && own.is_empty() {
            return None;
        }
        let view = view();
        let reading = first_reading(self.outcomes.iter().chain(own), &view)?;
        let amount = spec.and_then(|spec| spec.paid.as_ref()?.read_result(&view, self));
        Some(Reading { amount, ..reading })
    }

    /// Only the profile can know that a status comes before the server acts, and so is a rejection.
    pub fn read_http_error(&self, status: u16) -> Option<Reading> {
        let reading = first_reading(&self.outcomes, &json!({"http_status": status}))?;
        (reading.outcome == Outcome::Failed).then_some(reading)
    }

    /// The outcome of a claimed call. Where the profile knows what proof looks like, only proof
    /// will do. Elsewhere MCP's own success is taken, but an error may have come after the act.
    pub fn read_outcome(&self, call: &Call, result: &Value) -> Reading {
        if result["resultType"] == "input_required" {
            let note = "the upstream asked for input, which does not prove that it did nothing; a person decides on a call that brings the input";
            return Reading::new(Outcome::Unknown, Some(note.to_owned()));
        }
        self.recognise(call, result).unwrap_or_else(|| {
            self.without_a_rule(call, result["isError"] == true, result["content"].is_array())
        })
    }

    /// The same, for the provider's own answer, which the gateway has seen for itself.
    pub fn read_answer(&self, call: &Call, answer: &Value) -> Reading {
        let view = || json!({"is_error": false, "text": answer.to_string(), "json": answer});
        self.recognise_in(call, view).unwrap_or_else(|| self.without_a_rule(call, false, true))
    }

    fn without_a_rule(&self, call: &Call, is_error: bool, has_content: bool) -> Reading {
        let is_read = self.access(call) == Access::Read;
        let needs_proof =
            self.spec(call).map_or(!self.outcomes.is_empty(), |spec| !spec.outcomes.is_empty());
        if is_error && is_read {
            return Reading::new(Outcome::Failed, None);
        }
        if !is_error && (is_read || (!needs_proof && has_content)) {
            return Reading::new(Outcome::Confirmed, None);
        }
        let note = "the upstream's answer proves neither success nor failure";
        Reading::new(Outcome::Unknown, Some(note.to_owned()))
    }
}

pub(super) fn first_reading<'a>(
    rules: impl IntoIterator<Item = &'a OutcomeRule>,
    view: &Value,
) -> Option<Reading> {
    let rule = rules.into_iter().find(|rule| all_match(&rule.when, view))?;
    let in_pattern =
        |(path, pattern): (&Path, &Pattern)| pattern.id_in(&path.text(view)?).map(str::to_owned);
    let provider_id = match &rule.id {
        Some(path) => path.text(view).map(Into::into),
        None => rule.when.iter().find_map(in_pattern),
    };
    let cause =
        rule.cause.iter().find_map(|path| path.text(view)).map(|it| visible(&clipped(&it, 200)));
    let note =
        rule.note.iter().cloned().chain(cause).reduce(|note, cause| format!("{note}: {cause}"));
    Some(Reading {
        outcome: rule.is,
        provider_id: provider_id.map(|id| visible(&clipped(&id, 255))),
        is_id_interim: rule.interim_id,
        amount: None,
        note,
        advice: rule.advice.clone(),
        renew_token: rule.renew_token,
        is_transient: rule.transient,
    })
}

pub(super) fn view_of(result: &Value) -> Value {
    let blocks = result["content"].as_array().into_iter().flatten();
    let text = blocks.filter_map(|block| block["text"].as_str()).next();
    let parsed = text.and_then(|text| serde_json::from_str::<Value>(text).ok());
    json!({
        "is_error": result["isError"] == true,
        "text": text,
        "json": parsed.as_ref().unwrap_or(&result["structuredContent"]),
    })
}
