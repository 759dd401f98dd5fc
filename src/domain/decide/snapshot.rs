//! What the ledger has loaded for a batch of commands. It takes in the effects of each, so that the
//! next one sees them.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;

use super::{
    effect::Effect,
    need::{Decided, Need, Undecided, Window},
    selection::Selection,
};
use crate::domain::{
    approval::{
        challenge::Challenge,
        code::{Codes, Question},
        person::Presence,
    },
    call::account::{Environment, Merchants},
    health::Breaker,
    passkey::{Bytes, Passkey},
    payment::{
        flood::Flood,
        intent::{Intent, Status},
        intent_id::IntentId,
        terms::Field,
    },
    policy::{BudgetScope, Halt, Policy, Usage},
};

/// The answer to a `Need`.
#[derive(Debug)]
pub enum Found {
    Intents(Vec<Arc<Intent>>),
    Entry(Option<i64>),
    Trail(Vec<Value>),
    Spending(Vec<(BudgetScope, Usage)>),
    Holds(Holds),
    Calls(i64),
    Flood(Flood),
    Summaries(Vec<(String, Flood)>),
    Halts(Vec<Halt>),
    Breakers(Vec<Breaker>),
    Names(Vec<String>),
    Presences(Vec<Presence>),
    Accounts(Merchants),
    Time(Option<Timestamp>),
    /// It is empty for a new tool, and `None` for an upstream that has never been seen.
    Pin(Option<String>),
    Exists(bool),
    Codes(Codes),
    Challenge(Option<Box<Challenge>>),
    Passkeys(Vec<Passkey>),
    Set(Option<Set>),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    pub held: i64,
    pub cancelled: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Set {
    pub members: Vec<IntentId>,
    pub is_open: bool,
}

#[derive(Default)]
pub struct Snapshot {
    found: HashMap<Need, Found>,
    /// The latest version of each intent that has been loaded whole, or saved.
    stored: HashMap<IntentId, Arc<Intent>>,
}

/// Gives what was found for a need, or returns from the function to ask for it.
macro_rules! found {
    ($snapshot:ident, $need:expr, $kind:ident) => {{
        let need = $need;
        match $snapshot.found.get(&need) {
            Some(Found::$kind(value)) => value,
            _ => return Err(Undecided::Needs(vec![need])),
        }
    }};
}

impl Snapshot {
    pub fn has(&self, need: &Need) -> bool {
        self.found.contains_key(need)
    }

    pub fn insert(&mut self, need: Need, found: Found) {
        if let (Need::Intents(selection), Found::Intents(intents)) = (&need, &found)
            && !selection.is_abridged()
        {
            self.stored.extend(intents.iter().map(|intent| (intent.id.clone(), intent.clone())));
        }
        self.found.insert(need, found);
    }

    /// Asks for all that is missing of these at once, so that it takes one round trip.
    pub fn require(&self, mut needs: Vec<Need>) -> Decided<()> {
        needs.retain(|need| !self.has(need));
        if needs.is_empty() { Ok(()) } else { Err(Undecided::Needs(needs)) }
    }

    pub(super) fn stored(&self, id: &IntentId) -> Option<&Arc<Intent>> {
        self.stored.get(id)
    }

    /// A decision reads intents through its `Decider`, which adds what it has saved itself.
    pub(super) fn intents(&self, selection: &Selection) -> Decided<&[Arc<Intent>]> {
        Ok(found!(self, Need::Intents(selection.clone()), Intents))
    }

    pub fn last_entry(&self, id: &IntentId) -> Decided<Option<i64>> {
        Ok(*found!(self, Need::LastEntry(id.clone()), Entry))
    }

    pub fn trail(&self, id: &IntentId) -> Decided<&[Value]> {
        Ok(found!(self, Need::Trail(id.clone()), Trail))
    }

    pub fn spending(&self, window: Window) -> Decided<&[(BudgetScope, Usage)]> {
        Ok(found!(self, Need::Spending(window), Spending))
    }

    pub fn holds(&self, agent: &str, environment: Environment) -> Decided<Holds> {
        Ok(*found!(self, Need::Holds { agent: agent.to_owned(), environment }, Holds))
    }

    pub fn calls(&self, agent: &str) -> Decided<i64> {
        Ok(*found!(self, Need::Calls(agent.to_owned()), Calls))
    }

    pub fn flood(&self, agent: &str) -> Decided<&Flood> {
        Ok(found!(self, Need::Flood(agent.to_owned()), Flood))
    }

    pub fn summaries(&self) -> Decided<&[(String, Flood)]> {
        Ok(found!(self, Need::Summaries, Summaries))
    }

    pub fn halts(&self) -> Decided<&[Halt]> {
        Ok(found!(self, Need::Halts, Halts))
    }

    pub fn halt_on(&self, agent: &str) -> Decided<Option<&Halt>> {
        Ok(self.halts()?.iter().find(|halt| halt.covers(agent)))
    }

    pub fn breakers(&self) -> Decided<&[Breaker]> {
        Ok(found!(self, Need::Breakers, Breakers))
    }

    pub fn agent_names(&self) -> Decided<&[String]> {
        Ok(found!(self, Need::AgentNames, Names))
    }

    pub fn accounts(&self) -> Decided<&Merchants> {
        Ok(found!(self, Need::Accounts, Accounts))
    }

    pub fn last_restore(&self) -> Decided<Option<Timestamp>> {
        Ok(*found!(self, Need::LastRestore, Time))
    }

    pub fn pin(&self, upstream: &str, tool: &str) -> Decided<Option<&str>> {
        let need = Need::Pin { upstream: upstream.to_owned(), tool: tool.to_owned() };
        Ok(found!(self, need, Pin).as_deref())
    }

    /// For a need whose answer is yes or no.
    pub fn exists(&self, need: Need) -> Decided<bool> {
        Ok(*found!(self, need, Exists))
    }

    pub fn codes(&self, question: &Question) -> Decided<&Codes> {
        Ok(found!(self, Need::Codes(question.clone()), Codes))
    }

    pub fn challenge(&self, nonce: &Bytes) -> Decided<Option<&Challenge>> {
        Ok(found!(self, Need::Challenge(nonce.clone()), Challenge).as_deref())
    }

    pub fn passkeys(&self) -> Decided<&[Passkey]> {
        Ok(found!(self, Need::Passkeys, Passkeys))
    }

    pub fn presences(&self) -> Decided<&[Presence]> {
        Ok(found!(self, Need::Presences, Presences))
    }

    pub fn set(&self, key: &str) -> Decided<Option<&Set>> {
        Ok(found!(self, Need::Set(key.to_owned()), Set).as_ref())
    }

    /// What every call changes is updated in place. What a rarer effect may have changed is
    /// forgotten, and so is loaded again if a later command needs it.
    pub fn take_in(&mut self, effect: &Effect, policy: &Policy, now: Timestamp) {
        match effect {
            Effect::Save { intent, before } => self.take_in_save(intent, before, policy, now),
            Effect::Begin(id) => self.insert(Need::LastEntry(id.clone()), Found::Entry(None)),
            Effect::CountCall(agent) => {
                if let Some(Found::Calls(calls)) = self.found.get_mut(&Need::Calls(agent.clone())) {
                    *calls += 1;
                }
            }
            Effect::SaveFlood { agent, flood } => {
                self.insert(Need::Flood(agent.clone()), Found::Flood(flood.clone()));
                self.forget(&Need::Summaries);
            }
            Effect::Record { about: Some(id), .. } => self.forget(&Need::Trail(id.clone())),
            Effect::TakeProviderKey { family, .. } => {
                self.forget(&Need::Intents(Selection::LastToTakeKey(family.clone())));
            }
            Effect::NoteMerchant { .. } => self.forget(&Need::Accounts),
            Effect::ForgetBurstMessage(key) => self.forget(&Need::BurstMessage(key.clone())),
            Effect::CountWrongCode(question)
            | Effect::SpendCodes(question)
            | Effect::VoidCodes(question) => self.forget(&Need::Codes(question.clone())),
            Effect::OpenSet { key, .. } | Effect::CloseSet(key) => {
                self.forget(&Need::Set(key.clone()));
            }
            Effect::SpendChallenge(nonce) => self.forget(&Need::Challenge(nonce.clone())),
            Effect::SavePasskey(_) | Effect::ForgetPasskey(_) => self.forget(&Need::Passkeys),
            Effect::SaveHalt(_) | Effect::LiftHalt(_) => self.forget(&Need::Halts),
            Effect::SavePresence(_) | Effect::ForgetPresence(_) => self.forget(&Need::Presences),
            Effect::RenewLease(_) => self.forget(&Need::Intents(Selection::Overdue)),
            Effect::SaveCharges(_)
            | Effect::SaveTransaction { .. }
            | Effect::ForgetSets(_)
            | Effect::SaveChallenge(_)
            | Effect::ClearBreaker { .. }
            | Effect::NoteRestore { .. } => self.found.clear(),
            Effect::Record { about: None, .. }
            | Effect::RememberKey { .. }
            | Effect::CountArrival { .. }
            | Effect::Queue { .. }
            | Effect::Withdraw { .. }
            | Effect::Wake
            | Effect::Warn { .. } => {}
        }
    }

    fn forget(&mut self, need: &Need) {
        self.found.remove(need);
    }

    fn take_in_save(
        &mut self,
        intent: &Arc<Intent>,
        before: &Option<Arc<Intent>>,
        policy: &Policy,
        now: Timestamp,
    ) {
        self.stored.insert(intent.id.clone(), intent.clone());
        self.forget(&Need::Breakers);
        self.forget(&Need::Intents(Selection::Overdue));
        // The old version is taken out of each sum, and the new one is added.
        let versions = before.iter().map(|old| (old, -1)).chain([(intent, 1)]);
        let mut out_of_order = Vec::new();
        for (need, found) in &mut self.found {
            match (need, found) {
                (Need::Intents(selection), Found::Intents(listed)) => {
                    let length = listed.len();
                    selection.update(listed, intent, policy);
                    // Only the store knows where an older intent belongs among the others.
                    if before.is_some() && listed.len() > length.max(1) {
                        out_of_order.push(need.clone());
                    }
                }
                (Need::Spending(window), Found::Spending(spending)) => {
                    for (version, sign) in versions.clone() {
                        count_in(spending, window, version, sign, now);
                    }
                }
                (Need::Holds { agent, environment }, Found::Holds(holds)) => {
                    for (version, sign) in versions.clone() {
                        let request = &version.request;
                        if request.agent == *agent && request.account.environment == *environment {
                            holds.count(version.status(), sign);
                        }
                    }
                }
                (Need::KnownTerm(term), Found::Exists(is_known @ false)) => {
                    *is_known = intent.status() == Status::Confirmed
                        && intent.request.known_terms().contains(&(Field::Known, term.clone()));
                }
                _ => {}
            }
        }
        out_of_order.iter().for_each(|need| self.forget(need));
    }
}

impl Holds {
    fn count(&mut self, status: Status, sign: i64) {
        match status {
            Status::AwaitingApproval => self.held += sign,
            Status::Cancelled => self.cancelled += sign,
            _ => {}
        }
    }
}

fn count_in(
    spending: &mut Vec<(BudgetScope, Usage)>,
    window: &Window,
    intent: &Intent,
    sign: i64,
    now: Timestamp,
) {
    let start = window.length.before(now).as_millisecond();
    if intent.counted_at().is_none_or(|at| at <= start) || !window.is_for(&intent.request) {
        return;
    }
    let scope = BudgetScope::of(intent);
    let minor = intent.counted_minor().saturating_mul(sign);
    match spending.iter_mut().find(|(other, _)| *other == scope) {
        Some((_, usage)) => {
            usage.calls += sign;
            usage.minor = usage.minor.saturating_add(minor);
        }
        None => spending.push((scope, Usage { minor, calls: sign })),
    }
}
