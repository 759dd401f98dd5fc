//! Signing, from the challenge to the re-check and the auditor, as tables.

use serde_json::{Value, json};

use super::{
    approve::Approved,
    challenge::Challenge,
    grant::Grant,
    objection::{Objection, Ruling},
    person::{Actor, Service, SsoUser},
    sign::{MakeChallenge, TakeSignature},
};
use crate::domain::{
    audit::{GENESIS, Head, Place},
    call::{Request, finding::Verdict},
    decide::{
        Command,
        effect::Effect,
        need::Need,
        snapshot::{Found, Snapshot},
        testing::decide_with,
    },
    passkey::{
        Bytes, Decision, Passkey,
        testing::{Device, ORIGIN},
    },
    payment::intent::{
        Intent, Status,
        tests::{intent, now, refund},
        version_of,
    },
    policy::{History, Policy, Preview},
    values::parse::Period,
};

const ISSUER: &str = "https://login.example.com";

/// The lead has the devices 1 and 2, and the boss has 3. Device 4 is in the ledger alone.
fn policy() -> Policy {
    let rule = "tool = 'create_refund'\nallow_up_to = '5 USD'\npasskey_above = '20 USD'\ntwo_people_above = '50 USD'";
    let keys =
        |seeds: &[u8]| json!(Vec::from_iter(seeds.iter().map(|it| Device::new(*it).fingerprint())));
    let approvers = [
        format!("name = 'lead'\nslack = 'ULEAD1'\nup_to = '70 USD'\npasskeys = {}", keys(&[1, 2])),
        format!("name = 'boss'\noidc = 'b'\npasskeys = {}", keys(&[3])),
        "name = 'desk'\noidc_group = 'refunds'\nup_to = '10 USD'".to_owned(),
    ];
    Policy {
        channels: vec!["slack".to_owned()],
        bots: vec![Service::Slack],
        origin: Some(ORIGIN.to_owned()),
        issuer: Some(ISSUER.to_owned()),
        approvers: approvers.map(|text| toml::from_str(&text).unwrap()).into(),
        ..Policy::new(vec![toml::from_str(rule).unwrap()], Vec::new())
    }
    .recorded()
}

fn no_history() -> History {
    History { spending: vec![Vec::new()], ..History::default() }
}

fn held(number: u8, amount: &str) -> Intent {
    let mut request = Request { amount: amount.parse().ok(), ..refund(&number.to_string(), None) };
    let Preview::Decision(decision) =
        policy().admit(&mut request, Vec::new(), &no_history(), now())
    else {
        panic!("it is a replay");
    };
    let mut held = intent(number, request, Status::AwaitingApproval, 0);
    held.findings = decision.findings;
    held
}

fn run<C: Command>(
    command: &C,
    policy: &Policy,
    intents: &[Intent],
    open: Option<Challenge>,
) -> (C::Answer, Vec<Effect>) {
    let passkey = |seed| Passkey {
        credential: Bytes(vec![seed]),
        public_key: Device::new(seed).public_key(),
        made_by: String::new(),
        made_at: now(),
    };
    let mut snapshot = Snapshot::default();
    snapshot.insert(Need::Passkeys, Found::Passkeys((1..=4).map(passkey).collect()));
    snapshot.insert(Need::Challenge(Bytes(vec![9; 32])), Found::Challenge(open.map(Box::new)));
    decide_with(snapshot, intents, policy, |decider| command.decide(decider))
}

fn challenge(approver: &str, members: &[Intent]) -> Ruling<Challenge> {
    let command = MakeChallenge {
        nonce: Bytes(vec![9; 32]),
        approver: approver.to_owned(),
        decision: Decision::Approve,
        ids: members.iter().map(|member| member.id.clone()).collect(),
        version: version_of(members),
        set: (members.len() > 1).then(|| "key".to_owned()),
        amount: None,
    };
    run(&command, &policy(), members, None).0.map(|invitation| invitation.challenge)
}

fn answer(device: &Device, challenge: &Challenge) -> TakeSignature {
    let assertion = device.sign(&challenge.bytes());
    TakeSignature {
        nonce: challenge.nonce.clone(),
        credential: Bytes(vec![device.seed]),
        authenticator_data: assertion.authenticator_data,
        client_data: assertion.client_data,
        signature: assertion.signature,
    }
}

fn in_words(ruling: Ruling<Approved>) -> String {
    let name = |why| match why {
        Objection::Signature(flaw) => format!("{flaw:?}"),
        why => format!("{why:?}").split('(').next().unwrap().to_owned(),
    };
    match ruling {
        Err(why) => name(why),
        Ok(Approved { intents, left_out }) => {
            let statuses = intents.iter().map(|intent| intent.status().to_string());
            Vec::from_iter(statuses.chain(left_out.into_iter().map(|(_, why)| name(why)))).join(" ")
        }
    }
}

#[test]
fn a_signature_approves_only_what_it_was_asked_for_and_spends_its_challenge() {
    type Change = fn(&mut Policy, &mut Intent, &mut Option<Challenge>, &mut TakeSignature);
    fn by(device: Device) -> TakeSignature {
        answer(&device, &challenge("lead", &[held(1, "30 USD")]).unwrap())
    }
    let cases: [(Change, &str); 12] = [
        (|_, _, _, _| {}, "approved"),
        (|_, _, _, it| *it = by(Device::new(2)), "approved"),
        (|_, _, _, it| *it = by(Device::new(3)), "NoPasskey"),
        (|_, _, _, it| *it = by(Device::new(4)), "NoPasskey"),
        (|it, _, _, _| it.approvers[0].passkeys.0.clear(), "NoPasskey"),
        (|_, _, _, it| *it = by(Device { flags: 1, ..Device::new(1) }), "NotVerified"),
        (
            |_, _, _, it| {
                *it = answer(&Device::new(1), &challenge("lead", &[held(2, "30 USD")]).unwrap())
            },
            "OtherChallenge",
        ),
        (|_, _, it, _| *it = None, "ChallengeGone"),
        (
            |_, _, open, it| {
                let open = open.as_mut().unwrap();
                open.statements[0].expires_at = Period::seconds(1).before(now());
                *it = answer(&Device::new(1), open);
            },
            "Late",
        ),
        (|_, it, _, _| it.round += 1, "Stale"),
        (|_, it, _, _| it.request.amount = "40 USD".parse().ok(), "Stale"),
        (|it, _, _, _| it.digest = "edited".to_owned(), "Stale"),
    ];
    for (number, (change, expected)) in cases.into_iter().enumerate() {
        let (mut policy, mut call) = (policy(), held(1, "30 USD"));
        let mut open = challenge("lead", std::slice::from_ref(&call)).ok();
        let mut command = by(Device::new(1));
        change(&mut policy, &mut call, &mut open, &mut command);
        let is_open = open.is_some();
        let (ruling, effects) = run(&command, &policy, &[call], open);
        let is_spent = effects.iter().any(|it| matches!(it, Effect::SpendChallenge(_)));
        assert_eq!((&*in_words(ruling), is_spent), (expected, is_open), "case {number}");
    }
}

#[test]
fn one_signature_covers_a_set_within_its_signers_limit() {
    let members = [held(1, "10 USD"), held(2, "60 USD"), held(3, "80 USD")];
    let open = challenge("lead", &members).unwrap();
    let (ruling, _) = run(&answer(&Device::new(1), &open), &policy(), &members, Some(open));
    assert_eq!(in_words(ruling), "approved awaiting_approval NotAllowed");
}

/// Signs the call, and adds the entries that this makes to its trail.
fn sign(call: &Intent, approver: &str, seed: u8, trail: &mut Vec<Value>) -> Ruling {
    let (policy, members) = (policy(), std::slice::from_ref(call));
    let open = challenge(approver, members)?;
    let (ruling, effects) = run(&answer(&Device::new(seed), &open), &policy, members, Some(open));
    let after = &Head { seq: 0, hash: GENESIS.to_owned() };
    for effect in effects {
        if let Effect::Record { about: Some(id), event, details } = effect {
            let place = Place { after, at: now(), policy: &policy.digest, key: None };
            trail.push(
                details.with("intent", id).link(event, &place, String::new).to_json().unwrap(),
            );
        }
    }
    ruling?.only()
}

fn verdict(policy: &Policy, trail: &[Value], call: &Intent) -> Verdict {
    let (mut request, grant) = (call.request.clone(), Grant::in_log(trail, &call.request));
    policy.recheck(&grant, &mut request, Vec::new(), &no_history(), now()).verdict
}

#[test]
fn the_recheck_verifies_the_signature_again_against_the_policy_and_the_entry() {
    type Change = fn(&mut Policy, &mut Value);
    fn by_code(entry: &mut Value) {
        entry["passkey"] = Value::Null;
        entry["by"] = json!(policy().person(&Actor::Chat(Service::Slack, "ULEAD1".to_owned())));
        entry["code_from"] = "slack".into();
    }
    fn of_another_call() -> Value {
        let mut trail = Vec::new();
        sign(&held(2, "30 USD"), "lead", 1, &mut trail).unwrap();
        trail[0]["passkey"].take()
    }
    let cases: [(Change, Verdict); 9] = [
        (|_, _| {}, Verdict::Allow),
        (|it, _| it.approvers[0].passkeys.0.truncate(0), Verdict::Ask),
        (|it, _| it.origin = Some("https://new.example.com".to_owned()), Verdict::Ask),
        (|_, it| by_code(it), Verdict::Ask),
        (
            |policy, it| {
                by_code(it);
                policy.rules[0].passkey_above = None
            },
            Verdict::Allow,
        ),
        (|_, it| it["passkey"] = Value::Null, Verdict::Ask),
        (|_, it| it["passkey"] = of_another_call(), Verdict::Ask),
        (|_, it| it["with"] = json!([held(2, "30 USD").id]), Verdict::Ask),
        (|_, it| it["attached"]["shown"]["value"][0]["message"] = "less".into(), Verdict::Ask),
    ];
    for (number, (change, expected)) in cases.into_iter().enumerate() {
        let (mut policy, mut trail) = (policy(), Vec::new());
        let approved = sign(&held(1, "30 USD"), "lead", 1, &mut trail).unwrap();
        change(&mut policy, &mut trail[0]);
        assert_eq!(verdict(&policy, &trail, &approved), expected, "case {number}");
    }
}

#[test]
fn two_people_are_counted_by_person_and_not_by_key() {
    let mut trail = Vec::new();
    let first = sign(&held(1, "60 USD"), "lead", 1, &mut trail).unwrap();
    assert!(sign(&first, "lead", 2, &mut Vec::new()).is_err());
    let mut doubled = trail.clone();
    let both = sign(&first, "boss", 3, &mut trail).unwrap();
    assert_eq!(verdict(&policy(), &trail, &both), Verdict::Allow);

    sign(&held(1, "60 USD"), "lead", 2, &mut doubled).unwrap();
    doubled[1]["event"] = "approved".into();
    assert_eq!(verdict(&policy(), &doubled, &both), Verdict::Ask);
}

#[test]
fn single_sign_on_gives_an_entrys_limit_and_two_must_surely_differ() {
    let policy = policy();
    let user = |issuer: &str, subject: &str, group: &str| {
        let (issuer, subject) = (issuer.to_owned(), subject.to_owned());
        Actor::Sso(SsoUser {
            issuer,
            label: subject.clone(),
            subject,
            groups: vec![group.to_owned()],
        })
    };
    let [boss, ann, bob] = ["b", "ann", "bob"].map(|subject| user(ISSUER, subject, "refunds"));
    let rights = [
        (&boss, [true, true]),
        (&ann, [true, false]),
        (&user(ISSUER, "ann", "sales"), [false, false]),
        (&user("https://other.example.com", "b", "refunds"), [false, false]),
    ];
    for (actor, expected) in rights {
        let may = ["10 USD", "11 USD"].map(|it| policy.may_decide(actor, it.parse().ok()).is_ok());
        assert_eq!(may, expected, "{actor:?}");
    }
    let lead = Actor::Chat(Service::Slack, "ULEAD1".to_owned());
    let signer = Actor::Passkey("boss".to_owned(), Device::new(3).fingerprint());
    let pairs = [
        (&ann, &bob, true),
        (&ann, &ann, false),
        (&ann, &signer, true),
        (&ann, &lead, false),
        (&boss, &signer, false),
        (&boss, &lead, true),
    ];
    for (one, other, are_two) in pairs {
        assert_eq!(policy.are_two(one, other).is_ok(), are_two, "{one:?} {other:?}");
    }
}
