//! Compares our refunds and payouts with the provider's, both ways.

use std::{collections::BTreeMap, fmt};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::domain::{
    call::{
        facts::{PROVIDER_SKEW, Refund},
        outcome::Outcome,
    },
    payment::{
        intent::{Intent, Status},
        intent_id::IntentId,
    },
    values::{calendar::Span, money::Money, parse::keywords},
};

/// How long after its claim a call could still have acted. Resends go on for an hour.
const LATEST_EFFECT: SignedDuration = SignedDuration::from_hours(2);

pub struct Statement {
    pub refunds: Vec<Refund>,
    /// Later refunds may not be in it yet.
    pub complete_until: Timestamp,
}

/// A refund that the ledger counts.
pub struct Booked {
    id: IntentId,
    status: Status,
    pub provider_id: Option<String>,
    target: Option<String>,
    amount: Option<Money>,
    sent_at: Timestamp,
    /// It cannot have been made later than this.
    made_by: Timestamp,
    /// It cannot have been sent later than this.
    sent_by: Timestamp,
}

impl Booked {
    pub fn of(intent: &Intent) -> Option<Self> {
        let (claim, request) = (intent.claim.as_ref()?, &intent.request);
        Some(Self {
            id: intent.id.clone(),
            status: intent.status(),
            provider_id: intent.record_id().cloned(),
            target: request.target.clone(),
            amount: request.amount,
            sent_at: claim.at,
            // The provider acts on a request that it holds whenever that is approved.
            // What was waiting in a restored backup has no owner, and could have gone until it expired.
            sent_by: match () {
                () if intent.is_id_interim => Timestamp::MAX,
                () if claim.owner.is_empty() => intent.expires_at,
                () => claim.at,
            },
            made_by: if intent.recovery.resends > 0 {
                intent.changed_at
            } else {
                claim.deadline.min(intent.changed_at)
            },
        })
    }

    /// Whether a listed refund could be this one, whose id never reached us.
    fn could_be(&self, refund: &Refund) -> bool {
        let same_target = self
            .target
            .as_ref()
            .zip(refund.target.as_ref())
            .is_some_and(|(a, b)| a.eq_ignore_ascii_case(b));
        same_target
            && self.amount.is_none_or(|it| it == refund.amount)
            && self.sent_at.duration_since(refund.at) <= PROVIDER_SKEW
            && refund.at.duration_since(self.sent_by) <= LATEST_EFFECT
    }
}

keywords! {
    pub enum Kind {
        /// The provider has it, and the ledger does not.
        Outside = "outside_gateway",
        /// The ledger has it, and the provider does not.
        Missing = "missing_at_provider",
        AmountDiffers = "amount_differs",
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub kind: Kind,
    pub at: Timestamp,
    pub intent: Option<IntentId>,
    pub provider_id: Option<String>,
    pub target: Option<String>,
    pub ours: Option<Money>,
    pub theirs: Option<Money>,
}

impl Difference {
    /// An acknowledgement is filed under this, so it covers no other amount or kind of difference.
    pub fn name(&self) -> String {
        let Self { kind, intent, provider_id, ours, theirs, .. } = self;
        serde_json::json!([kind, intent, provider_id, ours, theirs]).to_string()
    }

    /// Whether it has this id, as a person has typed it: the provider's, or the intent's.
    pub fn has_id(&self, typed: &str) -> bool {
        let mut ids = self
            .provider_id
            .iter()
            .map(String::as_str)
            .chain(self.intent.iter().map(IntentId::as_str));
        ids.any(|id| id.eq_ignore_ascii_case(typed.trim()))
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.kind {
            Kind::Outside => "went round the gateway",
            Kind::Missing => "is not at the provider",
            Kind::AmountDiffers => "has another amount there",
        };
        let details = [
            self.intent.as_ref().map(ToString::to_string),
            self.provider_id.as_ref().map(|id| format!("record {id}")),
            self.target.as_ref().map(|target| format!("on {target}")),
            self.ours.map(|amount| format!("ours {amount}")),
            self.theirs.map(|amount| format!("theirs {amount}")),
        ];
        write!(f, "{what}: {}", Vec::from_iter(details.into_iter().flatten()).join(", "))
    }
}

/// A difference that a person has said was meant.
#[derive(Debug, Serialize)]
pub struct Acknowledged {
    #[serde(flatten)]
    pub difference: Difference,
    pub by: String,
}

#[derive(Debug, Default, Serialize)]
pub struct Comparison {
    pub matched: usize,
    /// Ours that the provider may simply not have listed yet.
    pub too_recent: usize,
    /// Ours whose outcome is still unknown, and which the provider does not list.
    pub unsettled: usize,
    pub differences: Vec<Difference>,
    pub acknowledged: Vec<Acknowledged>,
}

impl Comparison {
    /// `people` says who has acknowledged each difference, by its name.
    pub fn set_aside(&mut self, people: &BTreeMap<String, String>) {
        for difference in std::mem::take(&mut self.differences) {
            match people.get(&difference.name()).cloned() {
                Some(by) => self.acknowledged.push(Acknowledged { difference, by }),
                None => self.differences.push(difference),
            }
        }
    }
}

/// Both sides should reach beyond `span`, so that a refund near its edge finds its match.
pub fn compare(mut ours: Vec<Booked>, statement: Statement, span: Span) -> Comparison {
    let paid = statement.refunds.into_iter().filter(|refund| refund.outcome != Outcome::Failed);
    let mut theirs: BTreeMap<String, Refund> =
        paid.map(|refund| (refund.id.clone(), refund)).collect();
    let mut result = Comparison::default();
    // Those with an id take their own first, so that a guess cannot take it from them.
    ours.sort_by_key(|booked| booked.provider_id.is_none());
    for booked in ours {
        let guess = || {
            theirs.values().find(|refund| booked.could_be(refund)).map(|refund| refund.id.clone())
        };
        let provider_id = booked.provider_id.clone().or_else(guess);
        let found = provider_id.as_ref().and_then(|id| theirs.remove(id));
        let is_unsettled = matches!(booked.status, Status::Unknown | Status::Submitted)
            || (booked.status == Status::Pending && booked.provider_id.is_none());
        let Booked { id, target, amount, sent_at, made_by, .. } = booked;
        let theirs = found.as_ref().map(|refund| refund.amount);
        let differ = |kind| Difference {
            kind,
            at: sent_at,
            intent: Some(id),
            provider_id,
            target,
            ours: amount,
            theirs,
        };
        match &found {
            _ if !span.contains(sent_at)
                && found.as_ref().is_none_or(|refund| !span.contains(refund.at)) => {}
            Some(_) if amount == theirs => result.matched += 1,
            Some(_) => result.differences.push(differ(Kind::AmountDiffers)),
            None if is_unsettled => result.unsettled += 1,
            None if made_by > statement.complete_until => result.too_recent += 1,
            None => result.differences.push(differ(Kind::Missing)),
        }
    }
    result.differences.extend(theirs.into_values().filter(|refund| span.contains(refund.at)).map(
        |refund| {
            let Refund { id, amount, at, target, .. } = refund;
            Difference {
                kind: Kind::Outside,
                at,
                intent: None,
                provider_id: Some(id),
                target,
                ours: None,
                theirs: Some(amount),
            }
        },
    ));
    result.differences.sort_by_key(|difference| difference.at);
    result
}
