//! Whether a call repeats an earlier one. `earlier` is always the other intents of the same
//! merchant that share the call's key, hash or payment.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{Intent, Status};
use crate::domain::{
    call::{
        Call, Request,
        finding::{Finding, Kind, Verdict},
    },
    payment::retention::{ERASED_CUSTOMER, is_same_key},
};

/// So many look-alikes are named, and `MAX_OTHERS` of each other kind of warning.
const MAX_SHOWN: usize = 5;
const MAX_OTHERS: usize = 2;

#[derive(Debug)]
pub enum Repeat<'a> {
    New,
    /// Nothing is sent, and the agent is answered with this intent.
    Replay(&'a Intent),
    /// The key belongs to this intent, which asked for something else.
    KeyConflict(&'a Intent),
}

/// Without a key, an intent that has ended answers only if it did so at `since` or later.
pub fn classify<'a>(
    request: &Request,
    earlier: &'a [Intent],
    since: Timestamp,
    now: Timestamp,
) -> Repeat<'a> {
    let conflict = earlier.iter().find(|it| it.has_key_of(request) && !it.asked_for(request));
    let is_repeated = |it: &&Intent| match request.idempotency_key {
        Some(_) => it.has_key_of(request) && it.asked_for(request) && !it.is_continued_by(request),
        None => {
            let is_recent = !it.status.is_final() || it.changed_at >= since;
            it.is_of_agent(request) && it.has_hash(&request.hash) && is_recent
        }
    };
    // The agent must hear of one that moved money before any that did not.
    let weight = |it: &Intent| match it.status {
        Status::Confirmed => Some(4),
        Status::Pending => Some(3),
        Status::Submitted | Status::Unknown => Some(2),
        Status::AwaitingApproval | Status::Approved if !it.is_overdue(now) => Some(1),
        Status::Denied => Some(0),
        _ => None,
    };
    let answers = earlier.iter().filter(is_repeated).filter(|it| weight(it).is_some());
    let replay = answers.max_by_key(|it| (weight(it), it.changed_at)).map(Repeat::Replay);
    replay.or(conflict.map(Repeat::KeyConflict)).unwrap_or(Repeat::New)
}

/// What sends a call that is no replay to a person. One that has ended counts from `since`, or
/// for good if it gave money back.
pub fn look_alikes(
    request: &Request,
    earlier: &[Intent],
    since: Timestamp,
    now: Timestamp,
) -> Vec<Finding> {
    let mut live = Vec::from_iter(earlier.iter().filter(|it| !it.is_overdue(now)));
    // Those that have paid come first, the latest first, so that a new one is never left out.
    live.sort_by_key(|it| (it.status.is_waiting(), Reverse(it.changed_at)));
    let hashes = request.hashes();
    let look_alike = |it: &&Intent| {
        let is_exact = it.has_key_of(request) || hashes.iter().any(|hash| it.has_hash(hash));
        let both_give_back = it.request.gives_money_back() && request.gives_money_back();
        let is_alike = it.is_on_target_of(request)
            && (it.request.call.tool == request.call.tool || both_give_back)
            && it.request.shares_amount_with(request);
        // An agent that was told of a failure can retry at any time, so that call is never forgotten.
        let is_recent = it.changed_at >= since || both_give_back || (is_exact && it.is_suspect);
        let (kind, state) = match it.status {
            _ if !is_exact && !is_alike => return None,
            Status::AwaitingApproval | Status::Approved => {
                (Kind::HeldLookAlike, "is also held; if both are approved, both are carried out")
            }
            Status::Submitted | Status::Pending | Status::Unknown => {
                (Kind::PaidLookAlike, "was sent and may have been carried out")
            }
            Status::Confirmed if is_recent => (Kind::PaidLookAlike, "has already been carried out"),
            Status::Failed if it.is_suspect && it.is_listed_for(request, earlier) => (
                if it.has_key_of(request) { Kind::KeyPaid } else { Kind::PaidLookAlike },
                "was booked as failed, but seems to be among the provider's refunds",
            ),
            Status::Failed if it.is_suspect && is_recent => match it.ended_by {
                Some(_) => (Kind::FailedLookAlike, "a person declared failed"),
                None => (Kind::FailedLookAlike, "was booked as failed without proof"),
            },
            _ => return None,
        };
        Some(it.finding(request, kind, |name| format!("it looks like {name}, which {state}")))
    };
    let unknown = |it: &&Intent| {
        let sentence =
            |name: &str| format!("the outcome of {name}, on the same target, is unknown");
        (it.status == Status::Unknown && it.is_on_target_of(request))
            .then(|| it.finding(request, Kind::UnknownOnTarget, sentence))
    };
    let unknowns = live.iter().filter_map(unknown).take(MAX_OTHERS);
    let ours = live.iter().filter_map(look_alike).take(MAX_SHOWN);
    outside_look_alikes(request).take(MAX_OTHERS).chain(ours).chain(unknowns).collect()
}

fn outside_look_alikes(request: &Request) -> impl Iterator<Item = Finding> {
    let outside = request.facts.iter().flat_map(|facts| &facts.outside);
    outside.filter(|refund| request.amounts().contains(&Some(refund.amount))).map(|refund| {
        let message = format!("it looks like money that has already gone back: {refund}");
        Finding::new(Verdict::Ask, Kind::OutsideLookAlike, message).about(&refund.id)
    })
}

/// Where there are no facts, this tells a person what has already gone back on the same payment.
pub fn paid_on_target(request: &Request, earlier: &[Intent]) -> Vec<Finding> {
    if request.facts.is_some() || !request.gives_money_back() {
        return Vec::new();
    }
    let mut paid = Vec::from_iter(earlier.iter().filter(|intent| {
        intent.is_on_target_of(request)
            && intent.request.gives_money_back()
            && intent.status.counts()
    }));
    paid.sort_by_key(|intent| Reverse(intent.claim.as_ref().map(|claim| claim.at)));
    let finding = |intent: &&Intent| {
        let what = intent.request.headline();
        let sentence = |name: &str| format!("{name} has sent {what} on the same target");
        intent.finding(request, Kind::PaidOnTarget, sentence)
    };
    paid.iter().take(MAX_SHOWN).map(finding).collect()
}

/// What a person has said, or is about to say, on the same payment. Smaller calls must not get
/// round that. A denial or a lowering counts from `since`, or for good where money goes back.
pub fn words_of_people(
    request: &Request,
    earlier: &[Intent],
    since: Timestamp,
    now: Timestamp,
) -> Vec<Finding> {
    let stands = |intent: &Intent| intent.changed_at >= since || intent.request.gives_money_back();
    let latest = |kind, what: &str, fits: &dyn Fn(&Intent) -> bool| {
        let found = earlier.iter().filter(|intent| intent.is_on_target_of(request) && fits(intent));
        let sentence = |name: &str| format!("{name}, on the same target, {what}");
        found.max_by_key(|intent| intent.changed_at).map(|it| it.finding(request, kind, sentence))
    };
    let findings = [
        latest(Kind::DeniedOnTarget, "was denied", &|intent| {
            intent.status == Status::Denied && stands(intent)
        }),
        latest(Kind::LoweredOnTarget, "was lowered by a person", &|intent| {
            intent.request.original.is_some() && stands(intent)
        }),
        latest(Kind::HeldOnTarget, "is held", &|intent| {
            intent.status.is_waiting() && !intent.is_overdue(now)
        }),
        latest(
            Kind::HeldOnTarget,
            "waits for the provider's own approval, and is counted as refunded",
            &Intent::is_held_by_provider,
        ),
    ];
    findings.into_iter().flatten().collect()
}

impl Intent {
    pub fn is_on_target_of(&self, request: &Request) -> bool {
        request.shares_subject_with(&self.request)
    }

    /// Stops `request` because of this intent, whose name is kept from any other agent.
    pub fn finding(
        &self,
        request: &Request,
        kind: Kind,
        sentence: impl Fn(&str) -> String,
    ) -> Finding {
        let (agent, at) = (&self.request.agent, self.created_at);
        let lowered = self.request.original.as_ref().zip(self.request.amount);
        let lowered = lowered
            .map(|(asked, paid)| format!(" (lowered from {} to {paid})", asked.amount))
            .unwrap_or_default();
        let message = sentence(&format!("{} from {agent} at {at:.0}{lowered}", self.id));
        let is_own =
            *agent == request.agent && self.request.is_bound_to(request.bound_to.as_deref());
        let for_agent = (!is_own).then(|| {
            sentence(if *agent == request.agent {
                "a call of another conversation"
            } else {
                "another agent's call"
            })
        });
        let verdict = if kind == Kind::KeyPaid { Verdict::Refuse } else { Verdict::Ask };
        Finding { for_agent, ..Finding::new(verdict, kind, message).about(&self.id) }
    }

    /// An agent's keys outlive a change of credentials, but are not shared by two upstreams that
    /// each have their own.
    fn is_of_agent(&self, request: &Request) -> bool {
        let ours = &self.request;
        // Only its payment still shows whose conversation an erased call came from.
        let was_theirs = ours.is_bound_to(Some(ERASED_CUSTOMER))
            && request.bound_to.is_some()
            && self.is_on_target_of(request);
        ours.agent == request.agent
            && (was_theirs || ours.is_bound_to(request.bound_to.as_deref()))
            && (ours.account == request.account || ours.call.upstream == request.call.upstream)
    }

    /// A lowered call answers for the one that was asked for, too.
    fn has_hash(&self, hash: &str) -> bool {
        self.request.hash == hash || self.request.asked().1 == hash
    }

    fn has_key_of(&self, request: &Request) -> bool {
        is_same_key(self.request.idempotency_key.as_deref(), request.idempotency_key.as_deref())
            && self.is_of_agent(request)
    }

    /// Input, and an edit of the configuration, change the hash but not what the agent asked for.
    /// Of a pruned intent, only the hash is left.
    fn asked_for(&self, request: &Request) -> bool {
        let asked =
            |call: &Call| (call.upstream.clone(), call.tool.clone(), call.arguments.clone());
        let (call, hash) = request.asked();
        self.has_hash(hash) || asked(self.request.asked().0) == asked(call)
    }

    /// Its upstream asked for input, which `request` brings. A person decides on every such call.
    fn is_continued_by(&self, request: &Request) -> bool {
        let has_input = !request.call.input.is_empty() && !self.has_hash(&request.hash);
        has_input && self.status == Status::Unknown && self.question().is_some()
    }
}
