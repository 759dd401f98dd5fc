//! The rules of "never twice", as tables.

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Status::*, *};
use crate::domain::{
    approval::person::Actor,
    call::{
        Call, Original,
        account::{Account, Environment},
        facts::{Facts, Refund},
        finding::Kind,
        outcome::{Delivery, Outcome},
        profile::{Profile, Reading},
    },
    policy::Policy,
};

pub fn minutes_ago(minutes: i64) -> Timestamp {
    "2026-06-01T12:00Z".parse::<Timestamp>().unwrap() - SignedDuration::from_mins(minutes)
}

pub fn now() -> Timestamp {
    minutes_ago(0)
}

/// A refund of 10.00 USD on one capture, by the agent `support`.
pub fn refund(note: &str, key: Option<&str>) -> Request {
    let call = Call::new("paypal", "create_refund", json!({"note": note}));
    let account = Account { environment: Environment::Live, id: "paypal:a".to_owned() };
    Request {
        target: Some("CAPTURE".to_owned()),
        moves_money: true,
        amount: "10 USD".parse().ok(),
        idempotency_key: key.map(str::to_owned),
        ..Request::new("support", call, account)
    }
}

/// An intent that has stood in `status` for so many minutes. Its id ends in `number`.
pub fn intent(number: u8, request: Request, status: Status, minutes: i64) -> Intent {
    let (id, at) = (format!("cs_{number:016}").parse().unwrap(), minutes_ago(minutes));
    let claim = (!status.is_waiting()).then(|| Claim { keyed: true, ..Claim::unowned(at) });
    Intent { status, claim, ..Intent::new(id, request, at, at + SignedDuration::from_hours(24)) }
}

fn suspect(intent: Intent) -> Intent {
    Intent { is_suspect: true, ..intent }
}

pub fn report(delivery: Delivery) -> Report {
    let profile: Profile =
        toml::from_str(include_str!("../../../../upstreams/paypal/profile.toml")).unwrap();
    Report::of_delivery(&refund("", None), &profile, delivery)
}

pub fn text(body: Value) -> Delivery {
    Delivery::Answered(json!({"content": [{"type": "text", "text": body.to_string()}]}))
}

pub fn record(id: &str, outcome: Outcome) -> Report {
    Report::of_record(id, Reading::new(outcome, None))
}

#[test]
fn only_proof_fails_a_write() {
    let error = |code| Delivery::Errored { code, message: String::new(), data: None };
    let sdk_error =
        |text: &str| Delivery::Answered(json!({"isError": true, "content": [{"text": text}]}));
    let cases = [
        (Delivery::NeverSent(String::new()), json!("never_sent")),
        (text(json!({"ok": false, "status": 422})), json!("rejected_by_provider")),
        (sdk_error("MCP error -32602: Input validation error: x"), json!("rejected_by_provider")),
        (text(json!({"id": "R1", "status": "FAILED"})), json!({"recorded_as_failed": "R1"})),
        (sdk_error("MCP error -32602: Invalid tools/call result: x"), Value::Null),
        (text(json!({"ok": false, "status": 503})), Value::Null),
        (text(json!("anything else")), Value::Null),
        (Delivery::Answered(json!({"resultType": "input_required"})), Value::Null),
        (Delivery::Lost(String::new()), Value::Null),
        (error(-32700), Value::Null),
        (error(-32601), Value::Null),
        (error(-32602), Value::Null),
    ];
    for (delivery, expected) in cases {
        let case = format!("{delivery:?}");
        match report(delivery).settlement {
            Settlement::Failed(proof) => assert_eq!(json!(proof), expected, "{case}"),
            other => assert_eq!((other, Value::Null), (Settlement::Unknown, expected), "{case}"),
        }
    }
}

#[test]
fn a_report_settles_only_what_it_proves() {
    let sent = |status| intent(1, refund("", None), status, 1);
    let with_id = |status| Intent { provider_id: Some("R1".to_owned()), ..sent(status) };
    let resent =
        || Intent { recovery: Recovery { resends: 1, ..Recovery::default() }, ..sent(Unknown) };
    let rejection = || report(text(json!({"ok": false, "status": 422})));
    let cases = [
        ("a rejection", sent(Submitted), rejection(), Some(Failed)),
        ("a late rejection", sent(Unknown), rejection(), Some(Failed)),
        ("a rejection after a resend", resent(), rejection(), None),
        ("an unsent resend", resent(), report(Delivery::NeverSent(String::new())), None),
        ("a rejection of what was accepted", with_id(Pending), rejection(), None),
        ("the key's own failed refund", resent(), record("R1", Outcome::Failed), Some(Failed)),
        ("its own record", with_id(Pending), record("R1", Outcome::Failed), Some(Failed)),
        ("another's record", with_id(Pending), record("R2", Outcome::Failed), None),
        ("a failure after success", with_id(Confirmed), record("R1", Outcome::Failed), None),
        ("success after proof", sent(Failed), record("R1", Outcome::Confirmed), Some(Confirmed)),
        ("a stale acceptance", with_id(Failed), record("R1", Outcome::Pending), None),
        (
            "acceptance after a person's word",
            suspect(sent(Failed)),
            record("R1", Outcome::Pending),
            Some(Pending),
        ),
        ("a report on what was never sent", sent(Approved), record("R1", Outcome::Confirmed), None),
    ];
    for (case, intent, report, expected) in cases {
        assert_eq!(intent.after(&Step::Settle(report)), expected, "{case}");
    }
}

#[test]
fn a_yes_is_kept_only_while_the_call_provably_did_not_happen() {
    let approved = |status| {
        let (mut intent, policy) = (intent(1, refund("", None), status, 0), Policy::default());
        let by = policy.person(&Actor::Terminal(String::new()));
        intent.approvals.push(policy.approval_of(&intent, by, None, now()));
        intent
    };
    let answer = |status: u16| Report {
        attempt: Some(0),
        ..report(text(json!({"ok": false, "status": status})))
    };
    let mut postponed = approved(Submitted);
    assert!(postponed.advance(Step::Settle(answer(429)), now()));
    assert_eq!(
        [minutes_ago(60), now(), minutes_ago(-1)].map(|at| postponed.is_backing_off(at)),
        [false, true, false]
    );
    assert!(postponed.advance(Step::Claim(Claim::unowned(now())), now()));
    let cases = [
        ("a rate limit", approved(Submitted), answer(429), Some(Approved)),
        (
            "never sent",
            approved(Submitted),
            report(Delivery::NeverSent(String::new())),
            Some(Approved),
        ),
        ("a lasting rejection", approved(Submitted), answer(422), Some(Failed)),
        ("no proof", approved(Submitted), answer(503), Some(Unknown)),
        ("a late rate limit", approved(Unknown), answer(429), Some(Failed)),
        ("nobody's yes", intent(1, refund("", None), Submitted, 0), answer(429), Some(Failed)),
        ("the answer to an earlier claim", postponed, answer(429), None),
    ];
    for (case, intent, report, expected) in cases {
        assert_eq!(intent.after(&Step::Settle(report)), expected, "{case}");
    }
}

#[test]
fn a_repeat_is_answered_by_the_call_that_matters_most() {
    let keyed = |number, status, minutes| intent(number, refund("a", Some("k")), status, minutes);
    let elsewhere = |edit: fn(&mut Request)| {
        let mut earlier = keyed(1, Confirmed, 1);
        edit(&mut earlier.request);
        vec![earlier]
    };
    fn lower(request: &mut Request) {
        let (call, hash) = (request.call.clone(), std::mem::take(&mut request.hash));
        request.original = request.amount.map(|amount| Original { call, hash, amount });
    }
    let (key, none) = (refund("a", Some("k")), refund("a", None));
    let cases = [
        ("a key, years later", &key, vec![keyed(1, Confirmed, 1_000_000)], "replay 1"),
        ("a key that was denied", &key, vec![keyed(1, Denied, 1)], "replay 1"),
        ("a key that failed", &key, vec![keyed(1, Failed, 1)], "new"),
        ("a hold that is overdue", &key, vec![keyed(1, AwaitingApproval, 1500)], "new"),
        (
            "paid, then expired",
            &key,
            vec![keyed(1, Confirmed, 9), keyed(2, Expired, 1)],
            "replay 1",
        ),
        (
            "paid, then held",
            &key,
            vec![keyed(1, Confirmed, 9), keyed(2, AwaitingApproval, 1)],
            "replay 1",
        ),
        ("paid, then denied", &key, vec![keyed(1, Confirmed, 9), keyed(2, Denied, 1)], "replay 1"),
        ("failed, then held", &key, vec![keyed(1, Failed, 9), keyed(2, Approved, 1)], "replay 2"),
        ("another call", &refund("b", Some("k")), vec![keyed(1, Failed, 1)], "conflict 1"),
        (
            "a key that has named two calls",
            &key,
            vec![intent(2, refund("b", Some("k")), Confirmed, 1), keyed(1, Confirmed, 9)],
            "replay 1",
        ),
        ("another key", &refund("a", Some("j")), vec![keyed(1, Confirmed, 1)], "new"),
        ("another agent's key", &key, elsewhere(|it| it.agent = "sales".into()), "new"),
        ("other credentials", &key, elsewhere(|it| it.account.id = "paypal:b".into()), "replay 1"),
        ("an edited payee", &key, elsewhere(|it| it.hash = "other".into()), "replay 1"),
        ("no key, at once", &none, vec![keyed(1, Confirmed, 29)], "replay 1"),
        ("no key, and it was lowered", &none, elsewhere(lower), "replay 1"),
        ("no key, later", &none, vec![keyed(1, Confirmed, 31)], "new"),
        ("no key, still unknown", &none, vec![keyed(1, Unknown, 1_000_000)], "replay 1"),
    ];
    for (case, request, earlier, expected) in cases {
        let found = match classify(request, &earlier, minutes_ago(30), now()) {
            Repeat::New => "new".to_owned(),
            Repeat::Replay(it) => format!("replay {}", &it.id.as_str()[18..]),
            Repeat::KeyConflict(it) => format!("conflict {}", &it.id.as_str()[18..]),
        };
        assert_eq!(found, expected, "{case}");
    }
}

#[test]
fn input_continues_only_a_call_that_asked_for_it() {
    let mut request = refund("a", Some("k"));
    request.call.input.insert("requestState".to_owned(), "answered".into());
    request.hash = request.call.hash();
    for (result, is_new) in [(json!({"resultType": "input_required"}), true), (json!({}), false)] {
        let earlier =
            [Intent { result: Some(result), ..intent(1, refund("a", Some("k")), Unknown, 1) }];
        assert_eq!(matches!(classify(&request, &earlier, now(), now()), Repeat::New), is_new);
    }
}

#[test]
fn a_look_alike_is_held_for_as_long_as_it_could_be_a_retry() {
    use Kind::*;
    let exact = |status, minutes| intent(1, refund("a", None), status, minutes);
    let reworded = |status, minutes| intent(1, refund("b", None), status, minutes);
    let other_amount = |status| intent(1, Request { amount: None, ..refund("b", None) }, status, 1);
    let lower_case = Request { target: Some("capture".to_owned()), ..refund("b", None) };
    let cases: [(&str, Intent, &[Kind]); 12] = [
        ("held", reworded(AwaitingApproval, 1), &[HeldLookAlike]),
        ("paid today", reworded(Confirmed, 1400), &[PaidLookAlike]),
        ("paid under another spelling", intent(1, lower_case, Confirmed, 1), &[PaidLookAlike]),
        ("paid months ago", reworded(Confirmed, 200_000), &[PaidLookAlike]),
        ("pending for days", reworded(Pending, 9000), &[PaidLookAlike]),
        ("unknown", reworded(Unknown, 9000), &[PaidLookAlike, UnknownOnTarget]),
        ("another amount, unknown", other_amount(Unknown), &[UnknownOnTarget]),
        ("another amount, paid", other_amount(Confirmed), &[]),
        ("proved failed", exact(Failed, 1), &[]),
        ("declared failed long ago", suspect(exact(Failed, 9000)), &[FailedLookAlike]),
        ("declared failed, and paid after all", suspect(exact(Confirmed, 9000)), &[PaidLookAlike]),
        ("another wording, declared failed", suspect(reworded(Failed, 9000)), &[FailedLookAlike]),
    ];
    for (case, earlier, expected) in cases {
        // The ledger must load whatever the rule needs.
        assert!(expected.is_empty() || earlier.relevant_at() > 0);
        let findings = look_alikes(&refund("a", None), &[earlier], minutes_ago(1440), now());
        assert_eq!(Vec::from_iter(findings.iter().map(Finding::kind)), expected, "{case}");
    }
}

#[test]
fn a_retry_is_judged_by_the_refunds_that_are_listed_now() {
    use Kind::*;
    let cases = [
        ("nothing new", "k", None, vec![], FailedLookAlike),
        ("a failed refund", "k", None, vec![Outcome::Failed], FailedLookAlike),
        ("a refund", "k", None, vec![Outcome::Confirmed], KeyPaid),
        ("a pending refund", "k", None, vec![Outcome::Pending], KeyPaid),
        ("a refund, and a new key", "j", None, vec![Outcome::Confirmed], PaidLookAlike),
        ("its own, pending", "k", Some("R1"), vec![Outcome::Pending], KeyPaid),
        ("its own, failed", "k", Some("R1"), vec![Outcome::Failed], FailedLookAlike),
        ("not its own", "k", Some("R2"), vec![Outcome::Confirmed], FailedLookAlike),
    ];
    for (case, key, provider_id, outcomes, expected) in cases {
        let mut declared = suspect(intent(1, refund("a", Some("k")), Failed, 10));
        declared.provider_id = provider_id.map(str::to_owned);
        let refunds = Some(outcomes.into_iter().map(|it| listed("R1", it, 10)).collect());
        let facts = Some(Facts { refunds, ..Facts::default() });
        let retry = Request { facts, ..refund("a", Some(key)) };
        let findings = look_alikes(&retry, &[declared], minutes_ago(1440), now());
        assert_eq!(Vec::from_iter(findings.iter().map(Finding::kind)), [expected], "{case}");
    }
}

fn listed(id: &str, outcome: Outcome, minutes: i64) -> Refund {
    let amount = "10 USD".parse().unwrap();
    Refund { id: id.to_owned(), amount, outcome, at: minutes_ago(minutes), target: None }
}

#[test]
fn a_listed_refund_settles_only_the_call_that_it_belongs_to() {
    let made = |id| listed(id, Outcome::Confirmed, 10);
    let facts = Some(Facts { refunds: Some(vec![made("BEFORE")]), ..Facts::default() });
    let lost = intent(1, Request { facts, ..refund("a", None) }, Unknown, 10);
    let other = |status, id: Option<&str>| Intent {
        provider_id: id.map(str::to_owned),
        ..intent(2, refund("b", None), status, 11)
    };
    let cases = [
        ("the only one", vec![made("R1")], vec![], "found"),
        ("one that was there before", vec![made("BEFORE")], vec![], "absent"),
        ("one from long before", vec![listed("R1", Outcome::Confirmed, 13)], vec![], "absent"),
        ("one from long after", vec![listed("R1", Outcome::Confirmed, 7)], vec![], "ambiguous"),
        ("a failed one", vec![listed("R1", Outcome::Failed, 10)], vec![], "absent"),
        (
            "a pending one, which may yet fail",
            vec![listed("R1", Outcome::Pending, 10)],
            vec![],
            "ambiguous",
        ),
        ("two", vec![made("R1"), made("R2")], vec![], "ambiguous"),
        ("another call's", vec![made("R1")], vec![other(Confirmed, Some("R1"))], "absent"),
        ("a failed call's", vec![made("R1")], vec![other(Failed, Some("R1"))], "absent"),
        ("perhaps an unknown call's", vec![made("R1")], vec![other(Unknown, None)], "ambiguous"),
        (
            "perhaps a declared failure's",
            vec![made("R1")],
            vec![suspect(other(Failed, None))],
            "ambiguous",
        ),
    ];
    for (case, listed, earlier, expected) in cases {
        let found = match lost.weigh(&listed, &earlier) {
            Evidence::Found(report) if report.settlement == Settlement::Confirmed => "found",
            Evidence::Found(_) => "found, but not confirmed",
            Evidence::Ambiguous { .. } => "ambiguous",
            Evidence::Absent => "absent",
        };
        assert_eq!(found, expected, "{case}");
    }
}

#[test]
fn a_call_is_resent_only_under_the_providers_key() {
    type Edit = fn(&mut Intent);
    let cases: [(&str, i64, Edit, bool); 6] = [
        ("unknown", 59, |_| {}, true),
        ("after an hour", 60, |_| {}, false),
        ("pending", 1, |it| it.status = Pending, false),
        ("sent with no key", 1, |it| it.claim = Some(Claim::unowned(now())), false),
        ("sent under other credentials", 1, |it| it.request.account.id = "paypal:b".into(), false),
        ("edited since", 1, |it| it.request.call.arguments = json!({}), false),
    ];
    for (case, minutes, edit, expected) in cases {
        let mut lost = intent(1, refund("a", None), Unknown, minutes);
        edit(&mut lost);
        assert_eq!(
            lost.resend_deadline(&refund("a", None).account, now()).is_some(),
            expected,
            "{case}"
        );
    }
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let onward =
        vec![Step::Approve, Step::Claim(Claim::unowned(now())), Step::Hold { remind_at: now() }];
    let ending =
        vec![Step::Deny(Remark::default()), Step::Expire, Step::Cancel, Step::Refuse, Step::Doubt];
    let outcome = || prop::sample::select(Outcome::ALL);
    let step = prop_oneof![
        4 => prop::sample::select(onward),
        1 => prop::sample::select(ending),
        2 => outcome().prop_map(|it| Step::Settle(record("R1", it))),
        1 => outcome().prop_map(|it| Step::Declare(it, Remark::default())),
    ];
    prop::collection::vec(step, 0..40)
}

proptest! {
    #![proptest_config(crate::domain::testing::seeded())]

    #[test]
    fn no_order_of_steps_breaks_a_promise(steps in steps()) {
        let (mut intent, mut claims) = (intent(1, refund("a", None), Approved, 0), 0);
        for step in steps {
            let before = intent.status;
            if !intent.advance(step.clone(), now()) {
                prop_assert_eq!(intent.status, before);
                continue;
            }
            // A doubted call may have been claimed in the ledger that the backup was made from.
            claims += i32::from(intent.status == Submitted || matches!(step, Step::Doubt));
            prop_assert!(claims <= 1, "claimed twice");
            prop_assert!(claims == 1 || !intent.status.counts(), "counted without a claim");
            prop_assert!(claims == 0 || !intent.status.is_waiting(), "waiting again after it was sent");
            prop_assert_ne!(before, Confirmed, "a confirmed payment changed");
            if claims == 1 && !intent.status.counts() && !intent.is_suspect {
                let is_proved = matches!(step, Step::Settle(Report { settlement: Settlement::Failed(_), .. }));
                prop_assert!(is_proved, "a retry could pass with no proof");
            }
        }
    }
}
