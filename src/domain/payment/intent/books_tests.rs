//! What the provider's books and a person's word make of a new call, as tables.

use super::{
    Status::*,
    tests::{intent, minutes_ago, now, refund},
    *,
};
use crate::domain::{
    call::{
        Original,
        facts::{Dispute, Facts, PaymentStatus, Refund},
        finding::{Kind, Verdict},
        outcome::Outcome,
    },
    policy::{History, Policy, Preview},
};

fn listed(id: &str, amount: &str, outcome: Outcome) -> Refund {
    let amount = format!("{amount} USD").parse().unwrap();
    Refund { id: id.to_owned(), amount, outcome, at: minutes_ago(60), target: None }
}

fn by_hand(amount: &str) -> Refund {
    listed("HAND", amount, Outcome::Confirmed)
}

fn lost_dispute(amount: &str, minutes: i64) -> Dispute {
    let paid_back = format!("{amount} USD").parse().ok();
    Dispute {
        id: "D1".into(),
        is_open: false,
        paid_back,
        changed_at: Some(minutes_ago(minutes)),
        ..Dispute::default()
    }
}

/// A payment of 30.00 USD.
fn books(status: PaymentStatus, refunds: Option<Vec<Refund>>, disputes: Vec<Dispute>) -> Facts {
    let gap = refunds.is_none().then(|| "the list is down".to_owned());
    let captured = "30 USD".parse().ok();
    let disputed = Some(false);
    Facts { captured, status: Some(status), disputed, refunds, disputes, gap, ..Facts::default() }
}

fn ours(amount: &str, status: Status, id: Option<&str>) -> Intent {
    let request = Request { amount: format!("{amount} USD").parse().ok(), ..refund("b", None) };
    Intent { provider_id: id.map(str::to_owned), ..intent(2, request, status, 60) }
}

/// What stops a request under a policy that allows everything, and the request as it comes out.
fn stopped_by(mut request: Request, earlier: Vec<Intent>) -> (Vec<Kind>, Request) {
    let rule = toml::from_str("tool = '*'\naction = 'allow'").unwrap();
    let history = History { earlier, ..History::default() };
    let preview = Policy::new(vec![rule], vec![]).admit(&mut request, vec![], &history, now());
    let Preview::Decision(decision) = preview else { panic!("it is a replay") };
    let stops = decision.findings.iter().filter(|finding| finding.verdict != Verdict::Allow);
    (stops.map(Finding::kind).collect(), request)
}

/// A name, the provider's books, our own intents, what stops the call, and the most that is left.
type Case = (&'static str, Facts, Vec<Intent>, &'static [Kind], &'static str);

fn assert_decided(cases: Vec<Case>) {
    for (case, facts, earlier, expected, left) in cases {
        let (kinds, request) =
            stopped_by(Request { facts: Some(facts), ..refund("a", None) }, earlier);
        assert_eq!(kinds, expected, "{case}");
        assert_eq!(request.facts.unwrap().most_left().unwrap().decimal(), left, "{case}");
    }
}

#[test]
fn a_refund_of_ten_is_decided_on_everything_that_has_gone_back() {
    use {Kind::*, PaymentStatus::*};
    let with = |refunds| books(PartlyRefunded, Some(refunds), vec![]);
    let disputed = |refunds, dispute| books(Captured, Some(refunds), vec![dispute]);
    let failed = listed("HAND", "10", Outcome::Failed);
    let pending = listed("HAND", "10", Outcome::Pending);
    assert_decided(vec![
        ("nothing", books(Captured, Some(vec![]), vec![]), vec![], &[], "30.00"),
        ("the same by hand", with(vec![by_hand("10")]), vec![], &[OutsideLookAlike], "20.00"),
        ("the same, on its way", with(vec![pending]), vec![], &[OutsideLookAlike], "20.00"),
        (
            "the same, which failed",
            books(Captured, Some(vec![failed]), vec![]),
            vec![],
            &[],
            "30.00",
        ),
        ("another amount by hand", with(vec![by_hand("5")]), vec![], &[], "25.00"),
        (
            "the same by us",
            with(vec![by_hand("10")]),
            vec![ours("10", Confirmed, Some("HAND"))],
            &[PaidLookAlike],
            "20.00",
        ),
        (
            "ours, whose id never came",
            with(vec![by_hand("5")]),
            vec![ours("5", Confirmed, None)],
            &[],
            "25.00",
        ),
        ("ours, not listed yet", with(vec![]), vec![ours("5", Confirmed, Some("R"))], &[], "25.00"),
        (
            "a dispute",
            disputed(vec![], lost_dispute("10", 2880)),
            vec![],
            &[OutsideLookAlike],
            "20.00",
        ),
        (
            "a larger dispute",
            disputed(vec![], lost_dispute("25", 2880)),
            vec![],
            &[MoreThanIsLeft],
            "5.00",
        ),
        (
            "a dispute that is listed as a refund too",
            disputed(vec![by_hand("15")], lost_dispute("15", 60)),
            vec![],
            &[],
            "15.00",
        ),
        (
            "a dispute, and the same by hand on another day",
            disputed(vec![by_hand("15")], lost_dispute("15", 2880)),
            vec![],
            &[MoreThanIsLeft],
            "0.00",
        ),
    ]);
}

#[test]
fn the_payments_own_status_counts_where_the_list_fails() {
    use {Kind::*, PaymentStatus::*};
    let empty = |status| books(status, Some(vec![]), vec![]);
    let unread = |status| books(status, None, vec![]);
    let paid = |amount| vec![ours(amount, Confirmed, Some("R"))];
    assert_decided(vec![
        ("no such payment", empty(NotFound), vec![], &[NotPayable], "30.00"),
        ("declined", empty(Declined), vec![], &[NotPayable], "30.00"),
        ("not arrived", empty(PaymentStatus::Pending), vec![], &[NotPayable], "30.00"),
        ("wholly refunded, with no list", unread(Refunded), vec![], &[MoreThanIsLeft], "0.00"),
        ("wholly refunded, and the list lags", empty(Refunded), vec![], &[MoreThanIsLeft], "0.00"),
        ("no list", unread(Captured), vec![], &[Unverified], "30.00"),
        ("no list, and we paid some", unread(PartlyRefunded), paid("5"), &[Unverified], "25.00"),
        (
            "no list, and we paid most",
            unread(PartlyRefunded),
            paid("25"),
            &[MoreThanIsLeft],
            "5.00",
        ),
        ("the list lags", empty(PartlyRefunded), vec![], &[Unverified], "30.00"),
        (
            "the status lags",
            books(Captured, Some(vec![by_hand("5")]), vec![]),
            vec![],
            &[Unverified],
            "25.00",
        ),
    ]);
}

#[test]
fn a_refund_that_was_once_listed_is_not_forgotten() {
    let seen = books(PaymentStatus::PartlyRefunded, Some(vec![by_hand("10")]), vec![]);
    let (_, before) = stopped_by(Request { facts: Some(seen), ..refund("a", None) }, vec![]);
    let failed = listed("HAND", "10", Outcome::Failed);
    for (refunds, is_held) in [(None, true), (Some(vec![]), true), (Some(vec![failed]), false)] {
        let mut facts = books(PaymentStatus::Captured, refunds, vec![]);
        facts.recall(before.facts.as_ref().unwrap());
        let (kinds, _) = stopped_by(Request { facts: Some(facts), ..refund("a", None) }, vec![]);
        assert_eq!(kinds.contains(&Kind::OutsideLookAlike), is_held, "{kinds:?}");
    }
}

#[test]
fn a_persons_word_holds_for_every_agent() {
    use Kind::*;
    let lowered = |status| {
        let mut intent = ours("7", status, None);
        let Request { call, hash, .. } = intent.request.clone();
        intent.request.original = Some(Original { call, hash, amount: "80 USD".parse().unwrap() });
        intent
    };
    let aged = |intent| Intent { changed_at: minutes_ago(100_000), ..intent };
    let cases: [(&str, Intent, &[Kind], &[Kind]); 8] = [
        ("held", ours("49", AwaitingApproval, None), &[HeldOnTarget], &[HeldOnTarget]),
        ("approved", ours("49", Approved, None), &[HeldOnTarget], &[HeldOnTarget]),
        ("expired", ours("49", Expired, None), &[], &[]),
        ("denied", ours("49", Denied, None), &[DeniedOnTarget], &[DeniedOnTarget]),
        ("denied long ago", aged(ours("49", Denied, None)), &[DeniedOnTarget], &[]),
        ("lowered", lowered(Confirmed), &[LoweredOnTarget], &[LoweredOnTarget]),
        ("lowered, then cancelled", lowered(Cancelled), &[LoweredOnTarget], &[LoweredOnTarget]),
        ("the same amount long ago", aged(ours("10", Confirmed, None)), &[PaidLookAlike], &[]),
    ];
    for (case, earlier, for_a_refund, for_a_payout) in cases {
        assert!(for_a_refund.is_empty() || earlier.relevant_at() > 0, "{case}");
        for (tool, expected) in [("create_refund", for_a_refund), ("send_payment", for_a_payout)] {
            let mut request = Request { agent: "sales".to_owned(), ..refund("a", None) };
            let mut earlier = earlier.clone();
            request.call.tool = tool.to_owned();
            earlier.request.call.tool = tool.to_owned();
            assert_eq!(stopped_by(request, vec![earlier]).0, expected, "{case}, {tool}");
        }
    }
}

#[test]
fn a_dispute_and_a_refund_of_one_payment_meet() {
    let claim = |refunds| {
        let facts = books(PaymentStatus::PartlyRefunded, Some(refunds), vec![]);
        let mut claim = Request { target: Some("D1".to_owned()), ..refund("claim", None) };
        claim.call.tool = "accept_dispute_claim".to_owned();
        claim.facts = Some(Facts { payment: Some("capture".to_owned()), ..facts });
        claim
    };
    let paid = vec![ours("10", Confirmed, Some("R"))];
    assert_eq!(stopped_by(claim(vec![]), paid).0, [Kind::PaidLookAlike]);
    assert_eq!(stopped_by(claim(vec![by_hand("10")]), vec![]).0, [Kind::OutsideLookAlike]);
    let denied = intent(2, claim(vec![]), Denied, 1);
    assert_eq!(stopped_by(refund("a", None), vec![denied]).0, [Kind::DeniedOnTarget]);
}
