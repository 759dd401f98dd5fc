//! What the one message about a set of calls displays. Nothing that a yes must cover is cut short:
//! a call whose lines do not fit stays out of the set.

use serde_json::Value;

use crate::domain::{
    call::{
        Request,
        facts::{Facts, NO_FACTS},
        finding::{Finding, needs_passkey},
    },
    payment::{
        intent::{Intent, Shown, Status},
        intent_id::IntentId,
    },
    values::{
        json::scalar_text,
        money::Money,
        text::{clipped, inert, sentence, visible},
    },
};

/// These count UTF-16 units, as the chat services do. Reasons and warnings must be in the part of a
/// message that Discord displays, and the whole must stay below what Slack refuses.
const MAX_LINE_UNITS: usize = 700;
const MAX_WARNING_UNITS: usize = 3000;
const MAX_TOTAL_UNITS: usize = 9000;
const NOT_BY_CODE: &str = "It needs a passkey, so the code does not approve it.";
const NOTHING_ELSE: &str =
    "Unless a call's own lines say so, nothing has gone back on its payment, and none is disputed.";

#[derive(Clone, Debug, Default)]
pub struct SetCard {
    /// The calls that its code approves, and what it displays of each.
    pub members: Vec<Intent>,
    pub shown: Vec<Shown>,
    /// What holds for several of them.
    pub shared_lines: Vec<String>,
    /// Each member that has a warning or further arguments, followed by those.
    pub warning_lines: Vec<String>,
    /// Each of the other members.
    pub plain_lines: Vec<String>,
    /// The calls that wait, and must be decided one at a time.
    pub left_out: Vec<IntentId>,
}

impl SetCard {
    /// Those of `intents` that no longer wait are passed over.
    pub fn of(intents: &[Intent]) -> Self {
        let waiting =
            Vec::from_iter(intents.iter().filter(|it| it.status() == Status::AwaitingApproval));
        let common = common_arguments(&waiting);
        let mut card = Self::default();
        card.shared_lines.extend(common.iter().map(|it| format!("Each call also sends {it}")));
        if waiting.iter().all(|intent| intent.request.facts.is_some()) {
            card.shared_lines.push(NOTHING_ELSE.to_owned());
        }
        if waiting.iter().any(|it| it.request.facts.is_none() && it.request.gives_money_back()) {
            card.shared_lines.push(NO_FACTS.to_owned());
        }
        let has_a_code = waiting.iter().any(|intent| !needs_passkey(&intent.findings));
        for intent in &waiting {
            let shown = shown_in_set(intent, &waiting);
            if !intent.is_abridged && card.add_lines(intent, &shown, &common, has_a_code) {
                card.members.push((*intent).clone());
                card.shown.push(shown);
            } else {
                card.left_out.push(intent.id.clone());
            }
        }
        card
    }

    pub fn takes_a_code(&self) -> bool {
        self.members.len() > self.needing_a_passkey().len()
    }

    /// The members that a signature approves, and a code does not.
    pub fn needing_a_passkey(&self) -> Vec<&IntentId> {
        let members = self.members.iter().filter(|member| needs_passkey(&member.findings));
        members.map(|member| &member.id).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        let parts = [&self.shared_lines, &self.warning_lines, &self.plain_lines];
        parts.into_iter().flatten().cloned().chain(self.left_out_line()).collect()
    }

    pub fn left_out_line(&self) -> Option<String> {
        let ids = Vec::from_iter(self.left_out.iter().map(IntentId::as_str)).join(" ");
        (!ids.is_empty()).then(|| {
            format!("NOT in this set, since what must be read about them does not fit: {ids}")
        })
    }

    /// Adds all of a member's lines, or none if they do not fit.
    fn add_lines(
        &mut self,
        intent: &Intent,
        shown: &Shown,
        common: &[String],
        has_a_code: bool,
    ) -> bool {
        let is_beyond_the_code = has_a_code && needs_passkey(&intent.findings);
        let text = |finding: &Finding| sentence(&visible(&finding.message));
        let (routine, warnings): (Vec<_>, Vec<_>) =
            shown.findings.iter().partition(|finding| finding.is_routine());
        let mut shared = Vec::from_iter(routine.into_iter().map(text));
        shared.retain(|line| !self.shared_lines.contains(line));
        let arguments = further_arguments(&intent.request).into_iter();
        let own = warnings
            .into_iter()
            .map(text)
            .chain(is_beyond_the_code.then(|| NOT_BY_CODE.to_owned()))
            .chain(intent.lowering())
            .chain(shown.facts.iter().flat_map(fact_lines))
            .chain(
                arguments.filter(|it| !common.contains(it)).map(|it| format!("Also sends {it}")),
            );
        let mut own = Vec::from_iter(own.map(|line| format!("  ! {line}")));
        let mut plain = vec![member_line(intent)];
        if !own.is_empty() {
            own.splice(0..0, plain.drain(..));
        }
        let in_warnings =
            units(&self.shared_lines) + units(&self.warning_lines) + units(&shared) + units(&own);
        let fits = in_warnings <= MAX_WARNING_UNITS
            && in_warnings + units(&self.plain_lines) + units(&plain) <= MAX_TOTAL_UNITS
            && shared.iter().chain(&own).all(|line| units_of(line) <= MAX_LINE_UNITS);
        if fits {
            self.shared_lines.extend(shared);
            self.warning_lines.extend(own);
            self.plain_lines.extend(plain);
        }
        fits
    }
}

/// A hundred of these fit in one message.
pub fn member_line(intent: &Intent) -> String {
    let request = &intent.request;
    let what = request.amount.map_or_else(|| request.headline(), |amount| amount.to_string());
    let who = [intent.party(), intent.sale().items.or(request.target.clone())];
    let about = Vec::from_iter(who.iter().flatten().map(|it| clipped(&inert(it), 20))).join(", ");
    format!("{} {about} {}", clipped(&inert(&what), 20), intent.id)
}

/// A routine reason is displayed once, in the words of the first call that has it. Of the facts,
/// only what has gone back and the disputes are displayed.
fn shown_in_set(intent: &Intent, set: &[&Intent]) -> Shown {
    let as_displayed = |finding: &Finding| {
        let all = set.iter().flat_map(|member| member.reasons());
        let mut alike = all.filter(|it| it.is_routine() && it.concern == finding.concern);
        let message = match alike.next().filter(|_| finding.is_routine()) {
            Some(first) if alike.any(|other| other.message != first.message) => {
                format!("for example, {}", first.message)
            }
            _ => return finding.clone(),
        };
        Finding { message, compared: Default::default(), ..finding.clone() }
    };
    let facts = intent.request.facts.clone().map(|facts| Facts {
        captured: facts.captured,
        refunded: facts.refunded,
        refunded_at_least: facts.refunded_at_least,
        outside: facts.outside,
        disputed: facts.disputed,
        disputes: facts.disputes,
        gap: facts.gap,
        ..Facts::default()
    });
    let findings = intent.reasons().into_iter().map(as_displayed).collect();
    Shown { findings, facts, ..Shown::of(intent) }
}

fn fact_lines(facts: &Facts) -> Vec<String> {
    let mut lines = if facts.is_eventful() { facts.refund_lines() } else { Vec::new() };
    lines.extend(facts.dispute_line().filter(|_| facts.is_disputed()));
    lines.extend(facts.gap.as_ref().map(|gap| format!("Some facts could not be had: {gap}")));
    lines
}

fn common_arguments(set: &[&Intent]) -> Vec<String> {
    let mut each = set.iter().map(|intent| further_arguments(&intent.request));
    let mut common = each.next().unwrap_or_default();
    each.for_each(|arguments| common.retain(|argument| arguments.contains(argument)));
    common.retain(|argument| units_of(argument) <= MAX_LINE_UNITS / 2);
    common
}

/// Each value that the call sends besides its target and its amount, as `name: "value"`.
fn further_arguments(request: &Request) -> Vec<String> {
    let is_on_its_line = |text: &str| {
        let is_amount = |amount: Money| {
            let currency = amount.currency();
            text.eq_ignore_ascii_case(currency.code())
                || text == amount.minor().to_string()
                || format!("{text} {}", currency.code()).parse().ok() == Some(amount)
        };
        request.target.as_deref() == Some(text) || request.amount.is_some_and(is_amount)
    };
    let contents = request.call.contents();
    let mut lines = Vec::new();
    let mut unread = vec![(String::new(), contents.as_ref())];
    while let Some((path, value)) = unread.pop() {
        match value {
            Value::Object(fields) => {
                unread.extend(fields.iter().rev().map(|(key, it)| (format!("{path}.{key}"), it)))
            }
            Value::Null => {}
            _ if scalar_text(value).is_some_and(|text| is_on_its_line(&text)) => {}
            _ => lines.push(visible(&format!("{}: {value}", path.trim_start_matches('.')))),
        }
    }
    lines
}

fn units(lines: &[String]) -> usize {
    lines.iter().map(|line| units_of(line)).sum()
}

fn units_of(line: &str) -> usize {
    inert(line).encode_utf16().count() + "\n".len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::domain::{
        call::finding::{Kind, Verdict},
        payment::intent::tests::{intent, refund},
    };

    fn held(number: u8, note: &str, warning: Option<String>) -> Intent {
        let mut request = refund("", None);
        request.call.arguments = json!({"id": "CAPTURE", "amount": {"value": "10.00"}});
        if !note.is_empty() {
            request.call.arguments["note"] = note.into();
        }
        let mut held = intent(number, request, Status::AwaitingApproval, 1);
        held.findings.push(Finding::new(Verdict::Ask, Kind::Rule, format!("rule {number}")));
        held.findings.extend(warning.map(|it| Finding::new(Verdict::Ask, Kind::PaidLookAlike, it)));
        held
    }

    #[test]
    fn whatever_counts_as_shown_is_displayed_whole() {
        let warning = |number: u8| Some(format!("Twin {number} {}", "<".repeat(40)));
        let cases: [(&str, Vec<Intent>, usize); 6] = [
            ("plain calls", (0..100).map(|n| held(n, "", None)).collect(), 100),
            ("one note for all", (0..100).map(|n| held(n, "Sorry", None)).collect(), 100),
            ("a note each", (0..5).map(|n| held(n, &format!("For {n}"), None)).collect(), 5),
            ("a long note", vec![held(1, &"x".repeat(700), None), held(2, "", None)], 1),
            ("one warning", vec![held(1, "", None), held(2, "", warning(2))], 2),
            ("too many warnings", (0..100).map(|n| held(n, "", warning(n))).collect(), 9),
        ];
        for (case, intents, members) in cases {
            let card = SetCard::of(&intents);
            let displayed = card.lines().join("\n").to_lowercase();
            assert_eq!((card.members.len(), card.shown.len()), (members, members), "{case}");
            assert_eq!(card.left_out.len(), intents.len() - members, "{case}");
            for (member, shown) in card.members.iter().zip(&card.shown) {
                assert_eq!(shown.findings.len(), member.findings.len(), "{case}");
                let note = member.request.call.arguments["note"].as_str();
                for text in shown.findings.iter().map(|it| &*it.message).chain(note) {
                    assert!(displayed.contains(&text.to_lowercase()), "{case}: {text}");
                }
            }
        }
    }

    #[test]
    fn a_call_with_only_its_target_and_amount_takes_one_line() {
        let card = SetCard::of(&[held(1, "", None), held(2, "Hello", None)]);
        assert_eq!((card.plain_lines.len(), card.warning_lines.len()), (1, 2));
    }
}
