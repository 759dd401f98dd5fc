//! What a decision asks the ledger to store. The ledger applies these in order, in one transaction.

use std::sync::Arc;

use jiff::Timestamp;

use crate::domain::{
    approval::{challenge::Challenge, code::Question, person::Presence},
    audit::{Draft, Event},
    call::{account::Account, finding::Verdict},
    index::{Source, Transaction},
    notices::Notice,
    passkey::{Bytes, Fingerprint, Passkey},
    payment::{flood::Flood, intent::Intent, intent_id::IntentId, lease::Lease},
    policy::Halt,
    values::money::Money,
};

#[derive(Debug)]
pub enum Effect {
    /// Adds an entry to the audit chain.
    Record {
        about: Option<IntentId>,
        event: Event,
        details: Draft,
    },
    /// An intent with this id is about to get its first entry.
    Begin(IntentId),
    /// `before` is the intent as it was stored, unless it is new.
    Save {
        intent: Arc<Intent>,
        before: Option<Arc<Intent>>,
    },
    /// The budgets count this intent's card by its charges, as they now stand.
    SaveCharges(Arc<Intent>),
    RememberKey {
        agent: String,
        key: String,
        intent: IntentId,
    },
    TakeProviderKey {
        family: String,
        intent: IntentId,
    },
    NoteMerchant {
        account: Account,
        merchant: String,
    },
    RenewLease(Lease),
    /// Keeps a row of the provider's, and the intent that made it. One that is there keeps its intent.
    SaveTransaction {
        source: Source,
        row: Transaction,
        intent: Option<IntentId>,
    },

    /// One more call counts against this agent's rate.
    CountCall(String),
    /// For the chart of what was asked for on each day.
    CountArrival {
        account: Account,
        amount: Money,
        verdict: Verdict,
    },
    SaveFlood {
        agent: String,
        flood: Flood,
    },

    /// Puts a notice in a channel's outbox.
    Queue {
        channel: String,
        about: Option<IntentId>,
        notice: Notice,
    },
    /// Takes a notice out of every outbox in which it still waits.
    Withdraw {
        about: Option<IntentId>,
        notice: Notice,
    },
    /// The burst that has this key gets a new message, in place of an edit to its old one.
    ForgetBurstMessage(String),
    /// Workers and waiting agents, in any process, should look at the ledger.
    Wake,
    /// A line for the process's own log.
    Warn {
        about: IntentId,
        text: String,
    },

    CountWrongCode(Question),
    /// The codes that were sent so far are out of date, and giving one costs no try.
    SpendCodes(Question),
    /// The question is closed, so its codes and its count of wrong ones are forgotten.
    VoidCodes(Question),
    OpenSet {
        key: String,
        members: Vec<IntentId>,
    },
    CloseSet(String),
    /// Forgets the sets that were shown before this time, with their codes.
    ForgetSets(Timestamp),

    SaveChallenge(Box<Challenge>),
    /// The challenge that has this nonce has been answered, well or badly.
    SpendChallenge(Bytes),
    SavePasskey(Passkey),
    ForgetPasskey(Fingerprint),

    SavePresence(Presence),
    /// The approver of this name has left the policy.
    ForgetPresence(String),

    SaveHalt(Halt),
    /// Lifts the halt on this agent, or the one on all.
    LiftHalt(Option<String>),
    /// The agent's intents that changed at `since` or later no longer hold its breaker open.
    ClearBreaker {
        agent: String,
        since: Timestamp,
    },
    /// The ledger is an old copy, which lacks the entry that has this hash. Everyone is signed out.
    NoteRestore {
        lost_head: Option<String>,
    },
}
