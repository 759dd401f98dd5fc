//! Commands as tables: a ledger and a command go in, and an answer and effects come out.

use super::{
    Command,
    effect::Effect,
    need::Need,
    snapshot::{Found, Snapshot},
    testing::{decide_on, decide_with},
};
use crate::domain::{
    Assent,
    approval::{
        end::{Cancel, Resolve},
        halt::Resume,
        objection::Ruling,
        person::{Actor, Service},
    },
    call::{
        Request,
        account::{Account, Environment, Merchants},
        outcome::Outcome,
    },
    notices::Notice,
    payment::intent::{
        Intent, Status,
        tests::{intent, now, refund},
    },
    policy::{Halt, Policy},
};

fn policy(channels: &[&str]) -> Policy {
    Policy {
        channels: channels.iter().map(|name| (*name).to_owned()).collect(),
        bots: channels.iter().filter_map(|name| name.parse().ok()).collect(),
        approvers: vec![toml::from_str("name = 'lead'\nslack = 'ULEAD1'").unwrap()],
        ..Policy::default()
    }
}

fn terminal() -> Actor {
    Actor::Terminal("root".to_owned())
}

fn in_chat(id: &str) -> Actor {
    Actor::Chat(Service::Slack, id.to_owned())
}

fn word<T>(ruling: &Ruling<T>) -> String {
    ruling.as_ref().err().map_or("done".to_owned(), |why| format!("{why:?}"))
}

fn stored(status: Status, environment: Environment) -> Intent {
    let account = Account { environment, id: "shop".to_owned() };
    intent(1, Request { account, ..refund("a", None) }, status, 1)
}

#[test]
fn what_lets_money_move_again_takes_a_code_wherever_one_can_be_had() {
    use Environment::{Live, Sandbox};
    // The channels, the ledger's money, who asks, and what comes of `resume` and of `resolve failed`.
    let cases: [(&[&str], _, _, _, _); 5] = [
        (&[], Sandbox, terminal(), "done", "done"),
        (&[], Live, terminal(), "NotAllowed(LiveNeedsChannel)", "NotAllowed(LiveNeedsChannel)"),
        (&["slack"], Live, terminal(), "CodeSent", "CodeSent"),
        (&["slack"], Live, in_chat("ULEAD1"), "done", "CodeSent"),
        (&["slack"], Live, in_chat("UOTHER1"), "NotAllowed(Stranger)", "NotAllowed(Stranger)"),
    ];
    for (channels, environment, by, resumed, resolved) in cases {
        let (policy, unknown) = (policy(channels), stored(Status::Unknown, environment));
        let halt = Halt {
            agent: None,
            by: "a".into(),
            at: now(),
            is_idle: false,
            cause: None,
            is_logged: true,
        };
        let accounts = Merchants(vec![(unknown.request.account.clone(), String::new())]);
        let mut snapshot = Snapshot::default();
        snapshot.insert(Need::Halts, Found::Halts(vec![halt]));
        snapshot.insert(Need::Accounts, Found::Accounts(accounts));
        let resume = Resume { agent: None, imposed_at: None, by: by.clone(), code: None };
        let (ruling, effects) = decide_with(snapshot, &[], &policy, |it| resume.decide(it));
        let is_lifted = effects.iter().any(|effect| matches!(effect, Effect::LiftHalt(None)));
        assert_eq!((&*word(&ruling), is_lifted), (resumed, resumed == "done"), "{by:?}");

        let id = unknown.id.clone();
        let resolve =
            Resolve { id, outcome: Outcome::Failed, by, assent: Assent::None, note: None };
        let (ruling, effects) = decide_on(&[unknown], &policy, |it| resolve.decide(it));
        let is_saved = effects.iter().any(|effect| matches!(effect, Effect::Save { .. }));
        assert_eq!((&*word(&ruling), is_saved), (resolved, resolved == "done"), "{channels:?}");
    }
}

#[test]
fn only_a_call_that_waits_can_be_cancelled_and_each_channel_is_told() {
    for &status in Status::ALL {
        let mut call = stored(status, Environment::Live);
        call.round = 1;
        let cancel = Cancel(call.id.clone());
        let (ruling, effects) =
            decide_on(&[call], &policy(&["slack", "webhook"]), |it| cancel.decide(it));
        let told = Vec::from_iter(effects.iter().filter_map(|effect| match effect {
            Effect::Queue { channel, notice: Notice::Update, .. } => Some(channel.as_str()),
            _ => None,
        }));
        let expected: &[&str] = if status.is_waiting() { &["slack", "webhook"] } else { &[] };
        assert_eq!((ruling.is_ok(), &told[..]), (status.is_waiting(), expected), "{status}");
    }
}
