//! Adds up what a period's intents have paid. Money is never added across currencies or environments.

mod outside;
pub mod reconcile;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

pub use self::outside::Movement;
use crate::domain::{
    call::{Access, PaymentKind, account::Environment},
    payment::intent::{Intent, Status},
    policy::SELFTEST_AGENT,
    values::{
        calendar::{Span, Zone},
        money::{Currency, Money},
        parse::keywords,
        text::visible,
    },
};

keywords! {
    /// The first five each divide up the same paid money.
    pub enum Table {
        Paid = "paid",
        Kind = "totals",
        Agent = "by_agent",
        Approver = "by_approver",
        Attendance = "by_attendance",
        Outside = "outside",
        Left = "left",
        Fees = "fees",
        Stopped = "stopped",
        Open = "open",
        Received = "received",
    }
}

/// Stands for the approver of a payment that needed none.
pub const UNATTENDED: &str = "nobody";

impl Table {
    pub fn title(self) -> &'static str {
        match self {
            Self::Paid => "Paid",
            Self::Kind => "By kind",
            Self::Agent => "By agent",
            Self::Approver => "By approver",
            Self::Attendance => "Unattended and approved",
            Self::Outside => "Outside the gateway",
            Self::Left => "All that left, by any way",
            Self::Fees => "The provider's fees on what went back, and in no figure above",
            Self::Stopped => "Stopped, and not paid",
            Self::Open => "Still open, and not counted as paid",
            Self::Received => "Received, and in no figure above",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Line {
    pub name: String,
    pub currency: &'static str,
    pub count: i64,
    pub amount: String,
}

/// Something that the books are made of.
#[derive(Clone, Copy)]
pub enum Item<'a> {
    Intent(&'a Intent),
    Movement(&'a Movement),
}

pub struct Books {
    pub span: Span,
    pub environment: Environment,
    /// How many of the period's calls were in other environments, and are left out.
    pub elsewhere: i64,
    /// The time that the index of every provider covers, if they all have one.
    pub indexed: Option<Span>,
    sums: BTreeMap<(Table, &'static str, String), (Currency, i64, i64)>,
}

/// What an intent has paid in a period. It is below zero if a card's returns exceed its charges.
#[derive(Clone, Copy)]
pub struct Paid {
    minor: i64,
    currency: Currency,
    pub at: Timestamp,
}

impl Paid {
    pub fn decimal(self) -> String {
        signed(self.minor, self.currency)
    }
}

pub fn signed(minor: i64, currency: Currency) -> String {
    format!(
        "{}{}",
        if minor < 0 { "-" } else { "" },
        Money::at_least_zero(minor.saturating_abs(), currency).decimal()
    )
}

impl Intent {
    /// This rests on names alone, since they outlast `prune`.
    pub fn payment_kind(&self) -> PaymentKind {
        if self.card.is_some() { PaymentKind::Card } else { self.request.payment_kind() }
    }

    /// A payment belongs to the time at which it was sent, and a card's charge to its own.
    pub fn paid_in(&self, span: Span) -> Option<Paid> {
        let amount = self.request.amount.filter(|_| {
            self.status() == Status::Confirmed
                && self.request.access == Access::Write
                && self.payment_kind() != PaymentKind::Received
        })?;
        let (minor, at) = match &self.card {
            None => (amount.minor(), self.booked_at()),
            Some(card) => {
                let charges = card
                    .charges
                    .iter()
                    .filter(|it| span.contains(it.at) && (it.captured, it.returned) != (0, 0));
                charges
                    .map(|it| (it.captured - it.returned, it.at))
                    .reduce(|sum, it| (sum.0.saturating_add(it.0), sum.1.max(it.1)))?
            }
        };
        span.contains(at).then_some(Paid { minor, currency: amount.currency(), at })
    }

    fn booked_at(&self) -> Timestamp {
        self.claim.as_ref().map_or(self.created_at, |claim| claim.at)
    }

    /// What is still open shows in every period from its own on.
    pub fn belongs_to(&self, span: Span) -> bool {
        let is_open = !self.status().is_final() && self.booked_at() < span.until;
        is_open || span.contains(self.booked_at()) || self.paid_in(span).is_some()
    }

    /// One line for a list of what a search has found.
    pub fn listing(&self, zone: &Zone) -> String {
        let sale = self.sale();
        let more = [
            sale.email.filter(|_| sale.name.is_some()),
            sale.order.map(|id| format!("order {id}")),
        ];
        let more: String = more.iter().flatten().map(|it| format!(", {}", visible(it))).collect();
        format!(
            "{}  {}  {}  {}{more}",
            self.id,
            zone.show(self.created_at),
            self.status(),
            self.title()
        )
    }
}

impl Books {
    pub fn new(span: Span, environment: Environment) -> Self {
        Self { span, environment, elsewhere: 0, indexed: None, sums: BTreeMap::new() }
    }

    /// Returns whether the intent is part of these books.
    pub fn add(&mut self, intent: &Intent) -> bool {
        let (request, status) = (&intent.request, intent.status());
        let Some(amount) = request.amount.filter(|_| intent.belongs_to(self.span)) else {
            return false;
        };
        if request.agent == SELFTEST_AGENT {
            return false;
        }
        if request.account.environment != self.environment {
            self.elsewhere += 1;
            return false;
        }
        let paid = intent.paid_in(self.span);
        let mut count =
            |table, name: &str, minor| self.count(table, name, amount.currency(), minor);
        if intent.payment_kind() == PaymentKind::Received {
            if status == Status::Confirmed {
                count(Table::Received, "captured", amount.minor());
            }
        } else if let Some(Paid { minor, .. }) = paid {
            let approvers =
                Vec::from_iter(intent.approvals.iter().map(|it| &*it.by.name)).join(" and ");
            count(Table::Paid, "all", minor);
            count(Table::Left, "all", minor);
            count(Table::Kind, intent.payment_kind().as_str(), minor);
            count(Table::Agent, &request.agent, minor);
            count(
                Table::Approver,
                if approvers.is_empty() { UNATTENDED } else { &approvers },
                minor,
            );
            count(
                Table::Attendance,
                if approvers.is_empty() { "unattended" } else { "approved" },
                minor,
            );
        } else if status != Status::Confirmed {
            count(
                if status.is_final() { Table::Stopped } else { Table::Open },
                status.as_str(),
                amount.minor(),
            );
        }
        true
    }

    fn count(&mut self, table: Table, name: &str, currency: Currency, minor: i64) {
        let key = (table, currency.code(), visible(name));
        let (_, count, sum) = self.sums.entry(key).or_insert((currency, 0, 0));
        *count += 1;
        *sum = sum.saturating_add(minor);
    }

    pub fn lines(&self, table: Table) -> Vec<Line> {
        let sums = self.sums.iter().filter(|((it, ..), _)| *it == table);
        sums.map(|((_, code, name), (currency, count, minor))| Line {
            name: name.clone(),
            currency: code,
            count: *count,
            amount: signed(*minor, *currency),
        })
        .collect()
    }

    /// The tables that have something to say.
    pub fn tables(&self) -> Vec<(Table, Vec<Line>)> {
        let has_outside = !self.lines(Table::Outside).is_empty();
        Table::ALL
            .iter()
            .filter(|table| has_outside || **table != Table::Left)
            .map(|it| (*it, self.lines(*it)))
            .filter(|(_, lines)| !lines.is_empty())
            .collect()
    }

    /// Says which money this is, where that is not plain.
    pub fn caveat(&self) -> String {
        let test = (self.environment != Environment::Live)
            .then(|| format!("This is the {}, and no real money.", self.environment));
        let others = (self.elsewhere > 0)
            .then(|| format!("Calls in other environments are left out: {}.", self.elsewhere));
        Vec::from_iter(test.into_iter().chain(others)).join(" ")
    }

    /// A few lines for chat.
    pub fn digest(&self) -> Vec<String> {
        let line = |table: Table| {
            let parts = self
                .lines(table)
                .into_iter()
                .map(|it| format!("{} {} {} ({})", it.name, it.amount, it.currency, it.count));
            let parts = Vec::from_iter(parts).join(", ");
            let title = if table == Table::Kind { "Paid" } else { table.title() };
            format!("{title}: {}.", if parts.is_empty() { "nothing" } else { &parts })
        };
        let lines =
            [Table::Kind, Table::Attendance, Table::Outside, Table::Stopped, Table::Open].map(line);
        let notes = [self.caveat(), self.reach()].into_iter().filter(|note| !note.is_empty());
        lines.into_iter().chain(notes).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        payment::intent::{
            Claim,
            tests::{intent, refund},
        },
        values::calendar::month,
    };

    #[test]
    fn a_payment_is_in_the_month_in_which_it_was_sent_on_the_shops_clock() {
        let december = "Europe/Berlin".parse::<Zone>().unwrap().month_of(month("2026-12").unwrap());
        let cases = [
            ("2026-11-30T22:59:59Z", Status::Confirmed, None),
            ("2026-11-30T23:00:00Z", Status::Confirmed, Some(Table::Paid)),
            ("2026-12-31T22:59:59Z", Status::Confirmed, Some(Table::Paid)),
            ("2026-12-31T23:00:00Z", Status::Confirmed, None),
            ("2026-12-10T12:00:00Z", Status::Failed, Some(Table::Stopped)),
            ("2026-11-10T12:00:00Z", Status::Unknown, Some(Table::Open)),
            ("2026-12-31T23:00:00Z", Status::Pending, None),
        ];
        for (sent, status, expected) in cases {
            let mut call = intent(1, refund("a", None), status, 1);
            (call.created_at, call.claim) =
                ("2026-11-01T00:00Z".parse().unwrap(), Some(Claim::unowned(sent.parse().unwrap())));
            let mut books = Books::new(december, call.request.account.environment);
            books.add(&call);
            assert_eq!(books.tables().first().map(|it| it.0), expected, "{sent} {status}");
            assert!(!Books::new(december, Environment::Sandbox).add(&call));
        }
    }
}
