//! Permission to send a call. Sending spends a `Permit`, and the `Spent` that is left is the only
//! thing from which the ledger books an answer, or a failure that rests on "never sent".

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::domain::{
    Access, Delivery, IntentId, Money, Profile, Report, Request, payment::claim::Clearance,
};

/// Permission to send one stored call, once. It cannot be cloned.
#[must_use]
pub struct Permit(Ticket);

/// What a sender needs of a permit. Once the permit is spent or dropped, it lets nothing leave.
#[derive(Clone)]
pub struct Ticket(Arc<Terms>);

struct Terms {
    intent: IntentId,
    request: Request,
    provider_key: Option<String>,
    is_approved: bool,
    attempt: u32,
    valid_until: Timestamp,
    issued: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_closed: bool,
    /// How many requests have left, or may have.
    departures: u32,
}

/// One request that has been let out.
pub struct Departure(Ticket);

impl Permit {
    pub(super) fn new(cleared: Clearance) -> Self {
        let Clearance { intent, provider_key, valid_until, .. } = cleared;
        Self(Ticket(Arc::new(Terms {
            is_approved: !intent.approvals.is_empty(),
            attempt: intent.recovery.postponed,
            intent: intent.id,
            request: intent.request,
            provider_key,
            valid_until,
            issued: Instant::now(),
            state: Mutex::default(),
        })))
    }

    pub fn ticket(&self) -> &Ticket {
        &self.0
    }

    /// If any request has left, a sender's word that none did is not taken.
    pub fn spend(self, delivery: Delivery) -> Spent {
        self.0.close();
        let has_left = self.0.state().departures > 0;
        self.0.spent(match delivery {
            Delivery::NeverSent(why) if has_left => Delivery::Lost(why),
            delivery => delivery,
        })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Ticket {
    pub fn intent(&self) -> &IntentId {
        &self.0.intent
    }

    pub fn request(&self) -> &Request {
        &self.0.request
    }

    /// The idempotency key that the claim promised the provider would get.
    pub fn provider_key(&self) -> Option<&str> {
        self.0.provider_key.as_deref()
    }

    /// Whether a person has said yes to it.
    pub fn is_approved(&self) -> bool {
        self.0.is_approved
    }

    /// How often the call had been postponed before this claim.
    #[cfg(test)]
    pub fn attempt(&self) -> u32 {
        self.0.attempt
    }

    pub fn age(&self) -> Duration {
        self.0.issued.elapsed()
    }

    /// Fails once the owner's lease may have lapsed, and others may have given the call up.
    pub fn check(&self, now: Timestamp) -> Result<(), String> {
        let why = "the gateway's lease ran out before the call could leave";
        if now < self.0.valid_until { Ok(()) } else { Err(why.to_owned()) }
    }

    /// The last step before a request leaves.
    pub fn depart(&self, now: Timestamp) -> Result<Departure, String> {
        self.check(now)?;
        let mut state = self.state();
        if state.is_closed {
            return Err("its time ran out before it could leave".to_owned());
        }
        state.departures += 1;
        Ok(Departure(self.clone()))
    }

    /// Lets no further request leave.
    pub fn close(&self) {
        self.state().is_closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// For a call that has had no answer in time. It proves nothing, so anyone may say it.
    pub fn lost(&self, why: String) -> Spent {
        self.spent(Delivery::Lost(why))
    }

    fn spent(&self, delivery: Delivery) -> Spent {
        let Terms { intent, attempt, .. } = &*self.0;
        Spent { intent: intent.clone(), attempt: *attempt, delivery, recorded_amount: None }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Departure {
    /// No connection could be made, so the request never reached anyone.
    pub fn came_back(self) {
        self.0.state().departures -= 1;
    }
}

/// What came of one permit. It can be kept in a file while the ledger cannot take it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Spent {
    intent: IntentId,
    attempt: u32,
    delivery: Delivery,
    /// The amount in the provider's own record of the payment, if that was read.
    #[serde(default)]
    pub recorded_amount: Option<Money>,
}

impl Spent {
    pub fn intent(&self) -> &IntentId {
        &self.intent
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.delivery, Delivery::Answered(_) | Delivery::Witnessed { .. })
    }

    pub fn report(&self, request: &Request, profile: &Profile) -> Report {
        let report = Report::of_delivery(request, profile, self.delivery.clone());
        let amount = report.amount.or(self.recorded_amount);
        Report { attempt: Some(self.attempt), amount, ..report }
    }
}

/// Permission to forward a read whose entry is committed.
pub struct ReadPass(Request);

impl ReadPass {
    pub(super) fn new(request: Request) -> Self {
        Self(request)
    }

    /// For a read of the gateway's own, which follows a pending call. Only its ending is logged.
    pub fn for_follow_up(request: Request) -> Option<Self> {
        (request.access == Access::Read).then_some(Self(request))
    }

    pub fn request(&self) -> &Request {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        Outcome,
        payment::intent::tests::{intent, minutes_ago, now, refund},
    };

    fn permit() -> Permit {
        Permit(Ticket(Arc::new(Terms {
            intent: intent(1, refund("a", None), crate::domain::Status::Submitted, 0).id,
            request: refund("a", None),
            provider_key: None,
            is_approved: false,
            attempt: 0,
            valid_until: now(),
            issued: Instant::now(),
            state: Mutex::default(),
        })))
    }

    #[test]
    fn never_sent_is_believed_only_if_nothing_has_left() {
        type Sending = fn(&Ticket);
        let cases: [(Sending, Outcome); 4] = [
            (|_| {}, Outcome::Failed),
            (|ticket| assert!(ticket.depart(now()).is_err()), Outcome::Failed),
            (|ticket| ticket.depart(minutes_ago(1)).unwrap().came_back(), Outcome::Failed),
            (|ticket| assert!(ticket.depart(minutes_ago(1)).is_ok()), Outcome::Unknown),
        ];
        for (index, (send, expected)) in cases.into_iter().enumerate() {
            let permit = permit();
            let ticket = permit.ticket().clone();
            send(&ticket);
            let spent = permit.spend(Delivery::NeverSent(String::new()));
            assert_eq!(
                spent.report(ticket.request(), &Profile::default()).outcome(),
                expected,
                "{index}"
            );
            assert!(ticket.depart(minutes_ago(1)).is_err(), "a spent permit lets nothing leave");
        }
    }
}
