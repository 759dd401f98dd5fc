//! Runs a decision on a ledger that is only a list of intents, for the tables of the core.

use std::sync::Arc;

use super::{
    decider::Decider,
    effect::Effect,
    need::{Decided, Need, Undecided},
    snapshot::{Found, Holds, Snapshot},
};
use crate::domain::{
    approval::code::Codes,
    call::account::Merchants,
    payment::{
        flood::Flood,
        intent::{Intent, tests::now},
    },
    policy::Policy,
};

pub fn decide_on<T>(
    intents: &[Intent],
    policy: &Policy,
    decision: impl Fn(&mut Decider) -> Decided<T>,
) -> (T, Vec<Effect>) {
    decide_with(Snapshot::default(), intents, policy, decision)
}

/// Whatever `snapshot` lacks, apart from the intents, is taken to be empty.
pub fn decide_with<T>(
    mut snapshot: Snapshot,
    intents: &[Intent],
    policy: &Policy,
    decision: impl Fn(&mut Decider) -> Decided<T>,
) -> (T, Vec<Effect>) {
    loop {
        let mut decider = Decider::new(&snapshot, policy, now());
        match decision(&mut decider) {
            Ok(answer) => return (answer, decider.into_effects()),
            Err(Undecided::Damaged(why)) => panic!("{why}"),
            Err(Undecided::Needs(needs)) => {
                for need in needs {
                    let found = find(&need, intents, policy);
                    snapshot.insert(need, found);
                }
            }
        }
    }
}

fn find(need: &Need, intents: &[Intent], policy: &Policy) -> Found {
    match need {
        Need::Intents(selection) => {
            let mut listed = Vec::new();
            for intent in intents {
                selection.update(&mut listed, &Arc::new(intent.clone()), policy);
            }
            Found::Intents(listed)
        }
        Need::LastEntry(_) => Found::Entry(None),
        Need::Trail(_) => Found::Trail(Vec::new()),
        Need::Spending(_) => Found::Spending(Vec::new()),
        Need::Holds { .. } => Found::Holds(Holds::default()),
        Need::Calls(_) => Found::Calls(0),
        Need::Flood(_) => Found::Flood(Flood::default()),
        Need::Summaries => Found::Summaries(Vec::new()),
        Need::Halts => Found::Halts(Vec::new()),
        Need::Breakers => Found::Breakers(Vec::new()),
        Need::AgentNames => Found::Names(Vec::new()),
        Need::Presences => Found::Presences(Vec::new()),
        Need::Accounts => Found::Accounts(Merchants::default()),
        Need::LastRestore => Found::Time(None),
        Need::Pin { .. } => Found::Pin(None),
        Need::KnownTerm(_)
        | Need::BurstMessage(_)
        | Need::Booked { .. }
        | Need::HasTransaction(_) => Found::Exists(false),
        Need::Challenge(_) => Found::Challenge(None),
        Need::Passkeys => Found::Passkeys(Vec::new()),
        Need::Set(_) => Found::Set(None),
        Need::Codes(question) => {
            Found::Codes(Codes { question: question.clone(), sent: Vec::new(), wrong_tries: 0 })
        }
    }
}
