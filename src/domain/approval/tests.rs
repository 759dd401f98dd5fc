//! Approving and the re-check, as tables.

use serde_json::{Value, json};

use super::{
    approve::{Approve, Approved, Assent, approve},
    code::{Code, Codes, Question, SentCode},
    grant::Grant,
    objection::{Objection, Ruling},
    person::{Actor, Service},
};
use crate::domain::{
    audit::{AuditKey, Draft, Entry, Event, GENESIS, Head, Place, Trail},
    call::{
        Request,
        account::Account,
        facts::{Dispute, Facts, PaymentStatus, Refund},
        finding::{
            Kind,
            Verdict::{self, *},
        },
        outcome::Outcome,
    },
    decide::{effect::Effect, testing::decide_on},
    payment::intent::{
        Intent, Shown, Status,
        tests::{intent, now, refund},
    },
    policy::{BudgetScope, History, Policy, Preview, Usage},
};

const CODE: [u8; 12] = [7; 12];

fn policy() -> Policy {
    let rule = "tool = 'create_refund'\nallow_up_to = '5 USD'\ntwo_people_above = '50 USD'";
    let budget = "window = '24h'\namount = '100 USD'";
    let approvers =
        ["name = 'lead'\nslack = 'ULEAD1'\nup_to = '20 USD'", "name = 'boss'\nslack = 'UBOSS1'"];
    Policy {
        channels: vec!["slack".to_owned()],
        bots: vec![Service::Slack],
        approvers: approvers.map(|text| toml::from_str(text).unwrap()).into(),
        ..Policy::new(vec![toml::from_str(rule).unwrap()], vec![toml::from_str(budget).unwrap()])
    }
}

fn person(id: &str) -> Actor {
    Actor::Chat(Service::Slack, id.to_owned())
}

fn no_history() -> History {
    History { spending: vec![Vec::new()], ..History::default() }
}

fn held(number: u8, mut request: Request, history: &History) -> Intent {
    let Preview::Decision(decision) = policy().admit(&mut request, Vec::new(), history, now())
    else {
        panic!("it is a replay");
    };
    assert_eq!(decision.verdict, Ask);
    let mut held = intent(number, request, Status::AwaitingApproval, 0);
    held.findings = decision.findings;
    held
}

fn for_amount(number: u8, amount: &str) -> Intent {
    let request = Request { amount: amount.parse().ok(), ..refund(&number.to_string(), None) };
    held(number, request, &no_history())
}

fn codes(members: &[Intent], displayed: &[Intent]) -> Codes {
    let question = match members {
        [one] => Question::Approve(one.id.clone()),
        _ => Question::ApproveSet("key".to_owned()),
    };
    let shown = json!(Vec::from_iter(displayed.iter().map(Shown::of))).to_string();
    let sent = SentCode::new(&Code::from_random(CODE), &question, "salt".into(), "slack", shown);
    Codes { question, sent: vec![sent], wrong_tries: 0 }
}

fn with_code(by: &str) -> Approve {
    Approve { by: person(by), assent: Assent::Code(Code::from_random(CODE)), amount: None }
}

fn approved(
    policy: &Policy,
    command: &Approve,
    members: &[Intent],
    codes: &Codes,
) -> (Ruling<Approved>, Vec<Effect>) {
    decide_on(members, policy, |decider| approve(decider, command, members, codes))
}

/// Each member's status or objection, and how many tries it cost.
fn outcome(
    policy: &Policy,
    command: &Approve,
    members: &[Intent],
    codes: &Codes,
) -> (String, usize) {
    let name = |why: &Objection| format!("{why:?}").split('(').next().unwrap().to_owned();
    let (ruling, effects) = approved(policy, command, members, codes);
    let words = match ruling {
        Err(why) => vec![name(&why)],
        Ok(Approved { intents, left_out }) => {
            let statuses = intents.iter().map(|intent| intent.status().to_string());
            statuses.chain(left_out.iter().map(|(_, why)| name(why))).collect()
        }
    };
    let tries = effects.iter().filter(|it| matches!(it, Effect::CountWrongCode(_))).count();
    (words.join(" "), tries)
}

#[test]
fn one_call_and_a_set_are_approved_by_the_same_checks() {
    type Change = fn(&mut Policy, &mut Approve, &mut Intent, &mut Codes);
    fn wrong(command: &mut Approve) {
        command.assent = Assent::Code(Code::from_typed("wrong"));
    }
    fn click(policy: &mut Policy, command: &mut Approve, codes: &Codes) {
        policy.approval.one_click = true;
        command.assent = Assent::Click(codes.sent[0].card());
    }
    // What is changed about the first call, and what comes of it alone and beside a second.
    let cases: [(Change, &str, &str, usize); 13] = [
        (|_, _, _, _| {}, "approved", "approved approved", 0),
        (|_, it, _, _| it.by = person("UOTHER1"), "NotAllowed", "NotAllowed", 0),
        (|_, _, it, _| *it = for_amount(1, "21 USD"), "NotAllowed", "approved NotAllowed", 0),
        (|_, it, _, _| wrong(it), "WrongCode", "WrongCode", 1),
        (
            |_, it, _, codes| {
                wrong(it);
                codes.wrong_tries = 4
            },
            "DeniedByTries",
            "OutOfTries",
            0,
        ),
        (|_, _, _, it| it.sent[0].is_spent = true, "CodeSpent", "CodeSpent", 0),
        (|_, it, _, _| it.assent = Assent::None, "CodeSent", "CodeSent", 0),
        (
            |_, it, _, codes| it.assent = Assent::Click(codes.sent[0].card()),
            "CodeSent",
            "CodeSent",
            0,
        ),
        (|policy, it, _, codes| click(policy, it, codes), "approved", "approved approved", 0),
        (
            |policy, it, call, codes| {
                click(policy, it, codes);
                call.round += 1
            },
            "Stale",
            "approved Stale",
            0,
        ),
        (|_, _, it, _| it.round += 1, "Stale", "approved Stale", 0),
        (|_, _, it, _| it.request.hash = "other".into(), "Stale", "approved Stale", 0),
        (
            |_, _, it, _| *it = intent(1, refund("", None), Status::Denied, 0),
            "WrongStatus",
            "approved WrongStatus",
            0,
        ),
    ];
    for (number, (change, alone, in_a_set, tries)) in cases.into_iter().enumerate() {
        for (size, expected) in [(1, alone), (2, in_a_set)] {
            let mut members = Vec::from_iter((1..=size).map(|n| for_amount(n, "10 USD")));
            let (mut policy, mut command) = (policy(), with_code("ULEAD1"));
            let mut codes = codes(&members, &members);
            change(&mut policy, &mut command, &mut members[0], &mut codes);
            let found = outcome(&policy, &command, &members, &codes);
            assert_eq!(found, (expected.to_owned(), tries), "case {number}, {size} calls");
        }
    }
}

#[test]
fn a_code_approves_only_what_its_card_displayed_and_a_large_call_needs_two() {
    let members = [for_amount(1, "10 USD"), for_amount(2, "60 USD"), for_amount(3, "10 USD")];
    let found = outcome(&policy(), &with_code("UBOSS1"), &members, &codes(&members, &members[..2]));
    assert_eq!(found.0, "approved awaiting_approval NotShown");
}

/// A keyed chain that holds what `effects` would record.
#[derive(Default)]
struct Log(Vec<Entry>);

impl Log {
    fn key() -> AuditKey {
        AuditKey("the key".into())
    }

    fn head(&self) -> Head {
        let last = self.0.last().map(|entry| (entry.seq, entry.hash.clone()));
        let (seq, hash) = last.unwrap_or((0, GENESIS.to_owned()));
        Head { seq, hash }
    }

    fn record(&mut self, id: &str, event: Event, details: Draft, key: &AuditKey) {
        let earlier = self.0.iter().rfind(|it| it.intent.as_deref() == Some(id)).map(|it| it.seq);
        let place = Place { after: &self.head(), at: now(), policy: "", key: Some(key) };
        let details = details.with("intent", id).with("earlier", earlier);
        self.0.push(details.link(event, &place, String::new));
    }

    fn of_approval(members: &[Intent]) -> Self {
        let (policy, mut log) = (policy(), Self::default());
        let (ruling, effects) =
            approved(&policy, &with_code("UBOSS1"), members, &codes(members, members));
        ruling.unwrap();
        for effect in effects {
            if let Effect::Record { about: Some(id), event, details } = effect {
                log.record(id.as_str(), event, details, &Self::key());
            }
        }
        log
    }

    fn trail(&self, intent: &Intent, head: &Head) -> Vec<Value> {
        let key = Self::key();
        let mut trail = Trail::new(&intent.id, Some(&key));
        let is_own = |entry: &&Entry| entry.intent.as_deref() == Some(intent.id.as_str());
        self.0.iter().filter(is_own).for_each(|entry| trail.push_own(entry));
        let last = trail.reached().map_or(i64::MAX, |head| head.seq);
        let later = self.0.iter().filter(|entry| entry.seq > last);
        later.for_each(|entry| trail.push_later(&entry.body, &entry.hash));
        trail.finish(head)
    }
}

#[test]
fn a_grant_is_only_what_the_keyed_chain_proves() {
    const ID: &str = "cs_0000000000000001";
    fn add(log: &mut Log, event: Event) {
        log.record(ID, event, Draft::default(), &Log::key());
    }
    fn deny(log: &mut Log) {
        add(log, Event::Became(Status::Denied));
        log.record("other", Event::Read, Draft::default(), &Log::key());
    }
    type Change = fn(&mut Log);
    let cases: [(&str, Change, bool); 9] = [
        ("untouched", |_| {}, true),
        (
            "other entries follow",
            |log| log.record("other", Event::Read, Draft::default(), &Log::key()),
            true,
        ),
        (
            "postponed",
            |log| {
                [Event::Became(Status::Submitted), Event::Postponed]
                    .into_iter()
                    .for_each(|it| add(log, it))
            },
            true,
        ),
        ("sent", |log| add(log, Event::Became(Status::Submitted)), false),
        ("held again", |log| add(log, Event::Became(Status::AwaitingApproval)), false),
        ("edited", |log| log.0[0].body = log.0[0].body.replace("boss", "lead"), false),
        (
            "its attachment edited",
            |log| {
                log.0[0].attached = log.0[0].attached.as_ref().map(|it| it.replace("ask", "allow"))
            },
            false,
        ),
        (
            "a denial deleted",
            |log| {
                deny(log);
                log.0.remove(1);
            },
            false,
        ),
        (
            "a denial filed elsewhere",
            |log| {
                deny(log);
                log.0[1].intent = None
            },
            false,
        ),
    ];
    for (case, change, is_granted) in cases {
        let waiting = for_amount(1, "10 USD");
        let mut log = Log::of_approval(std::slice::from_ref(&waiting));
        change(&mut log);
        let grant = Grant::in_log(&log.trail(&waiting, &log.head()), &waiting.request);
        assert_eq!(!grant.is_empty(), is_granted, "{case}");
    }
}

fn on_a_payment(note: &str, key: Option<&str>) -> Request {
    let facts = Facts {
        captured: "100 USD".parse().ok(),
        status: Some(PaymentStatus::Captured),
        refunds: Some(Vec::new()),
        disputed: Some(false),
        ..Facts::default()
    };
    Request { facts: Some(facts), ..refund(note, key) }
}

fn refund_by_hand(request: &mut Request, amount: &str) {
    let facts = request.facts.as_mut().unwrap();
    let amount = amount.parse().unwrap();
    let refund =
        Refund { id: "R".into(), amount, outcome: Outcome::Confirmed, at: now(), target: None };
    facts.refunds = Some(vec![refund]);
    facts.status = Some(PaymentStatus::PartlyRefunded);
}

fn open_a_dispute(request: &mut Request) {
    let facts = request.facts.as_mut().unwrap();
    facts.disputed = Some(true);
    facts.disputes.push(Dispute {
        id: "D".into(),
        is_open: true,
        paid_back: None,
        changed_at: None,
        ..Dispute::default()
    });
}

fn other(key: Option<&str>, amount: &str, status: Status) -> Vec<Intent> {
    let note = if amount == "10 USD" { "a" } else { "b" };
    vec![intent(2, Request { amount: amount.parse().ok(), ..refund(note, key) }, status, 1)]
}

fn rotate(request: &mut Request, history: &mut History, merchant: &str) {
    let old = std::mem::replace(&mut request.account.id, "paypal:new".to_owned());
    let former = Account { id: old, ..request.account.clone() };
    history.merchants.0 = vec![(former, "M1".into()), (request.account.clone(), merchant.into())];
}

type Change = fn(&mut Request, &mut History);

/// The verdict when `before` was shown, and `after` has happened since the yes.
fn rechecked(before: Change, after: Change, with: &[Intent]) -> Verdict {
    let (mut request, mut history) = (on_a_payment("a", Some("k")), no_history());
    before(&mut request, &mut history);
    let waiting = held(1, request.clone(), &history);
    let log = Log::of_approval(&[std::slice::from_ref(&waiting), with].concat());
    let grant = Grant::in_log(&log.trail(&waiting, &log.head()), &request);
    history.is_attended = true;
    after(&mut request, &mut history);
    policy().recheck(&grant, &mut request, Vec::new(), &history, now()).verdict
}

#[test]
fn a_yes_covers_only_what_its_approver_was_shown() {
    use Status::*;
    let nothing: Change = |_, _| {};
    let by_hand: Change = |it, _| refund_by_hand(it, "3 USD");
    let disputed: Change = |it, _| open_a_dispute(it);
    let twin_is_held: Change = |_, it| it.earlier = other(None, "10 USD", Approved);
    let twin_has_paid: Change = |_, it| it.earlier = other(None, "10 USD", Confirmed);
    let another_has_paid: Change = |_, it| it.earlier = other(None, "3 USD", Confirmed);
    let budget_is_full: Change = |call, it| {
        it.spending[0].push((BudgetScope::new(call, true), Usage { minor: 9001, calls: 1 }))
    };
    let cases: [(&str, Change, Change, Verdict); 21] = [
        ("nothing has changed", nothing, nothing, Allow),
        ("a refund by hand", nothing, by_hand, Ask),
        ("a refund by hand that was shown", by_hand, nothing, Allow),
        ("too little is left", nothing, |it, _| refund_by_hand(it, "95 USD"), Refuse),
        ("a dispute", nothing, disputed, Ask),
        ("a dispute that was shown", disputed, nothing, Allow),
        ("the list is down", nothing, |it, _| it.facts = Some(Facts::missing("down")), Ask),
        ("another of ours has paid", nothing, another_has_paid, Ask),
        ("one that was shown has failed", another_has_paid, |_, it| it.earlier.clear(), Allow),
        ("another has paid, with no facts", |it, _| it.facts = None, another_has_paid, Ask),
        ("a look-alike is held", nothing, twin_is_held, Allow),
        ("a look-alike has paid", nothing, twin_has_paid, Ask),
        ("a look-alike was shown as paid", twin_has_paid, nothing, Allow),
        (
            "the one shown as held has paid",
            |call, it| {
                call.facts = None;
                it.earlier = other(None, "10 USD", Approved)
            },
            twin_has_paid,
            Ask,
        ),
        (
            "its key has paid",
            nothing,
            |_, it| it.earlier = other(Some("k"), "10 USD", Confirmed),
            Refuse,
        ),
        (
            "its key may have paid",
            nothing,
            |_, it| it.earlier = other(Some("k"), "10 USD", Pending),
            Refuse,
        ),
        ("the budget has filled", nothing, budget_is_full, Ask),
        ("the amount has changed", nothing, |it, _| it.amount = "11 USD".parse().ok(), Ask),
        ("the call was edited", nothing, |it, _| it.call.arguments = 1.into(), Refuse),
        ("new credentials", nothing, |call, it| rotate(call, it, ""), Ask),
        ("new credentials of the same merchant", nothing, |call, it| rotate(call, it, "M1"), Allow),
    ];
    for (case, before, after, expected) in cases {
        assert_eq!(rechecked(before, after, &[]), expected, "{case}");
    }
}

#[test]
fn a_yes_to_a_set_expects_its_other_members_to_pay_and_nothing_more() {
    let set = [for_amount(2, "10 USD")];
    let paid: Change = |_, it| it.earlier = other(None, "10 USD", Status::Confirmed);
    let and_by_hand: Change = |call, it| {
        it.earlier = other(None, "10 USD", Status::Confirmed);
        refund_by_hand(call, "3 USD");
    };
    assert_eq!([paid, and_by_hand].map(|after| rechecked(|_, _| {}, after, &set)), [Allow, Ask]);
}

#[test]
fn a_waiting_call_is_asked_again_only_when_it_has_got_worse() {
    let cases: [(&str, Change, &[Kind]); 6] = [
        ("nothing", |_, _| {}, &[]),
        ("a look-alike is held", |_, it| it.earlier = other(None, "10 USD", Status::Approved), &[]),
        ("another has failed", |_, it| it.earlier = other(None, "3 USD", Status::Failed), &[]),
        (
            "another has paid",
            |_, it| it.earlier = other(None, "3 USD", Status::Confirmed),
            &[Kind::Changed],
        ),
        ("a dispute", |it, _| open_a_dispute(it), &[Kind::Changed, Kind::Disputed]),
        (
            "the same by hand",
            |it, _| refund_by_hand(it, "10 USD"),
            &[Kind::Changed, Kind::OutsideLookAlike],
        ),
    ];
    for (case, change, expected) in cases {
        let mut waiting = held(1, on_a_payment("a", None), &no_history());
        let (shown, mut history) =
            (Shown::of(&waiting), History { is_attended: true, ..no_history() });
        change(&mut waiting.request, &mut history);
        let is_worse = policy().refresh(&mut waiting, &shown, &history, now());
        let first = waiting.reasons().into_iter().take_while(|finding| finding.is_new);
        assert_eq!(Vec::from_iter(first.map(|finding| finding.kind())), expected, "{case}");
        assert_eq!([is_worse, !shown.is_current(&waiting)], [!expected.is_empty(); 2], "{case}");
        let shown = Shown::of(&waiting);
        assert!(!policy().refresh(&mut waiting, &shown, &history, now()), "{case}");
    }
}
