//! A payment card that an intent has opened: what may be charged to it, and what has been.

pub mod commands;
pub mod vendor;

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{
    call::Request,
    values::{
        money::Money,
        parse::{Glob, List, Period, keywords},
    },
};

/// This is shorter than any month, so that a monthly charge never meets the one before it.
const MONTHLY_WINDOW: Period = Period::hours(25 * 24);
const MAX_CHARGES: usize = 1000;

/// What a yes to a card covers, besides its amount. It is part of the call's hash.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    /// Which merchants may charge it, by `vendor::is_among`.
    pub merchants: List<Glob>,
    /// `None` for a recurring card, which stays open.
    pub closes_after: Option<Period>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VirtualCard {
    pub terms: Terms,
    pub cap: Money,
    pub closes_at: Option<Timestamp>,
    pub is_closed: bool,
    pub charges: Vec<Charge>,
    /// The alerts that have been raised already.
    alerts: BTreeSet<String>,
}

/// One card transaction. Amounts are minor units of the card's currency.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    pub id: String,
    pub at: Timestamp,
    pub held: i64,
    pub captured: i64,
    pub returned: i64,
    /// Whether an authorization came before the money.
    pub was_authorized: bool,
    /// Orders the provider's snapshots of it: its number of events, then their time.
    pub version: (usize, Timestamp),
    /// The request to authorize it, and our answer.
    pub answered: Option<(Authorization, Response)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authorization {
    pub amount: Money,
    pub merchant: String,
}

keywords! {
    pub enum Response {
        Approved = "approved",
        NotLive = "not_live",
        Halted = "halted",
        TooLate = "too_late",
        WrongMerchant = "wrong_merchant",
        OverCap = "over_cap", OverBudget = "over_budget",
    }
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Totals {
    pub held: i64,
    pub captured: i64,
    pub returned: i64,
}

impl Charge {
    /// The provider may leave the events out. Then only the time and the totals can tell.
    fn is_later_than(&self, other: &Self) -> bool {
        let order = |it: &Self| (it.version.1, it.captured.saturating_add(it.returned));
        if self.version.0 == 0 || other.version.0 == 0 {
            order(self) > order(other)
        } else {
            self.version > other.version
        }
    }
}

impl VirtualCard {
    /// A confirmed call whose hash covers a card's terms has opened that card.
    pub fn opened_by(request: &Request, now: Timestamp) -> Option<Self> {
        let terms = Terms::deserialize(request.call.resolved.get("card")?).ok()?;
        Some(Self::open(terms, request.amount?, now))
    }

    pub fn open(terms: Terms, cap: Money, now: Timestamp) -> Self {
        let closes_at = terms.closes_after.map(|life| life.after(now));
        Self {
            terms,
            cap,
            closes_at,
            is_closed: false,
            charges: Vec::new(),
            alerts: BTreeSet::new(),
        }
    }

    pub fn is_used(&self) -> bool {
        self.charges.iter().any(|it| it.was_authorized || it.held > 0 || it.captured > 0)
    }

    pub fn is_live(&self, now: Timestamp) -> bool {
        !self.is_closed && self.closes_at.is_none_or(|closes_at| now < closes_at && !self.is_used())
    }

    /// Until it is used or closed, its whole cap counts against budgets. Then its charges do.
    pub fn is_reserving(&self) -> bool {
        !self.is_closed && !self.is_used()
    }

    /// `obstacle` is a reason to decline that does not lie in the card.
    pub fn authorize(
        &mut self,
        id: &str,
        asked: Authorization,
        obstacle: Option<Response>,
        now: Timestamp,
    ) -> Response {
        if let Some(earlier) = self.charges.iter().find(|charge| charge.id == id) {
            let same = earlier.answered.as_ref().filter(|(question, _)| *question == asked);
            return same.map_or(Response::OverCap, |(_, response)| *response);
        }
        let total = Money::from_minor(self.spent_in_period(now), self.cap.currency())
            .and_then(|it| it.checked_add(asked.amount));
        let response = match () {
            () if self.charges.len() >= MAX_CHARGES => return Response::NotLive,
            () if !self.is_live(now) => Response::NotLive,
            () if let Some(obstacle) = obstacle => obstacle,
            () if !vendor::is_among(&asked.merchant, &self.terms.merchants) => {
                Response::WrongMerchant
            }
            () if !total.is_some_and(|total| total.is_within(self.cap)) => Response::OverCap,
            () => Response::Approved,
        };
        // A shop checks a card by asking for nothing, and that must not use it up.
        let was_authorized = response == Response::Approved && asked.amount.minor() > 0;
        let held = if was_authorized { asked.amount.minor() } else { 0 };
        self.charges.push(Charge {
            id: id.to_owned(),
            at: now,
            held,
            was_authorized,
            answered: Some((asked, response)),
            ..Charge::default()
        });
        response
    }

    /// Takes the provider's snapshot of a whole transaction. It returns false for a repeated or older one.
    pub fn book(&mut self, snapshot: Charge) -> bool {
        match self.charges.iter_mut().find(|charge| charge.id == snapshot.id) {
            Some(known) if !snapshot.is_later_than(known) => return false,
            Some(known) => {
                let was_authorized = known.was_authorized || snapshot.was_authorized;
                *known = Charge { answered: known.answered.take(), was_authorized, ..snapshot };
            }
            None => self.charges.push(snapshot),
        }
        self.charges.sort_by(|a, b| (a.at, &a.id).cmp(&(b.at, &b.id)));
        true
    }

    pub fn totals(&self) -> Totals {
        let sum =
            |part: fn(&Charge) -> i64| self.charges.iter().map(part).fold(0, i64::saturating_add);
        Totals {
            held: sum(|it| it.held),
            captured: sum(|it| it.captured),
            returned: sum(|it| it.returned),
        }
    }

    /// What each charge counts for. Returns offset the oldest captures, and never more than those.
    pub fn counted(&self) -> impl Iterator<Item = (&Charge, i64)> {
        let mut returns = self.totals().returned;
        self.charges.iter().map(move |charge| {
            let offset = returns.min(charge.captured);
            returns -= offset;
            (charge, charge.held.saturating_add(charge.captured - offset))
        })
    }

    /// The alerts that are due and have not been raised before.
    pub fn new_alerts(&mut self, now: Timestamp) -> Vec<String> {
        let (totals, cap) = (self.totals(), self.cap);
        let forced = self.charges.iter().filter(|it| it.captured > 0 && !it.was_authorized);
        let mut alerts: Vec<String> = forced
            .map(|it| format!("Charge {} was posted with no authorization.", it.id))
            .collect();
        if self.spent_in_period(now) > cap.minor() {
            let latest = self
                .charges
                .iter()
                .rfind(|it| it.held > 0 || it.captured > 0)
                .map_or("", |it| &it.id);
            alerts.push(format!("With charge {latest}, the card is over its cap of {cap}."));
        }
        alerts.extend(
            (totals.returned > totals.captured)
                .then(|| "More has been returned to the card than was captured.".to_owned()),
        );
        alerts.retain(|alert| self.alerts.insert(alert.clone()));
        alerts
    }

    pub fn describe(&self) -> String {
        let Totals { held, captured, returned } = self.totals();
        let [held, captured, returned] =
            [held, captured, returned].map(|it| Money::at_least_zero(it, self.cap.currency()));
        let state = if self.is_closed {
            "closed"
        } else if self.is_used() {
            "used"
        } else {
            "unused"
        };
        format!("{state}; held {held}, captured {captured}, returned {returned}")
    }

    fn spent_in_period(&self, now: Timestamp) -> i64 {
        let is_current = |it: &&Charge| {
            self.closes_at.is_some() || it.held > 0 || it.at > MONTHLY_WINDOW.before(now)
        };
        self.charges
            .iter()
            .filter(is_current)
            .flat_map(|it| [it.held, it.captured])
            .fold(0, i64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn card() -> VirtualCard {
        let terms = Terms { merchants: List(vec!["ACME".parse().unwrap()]), closes_after: None };
        VirtualCard::open(terms, "100 USD".parse().unwrap(), Timestamp::UNIX_EPOCH)
    }

    /// Three transactions' snapshots, in the order in which they were made.
    fn history() -> impl Strategy<Value = Vec<Charge>> {
        prop::collection::vec(("[abc]", 0..9000_i64, 0..9000_i64, 0..9000_i64), 1..12).prop_map(
            |states| {
                let snapshot = |(n, (id, held, captured, returned))| Charge {
                    id,
                    held,
                    captured,
                    returned,
                    version: (n + 1, Timestamp::UNIX_EPOCH),
                    ..Charge::default()
                };
                states.into_iter().enumerate().map(snapshot).collect()
            },
        )
    }

    #[test]
    fn a_monthly_cap_renews() {
        let (mut card, start) = (card(), Timestamp::UNIX_EPOCH);
        let asked = Authorization { amount: "100 USD".parse().unwrap(), merchant: "Acme".into() };
        card.book(Charge {
            id: "first".into(),
            captured: 10_000,
            version: (2, start),
            ..Charge::default()
        });
        assert_eq!(
            card.authorize("early", asked.clone(), None, Period::hours(24 * 24).after(start)),
            Response::OverCap
        );
        assert_eq!(
            card.authorize("next", asked, None, Period::hours(28 * 24).after(start)),
            Response::Approved
        );
    }

    proptest! {
        #![proptest_config(crate::domain::testing::seeded())]

        #[test]
        fn any_order_of_delivery_with_repeats_ends_in_the_same_totals(
            (in_order, shuffled) in history().prop_flat_map(|it| (Just(it.clone()), Just([it.clone(), it].concat()).prop_shuffle()))
        ) {
            let [expected, actual] = [in_order, shuffled].map(|deliveries| {
                let mut card = card();
                deliveries.into_iter().for_each(|snapshot| _ = card.book(snapshot));
                (card.totals(), card.counted().map(|(_, counted)| counted).sum::<i64>())
            });
            let Totals { held, captured, returned } = actual.0;
            prop_assert_eq!(actual.1, held + (captured - returned).max(0));
            prop_assert_eq!(actual, expected);
        }
    }
}
