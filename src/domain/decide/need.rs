//! What a decision can ask the ledger to load.

use super::selection::Selection;
use crate::domain::{
    approval::code::Question,
    call::{Request, account::Environment},
    index::TransactionKind,
    passkey::Bytes,
    payment::intent_id::IntentId,
    policy::{Budget, Per},
    values::parse::Period,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Need {
    Intents(Selection),
    /// The number of an intent's latest entry, to which its next one links.
    LastEntry(IntentId),
    /// What the audit chain proves about an intent.
    Trail(IntentId),
    Spending(Window),
    /// How many of an agent's calls wait for a person, and how many it has lately cancelled.
    Holds {
        agent: String,
        environment: Environment,
    },
    /// How many calls this agent has made in the last minute.
    Calls(String),
    /// This agent's room in the log.
    Flood(String),
    /// The agents that have made calls which are counted, and not logged yet.
    Summaries,
    Halts,
    Breakers,
    AgentNames,
    /// The approvers of whom the ledger has heard, and who of them is away.
    Presences,
    Accounts,
    /// When the ledger was last found to be an old copy.
    LastRestore,
    /// The digest of the definition that a person has accepted for a tool.
    Pin {
        upstream: String,
        tool: String,
    },
    /// Whether a confirmed call has had this `first_time` term.
    KnownTerm(String),
    Codes(Question),
    /// The open request to sign that has this nonce.
    Challenge(Bytes),
    /// Every passkey that has been made, oldest first.
    Passkeys,
    /// The members of the set that has this key.
    Set(String),
    /// Whether the burst that has this key has a message in chat.
    BurstMessage(String),
    /// Whether the index holds this row of the provider's.
    Booked {
        environment: Environment,
        id: String,
        kind: TransactionKind,
    },
    /// Whether a row of the provider's has been put down to this intent.
    HasTransaction(IntentId),
}

impl Need {
    pub fn intent(id: &IntentId) -> Self {
        Self::Intents(Selection::Id(id.clone()))
    }

    /// What any change to an intent needs.
    pub fn to_change(id: &IntentId) -> Vec<Self> {
        vec![Self::intent(id), Self::LastEntry(id.clone())]
    }
}

/// The payments that one budget looks back on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub length: Period,
    pub payee: Payees,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Payees {
    All,
    Target(String),
    Customer(String),
}

impl Window {
    /// It is `None` if the budget is kept for each target or customer, and the request has none.
    pub fn of(budget: &Budget, request: &Request) -> Option<Self> {
        let payee = match budget.per {
            Per::Gateway | Per::Agent => Payees::All,
            Per::Target => Payees::Target(request.comparable_target()?),
            Per::Customer => Payees::Customer(request.customer()?.to_owned()),
        };
        Some(Self { length: budget.window, payee })
    }

    pub fn is_for(&self, request: &Request) -> bool {
        match &self.payee {
            Payees::All => true,
            Payees::Target(target) => request.comparable_target().as_ref() == Some(target),
            Payees::Customer(customer) => request.customer() == Some(customer),
        }
    }
}

/// Why a decision was not reached.
#[derive(Debug)]
pub enum Undecided {
    /// The snapshot lacks these. The ledger loads them and asks again.
    Needs(Vec<Need>),
    /// The ledger holds something that no decision could have stored.
    Damaged(String),
}

pub type Decided<T> = Result<T, Undecided>;
