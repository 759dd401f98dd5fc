//! What holds whatever the rules say: the provider's facts, halts, and the limits on each agent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::History;
use crate::domain::{
    call::{
        Access, Request,
        facts::{Facts, PaymentStatus},
        finding::{Finding, Kind, Verdict},
        outcome::Outcome,
    },
    payment::intent::{Intent, Status},
    values::parse::{Count, List, Period, keywords, or_off},
};

keywords! {
    pub enum Trip {
        /// A call was refused because its amount is too large.
        Amount = "amount",
        Denial = "denial",
        /// A call was denied as suspicious, or by wrong codes.
        Suspicious = "suspicious",
        /// Nothing trips the breaker.
        Off = "off",
    }
}

/// Each limit is `None` only if it was written as "off".
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How many of one agent's calls can wait for a person.
    #[serde(with = "or_off")]
    #[schemars(with = "Option<Count>")]
    pub held_per_agent: Option<Count>,
    /// How many calls one agent can make in a minute.
    #[serde(with = "or_off")]
    #[schemars(with = "Option<Count>")]
    pub calls_per_minute: Option<Count>,
    /// How long an agent's writes go to a person once it has tripped its breaker.
    #[serde(with = "or_off")]
    #[schemars(with = "Option<Period>")]
    pub breaker: Option<Period>,
    /// What trips an agent's breaker.
    breaker_on: List<Trip>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            held_per_agent: Some(Count(200)),
            calls_per_minute: Some(Count(120)),
            breaker: Some(Period::hours(1)),
            breaker_on: List(vec![Trip::Amount, Trip::Suspicious]),
        }
    }
}

impl Limits {
    pub fn trips_on(&self, trip: Trip) -> bool {
        self.breaker_on.contains(&trip)
    }

    pub fn is_tripped_by(&self, intent: &Intent) -> bool {
        match intent.status() {
            _ if intent.request.agent == super::SELFTEST_AGENT => false,
            Status::Denied => {
                self.trips_on(Trip::Denial)
                    || (intent.looks_like_attack && self.trips_on(Trip::Suspicious))
            }
            Status::Refused => {
                self.trips_on(Trip::Amount)
                    && intent.findings.iter().any(Finding::refuses_the_amount)
            }
            _ => false,
        }
    }

    pub fn rate_finding(&self, calls_this_minute: i64) -> Option<Finding> {
        let Count(limit) = self.calls_per_minute?;
        if calls_this_minute < i64::from(limit) {
            return None;
        }
        let message = format!(
            "this agent has made its {limit} calls for the minute; wait before calling again"
        );
        Some(Finding::new(Verdict::Refuse, Kind::OverTheRate, message).comparing("limit", limit))
    }

    /// Refuses a call that would be held if its agent has too many waiting. Cancelled calls count
    /// too, so that holding and cancelling cannot flood the approvers.
    pub fn flood_finding(&self, history: &History) -> Option<Finding> {
        let limit = i64::from(self.held_per_agent?.0);
        let History { held, cancelled, .. } = history;
        let message = if *held >= limit {
            format!("this agent already has {held} calls waiting for a person, which is its limit")
        } else if held + cancelled >= 2 * limit {
            format!("this agent has cancelled {cancelled} held calls within the hour; wait")
        } else {
            return None;
        };
        Some(Finding::new(Verdict::Refuse, Kind::TooManyHeld, message).comparing("limit", limit))
    }
}

pub fn input_finding(request: &Request) -> Option<Finding> {
    let message = "the call brings input besides its arguments, which no rule can judge";
    (request.access == Access::Write && !request.call.input.is_empty())
        .then(|| Finding::new(Verdict::Ask, Kind::Input, message))
}

pub fn fact_findings(request: &Request) -> Vec<Finding> {
    let Some(facts) = &request.facts else { return Vec::new() };
    let is_target =
        |id: &str| request.target.as_deref().is_some_and(|it| it.eq_ignore_ascii_case(id));
    if facts.disputes.iter().any(|dispute| is_target(&dispute.id) && !dispute.is_open) {
        let message = "this dispute has been closed, so there is no claim to accept";
        return vec![Finding::new(Verdict::Refuse, Kind::NotPayable, message)];
    }
    // A dispute can be settled whatever is left of its payment.
    if facts.payment.is_none()
        && let Some(refusal) =
            not_payable(request, facts).or_else(|| beyond_capture(request, facts))
    {
        return vec![refusal];
    }
    let is_open_ended = request.is_priced && request.can_state_amount;
    let unverified = unverified(facts).filter(|_| request.gives_money_back());
    unverified.into_iter().chain(is_open_ended.then(|| open_ended(request, facts))).collect()
}

/// A payment that is refunded while its buyer disputes it can be lost twice.
pub fn dispute_finding(request: &Request) -> Option<Finding> {
    let facts = request.facts.as_ref().filter(|_| request.is_refund())?;
    let message = match facts.disputed {
        Some(true) => "the payment is disputed, so a refund could lose the money twice",
        None if facts.gap.is_none() && facts.captured.is_some() => {
            "the payment's disputes could not be had"
        }
        // If the look-up failed, `unverified` has said so.
        _ => return None,
    };
    let mut finding = Finding::new(Verdict::Ask, Kind::Disputed, message);
    finding.concern.is_unsure = facts.disputed.is_none();
    Some(finding)
}

/// The provider would turn these down, so nobody is asked.
fn not_payable(request: &Request, facts: &Facts) -> Option<Finding> {
    let message = match facts.status? {
        PaymentStatus::NotFound if request.is_refund() => {
            "the provider has no payment with this id; a refund needs the id of the capture or the \
             charge, and not that of an order, an invoice or an authorization"
        }
        PaymentStatus::NotFound => "the provider has no record with this id; check the id",
        PaymentStatus::Declined => "the payment was declined, so there is nothing to refund",
        PaymentStatus::Pending => {
            "the payment has not arrived yet; make the call again once it has completed"
        }
        _ => return None,
    };
    Some(Finding::new(Verdict::Refuse, Kind::NotPayable, message))
}

fn beyond_capture(request: &Request, facts: &Facts) -> Option<Finding> {
    let (amount, captured, left) = (request.amount?, facts.captured?, facts.most_left()?);
    let refusal = |message| {
        Finding::new(Verdict::Refuse, Kind::MoreThanIsLeft, message).comparing("left", left)
    };
    let message = match left.minor() {
        0 => "nothing is left of the capture".to_owned(),
        _ if amount.is_within(left) => return None,
        _ if request.is_priced => {
            return Some(refusal(format!(
                "another refund of this capture is unsettled or unlisted, so one with no amount \
                 could take more than the {left} that seems to be left; state the amount"
            )));
        }
        _ => format!("{amount} does not fit in the {left} that is left of the capture"),
    };
    Some(refusal(message).comparing("amount", amount).comparing("limit", captured))
}

/// Without a list that can be believed, a refund by hand could be paid a second time.
fn unverified(facts: &Facts) -> Option<Finding> {
    let lists_none = facts.refunded.is_some_and(|refunded| refunded.minor() == 0);
    let is_complete = |id: &String| {
        let mut listed = facts.refunds.iter().flatten();
        listed.any(|refund| refund.id == *id && refund.outcome == Outcome::Confirmed)
    };
    let lists_some = facts.outside.iter().any(|refund| is_complete(&refund.id));
    let (subject, message) = match (facts.status, &facts.gap) {
        (Some(PaymentStatus::PartlyRefunded), _) if lists_none || facts.refunded.is_none() => (
            "unlisted",
            "the provider calls this payment partly refunded, and does not show all of its refunds"
                .to_owned(),
        ),
        (_, Some(gap)) => {
            ("unread", format!("what has gone back on this payment could not be read: {gap}"))
        }
        (Some(PaymentStatus::Captured), _) if lists_some => (
            "disagrees",
            "the provider lists a refund of this payment, and yet calls it unrefunded".to_owned(),
        ),
        _ => return None,
    };
    let message = format!("{message}; check it at the provider");
    Some(Finding::new(Verdict::Ask, Kind::Unverified, message).about(subject))
}

fn open_ended(request: &Request, facts: &Facts) -> Finding {
    let price = request.amount.map_or_else(
        || format!("which could not be had: {}", facts.why_missing()),
        |it| format!("which is {}{it}", if facts.left().is_some() { "" } else { "at most " }),
    );
    let message = format!("the call states no amount, so it takes all that is left, {price}");
    Finding::new(Verdict::Ask, Kind::NoAmount, message)
}
