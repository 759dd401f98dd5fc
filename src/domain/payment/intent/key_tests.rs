//! The provider's idempotency key, and the answers that a provider can replay under it.

use serde_json::json;

use super::{
    Status::*,
    tests::{intent, now, record, refund, report, text},
    *,
};
use crate::domain::call::{
    Original,
    account::Environment,
    facts::{Facts, Refund},
    outcome::{Delivery, Outcome},
    profile::Profile,
};

fn claimed(number: u8, request: Request, latest: Option<&Intent>) -> Intent {
    let mut claimed = intent(number, request, Submitted, 0);
    claimed.provider_key = Some(ProviderKey::for_claim(&claimed, latest));
    claimed
}

fn settled(mut intent: Intent, report: Report, namesakes: &[Intent]) -> Intent {
    let report = report.held_against(&intent, namesakes);
    assert!(intent.advance(Step::Settle(report), now()));
    intent
}

fn rejection(status: u16, debug_id: &str) -> Report {
    report(text(json!({"ok": false, "status": status, "debug_id": debug_id})))
}

#[test]
fn the_key_depends_only_on_what_the_agent_sends_again() {
    fn lower(request: &mut Request) {
        let Request { call, hash, amount, .. } = request.clone();
        request.original = Some(Original { call, hash, amount: amount.unwrap() });
        request.hash = "lowered".to_owned();
    }
    type Edit = fn(&mut Request);
    let cases: [(&str, Edit, bool); 9] = [
        ("another ledger", |_| {}, true),
        ("another reason", |it| it.reason = Some("again".into()), true),
        ("other credentials", |it| it.account.id = "paypal:b".into(), true),
        ("a lower amount", lower, true),
        ("another agent", |it| it.agent = "sales".into(), false),
        ("another customer", |it| it.bound_to = Some("ana".into()), false),
        ("another key", |it| it.idempotency_key = Some("j".into()), false),
        ("another call", |it| it.hash = "other".into(), false),
        ("the sandbox", |it| it.account.environment = Environment::Sandbox, false),
    ];
    let first = claimed(1, refund("a", Some("k")), None).provider_key;
    for (case, edit, is_same) in cases {
        let mut request = refund("a", Some("k"));
        edit(&mut request);
        assert_eq!(claimed(2, request, None).provider_key == first, is_same, "{case}");
    }
}

#[test]
fn a_call_takes_the_next_key_only_when_the_provider_remembers_the_last() {
    let cases = [
        ("never sent", vec![report(Delivery::NeverSent(String::new()))], 0),
        ("a rate limit", vec![rejection(429, "a"), rejection(429, "a")], 0),
        ("two rejections", vec![rejection(422, "a"), rejection(422, "b")], 0),
        ("a rejection, replayed", vec![rejection(422, "a"), rejection(422, "a")], 1),
        ("a failed refund", vec![record("R1", Outcome::Failed)], 1),
        (
            "two that paid",
            vec![record("R1", Outcome::Confirmed), record("R2", Outcome::Confirmed)],
            2,
        ),
    ];
    for (case, answers, expected) in cases {
        let latest = answers.into_iter().fold(None, |latest: Option<Intent>, answer| {
            Some(settled(claimed(1, refund("a", None), latest.as_ref()), answer, &[]))
        });
        let next = claimed(2, refund("a", None), latest.as_ref());
        assert_eq!(next.provider_key.unwrap().generation, expected, "{case}");
        assert_eq!(latest.unwrap().was_rejected_again(), case == "a rejection, replayed");
    }
}

#[test]
fn a_retry_after_a_declared_failure_shares_its_key_and_its_payment_is_booked_once() {
    let mut declared = claimed(1, refund("a", None), None);
    declared = settled(declared, report(Delivery::Lost(String::new())), &[]);
    assert!(declared.advance(Step::Declare(Outcome::Failed, Remark::default()), now()));
    let retry = claimed(2, refund("a", None), Some(&declared));
    assert_eq!(retry.provider_key, declared.provider_key);

    let paid = || record("R1", Outcome::Confirmed);
    for (first, second) in [(declared.clone(), retry.clone()), (retry, declared)] {
        let first = settled(first, paid(), &[]);
        let second = settled(second, paid(), std::slice::from_ref(&first));
        assert_eq!((first.status, second.status), (Confirmed, Failed));
        assert!(!second.is_suspect && second.provider_id.is_none());
    }
}

#[test]
fn an_answer_is_booked_for_the_amount_that_the_provider_gives() {
    let answer = |amount: Option<&str>| {
        let amount = amount.map(|value| json!({"currency_code": "USD", "value": value}));
        report(text(json!({"id": "R1", "status": "COMPLETED", "amount": amount})))
    };
    let cases = [
        ("no amount", answer(None), None, "10.00", false),
        ("the same", answer(Some("10.00")), None, "10.00", false),
        ("another", answer(Some("80.00")), None, "80.00", true),
        ("an earlier refund", answer(None), Some("80 USD"), "80.00", true),
        ("an earlier, equal refund", answer(None), Some("10 USD"), "10.00", true),
    ];
    for (case, answer, listed, booked, is_surprising) in cases {
        let listed = listed.map(|amount| Refund {
            id: "R1".to_owned(),
            amount: amount.parse().unwrap(),
            outcome: Outcome::Confirmed,
            at: now(),
            target: None,
        });
        let facts = Some(Facts { refunds: Some(Vec::from_iter(listed)), ..Facts::default() });
        let intent = settled(claimed(1, Request { facts, ..refund("a", None) }, None), answer, &[]);
        assert_eq!(intent.request.amount.unwrap().decimal(), booked, "{case}");
        assert_eq!(intent.surprise().is_some(), is_surprising, "{case}");
    }
}

#[test]
fn an_http_error_proves_a_rejection_only_where_the_profile_says_so() {
    let rule = "[[outcomes]]\nwhen = { http_status = '429' }\nis = 'failed'\ntransient = true";
    let cases = [("", 429, None), ("", 401, None), (rule, 401, None), (rule, 429, Some(true))];
    for (profile, status, is_transient) in cases {
        let profile: Profile = toml::from_str(profile).unwrap();
        let answer = Delivery::HttpError { status, cause: String::new() };
        match Report::of_delivery(&refund("a", None), &profile, answer).settlement {
            Settlement::Failed(proof) => assert_eq!(Some(proof.is_transient()), is_transient),
            other => assert_eq!((other, is_transient), (Settlement::Unknown, None)),
        }
    }
}
