//! Checks that each held call which a log shows as sent has its grant in that log.

use std::collections::HashMap;

use serde_json::Value;

use super::Event;
use crate::domain::payment::intent::Status;

/// It remembers only the intents that wait or are on their way.
#[derive(Default)]
pub struct Grants {
    open: HashMap<String, Standing>,
    /// The entries start in the middle of a log, so a grant may lie before them.
    is_partial: bool,
}

enum Standing {
    Held,
    /// Each holds the hash of the call that was approved.
    Granted(Value),
    Spent(Value),
}

impl Grants {
    pub fn from_the_middle() -> Self {
        Self { is_partial: true, ..Self::default() }
    }

    pub fn see(&mut self, entry: &Value) -> Result<(), &'static str> {
        let (Some(id), Some(event)) = (entry["intent"].as_str(), Event::of(entry)) else {
            return Ok(());
        };
        if event.status().is_none() {
            return Ok(());
        }
        // A call that passes unattended is sent by its first entry.
        let was_held = !entry["earlier"].is_null();
        let next = match (event, self.open.remove(id)) {
            (Event::Became(Status::AwaitingApproval), _) => Standing::Held,
            (Event::Became(Status::Approved), _) => Standing::Granted(entry["call"].clone()),
            (Event::Postponed, Some(Standing::Spent(call))) => Standing::Granted(call),
            (Event::Became(Status::Submitted), standing) => match standing {
                Some(Standing::Granted(call)) if call == entry["call"] => Standing::Spent(call),
                None if !was_held || self.is_partial => return Ok(()),
                _ => return Err("it sends a call that was held, and no entry approves that call"),
            },
            _ => return Ok(()),
        };
        self.open.insert(id.to_owned(), next);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_held_call_is_sent_only_on_an_unspent_grant_for_that_call() {
        let cases = [
            ("submitted confirmed", true),
            ("awaiting_approval code_sent approved submitted", true),
            ("awaiting_approval approved submitted postponed submitted", true),
            ("awaiting_approval approved awaiting_approval approved submitted", true),
            ("awaiting_approval submitted", false),
            ("awaiting_approval first_approval submitted", false),
            ("awaiting_approval approved:other submitted", false),
            ("awaiting_approval approved awaiting_approval submitted", false),
            ("awaiting_approval approved denied submitted", false),
            ("awaiting_approval approved submitted submitted", false),
            ("awaiting_approval approved submitted confirmed submitted", false),
            ("refused submitted", false),
        ];
        for (story, verifies) in cases {
            let mut grants = Grants::default();
            let verdict = story.split(' ').enumerate().try_for_each(|(index, word)| {
                let (event, call) = word.split_once(':').unwrap_or((word, "call"));
                let earlier = (index > 0).then_some(index);
                grants
                    .see(&json!({"intent": "a", "event": event, "call": call, "earlier": earlier}))
            });
            assert_eq!(verdict.is_ok(), verifies, "{story}");
        }
    }
}
