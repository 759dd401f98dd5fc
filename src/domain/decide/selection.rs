//! The ways in which a decision picks intents out of the ledger.

use std::sync::Arc;

use crate::domain::{
    call::{
        Request,
        account::{Account, Environment},
    },
    payment::{
        intent::{FOREVER, Intent, Status},
        intent_id::IntentId,
        retention::is_same_key,
    },
    policy::Policy,
    values::calendar::Span,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selection {
    Id(IntentId),
    /// The intents that share a call's key, hash or target, for the check on repeats.
    Related(Related),
    /// Every intent on this target of which something came.
    OnTarget(String),
    /// The calls on this target that wait for a person.
    HeldOn(String),
    WithProviderId(String),
    /// The intent that last took a provider's key of this family.
    LastToTakeKey(String),
    /// The agent's latest intent that has tripped its breaker, for one customer or for all.
    Tripping {
        agent: String,
        environment: Environment,
        bound_to: Option<String>,
    },
    /// The intent that opened the payment card which has this id at the provider.
    Card {
        account: Account,
        card: String,
    },
    /// Some of the intents whose time has come, or whose gateway has died while it sent them.
    Overdue,
    /// Every intent that waits, or whose outcome nobody knows.
    Open,
    /// A customer's latest payments by one tool, abridged.
    Recent {
        customer: String,
        tool: String,
        environment: Environment,
    },
    /// The writes that count from a time in this span, or are open, and have no id at the provider, abridged.
    SentWithoutId(Span),
    /// The oldest calls that wait for a person, abridged.
    Waiting,
    /// Those of these that exist, abridged.
    Listed(Vec<IntentId>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Related {
    /// The call as it is, and as its agent asked for it.
    pub hashes: [String; 2],
    pub target: Option<String>,
    /// What is left of a payment depends on all of its refunds, however old.
    pub reaches_back_for_good: bool,
    pub agent: String,
    pub key: Option<String>,
}

impl Related {
    pub fn to(request: &Request) -> Self {
        Self {
            hashes: request.hashes(),
            target: request.comparable_target(),
            reaches_back_for_good: request.facts.is_some() || request.gives_money_back(),
            agent: request.agent.clone(),
            key: request.idempotency_key.clone(),
        }
    }

    fn includes(&self, intent: &Intent) -> bool {
        let request = &intent.request;
        let has_the_key = is_same_key(request.idempotency_key.as_deref(), self.key.as_deref())
            && self.agent == request.agent
            && intent.takes_its_key();
        let has_the_hash = || self.hashes.iter().any(|hash| hash == request.asked().1);
        let has_the_target = || self.target.is_some() && self.target == request.comparable_target();
        has_the_key || (intent.relevant_at() > 0 && (has_the_hash() || has_the_target()))
    }
}

impl Selection {
    /// An abridged intent lacks its long arguments and its result, so it must never be saved.
    pub fn is_abridged(&self) -> bool {
        matches!(
            self,
            Self::Recent { .. } | Self::SentWithoutId(_) | Self::Waiting | Self::Listed(_)
        )
    }

    /// Brings a list that was loaded earlier up to date with an intent that has been saved since.
    pub fn update(&self, listed: &mut Vec<Arc<Intent>>, saved: &Arc<Intent>, policy: &Policy) {
        let place = listed.iter().position(|intent| intent.id == saved.id);
        match (place, self.includes(saved, place.is_some(), policy)) {
            (Some(place), true) => listed[place] = saved.clone(),
            (Some(place), false) => drop(listed.remove(place)),
            (None, true) if matches!(self, Self::Recent { .. }) => listed.insert(0, saved.clone()),
            (None, true) => listed.push(saved.clone()),
            (None, false) => {}
        }
    }

    /// This mirrors the ledger's query. The simulation holds each against the other.
    fn includes(&self, intent: &Intent, was_listed: bool, policy: &Policy) -> bool {
        let request = &intent.request;
        let is_held = intent.status() == Status::AwaitingApproval;
        let is_on = |target: &String| request.comparable_target().as_ref() == Some(target);
        match self {
            Self::Id(id) => intent.id == *id,
            Self::Related(related) => related.includes(intent),
            Self::OnTarget(target) => intent.relevant_at() > 0 && is_on(target),
            Self::HeldOn(target) => is_held && is_on(target),
            Self::WithProviderId(id) => intent.provider_id.as_ref() == Some(id),
            Self::LastToTakeKey(_) => was_listed,
            Self::Tripping { agent, environment, bound_to } => {
                request.agent == *agent
                    && request.account.environment == *environment
                    && (request.bound_to.is_none() || request.bound_to == *bound_to)
                    && policy.limits.is_tripped_by(intent)
            }
            Self::Card { account, card } => {
                intent.card.is_some()
                    && intent.provider_id.as_ref() == Some(card)
                    && request.account == *account
            }
            // What has just changed has been seen to. If it is still overdue, the next sweep finds it.
            Self::Overdue => false,
            Self::Open => {
                intent.status().is_waiting()
                    || matches!(intent.status(), Status::Submitted | Status::Unknown)
            }
            Self::Recent { customer, tool, environment } => {
                request.customer() == Some(customer)
                    && request.call.tool == *tool
                    && request.account.environment == *environment
                    && intent.counted_at().is_some()
            }
            Self::SentWithoutId(span) => {
                let times = span.since.as_millisecond()..span.until.as_millisecond();
                intent.provider_id.is_none()
                    && intent.counted_at().is_some_and(|at| at == FOREVER || times.contains(&at))
            }
            Self::Waiting => is_held,
            Self::Listed(ids) => ids.contains(&intent.id),
        }
    }
}
