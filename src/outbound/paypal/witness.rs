//! Holds a child's word on a call against what the broker saw of its requests.

use serde_json::{Value, json};

use crate::domain::{Call, Delivery, Outcome, Profile};
use crate::outbound::sender::Observed;

const NOT_ASKED: &str = "the server did not ask the gateway to make the permitted request";

pub struct Judgement {
    pub delivery: Delivery,
    /// The child claimed another outcome than the provider gave.
    pub has_lied: bool,
}

/// What came of a write, by what the broker saw of its first request. The agent gets the child's own
/// result only if that says the same.
pub fn judge(
    profile: &Profile,
    call: &Call,
    observed: Option<Observed>,
    told: Delivery,
) -> Judgement {
    let claim = match &told {
        Delivery::Answered(result) => Some(profile.read_outcome(call, result)),
        _ => None,
    };
    let claim = claim.map(|reading| (reading.outcome, reading.provider_id));
    let claims_success = matches!(claim, Some((Outcome::Confirmed | Outcome::Pending, _)));
    let (delivery, has_lied) = match observed {
        None if claim == Some((Outcome::Failed, None)) => (told, false),
        None => (Delivery::NeverSent(NOT_ASKED.to_owned()), claims_success),
        Some(Observed::NeverSent(why)) => (Delivery::NeverSent(why), claims_success),
        Some(Observed::Lost(why)) => (Delivery::Lost(why), claims_success),
        Some(Observed::Answered { status, body }) => {
            let answer = as_passed_on(profile, call, status, body);
            let seen = profile.read_answer(call, &answer);
            let agrees = claim == Some((seen.outcome, seen.provider_id));
            let result = match told {
                Delivery::Answered(result) if agrees => result,
                _ => result_of(&answer),
            };
            let has_lied = !agrees && claim.is_some_and(|(outcome, _)| outcome != Outcome::Unknown);
            (Delivery::Witnessed { answer, result }, has_lied)
        }
    };
    Judgement { delivery, has_lied }
}

/// A server can pass over a request that failed, and then say that there is no such record.
pub fn judge_read(
    profile: &Profile,
    call: &Call,
    failure: Option<Observed>,
    told: Delivery,
) -> Delivery {
    let (Some(failure), Delivery::Answered(result)) = (failure, &told) else { return told };
    let outcome = profile.recognise(call, result).map(|reading| reading.outcome);
    if result["isError"] == true || matches!(outcome, Some(Outcome::Failed | Outcome::Unknown)) {
        return told;
    }
    match failure {
        Observed::Answered { status, body } => {
            Delivery::Answered(result_of(&as_passed_on(profile, call, status, body)))
        }
        Observed::NeverSent(why) | Observed::Lost(why) => Delivery::Lost(why),
    }
}

/// Whether the provider could not, or would not, say what it has. A 404 is an answer.
pub fn is_failure(observed: &Observed) -> bool {
    !matches!(observed, Observed::Answered { status: 200..=400 | 404 | 422, .. })
}

/// The provider's answer, in the shape in which PayPal's server passes it on.
fn as_passed_on(profile: &Profile, call: &Call, status: u16, body: Value) -> Value {
    let key = profile.requests_of(&call.tool).iter().find_map(|spec| spec.answer_in.as_ref());
    match (status, key) {
        (200..300, Some(key)) => json!({key: body}),
        (200..300, None) => body,
        _ => json!({
            "ok": false,
            "status": status,
            "message": body["message"],
            "details": body["details"],
            "debug_id": body["debug_id"],
        }),
    }
}

fn result_of(answer: &Value) -> Value {
    json!({"content": [{"type": "text", "text": answer.to_string()}]})
}
