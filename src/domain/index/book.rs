//! Books what has left the shop by another way than the gateway, and announces each such row once.

use super::{Source, Transaction, TransactionKind};
use crate::domain::{
    audit::{Draft, Event},
    call::{PaymentKind, facts::PROVIDER_SKEW, outcome::Outcome},
    decide::{
        Command,
        decider::Decider,
        effect::Effect,
        need::{Decided, Need},
        selection::Selection,
    },
    notices::announce,
    payment::{
        intent::{Intent, Report, Status},
        intent_id::IntentId,
        settle::settle,
    },
    policy::Policy,
    values::{calendar::Span, parse::Period},
};

/// How long after its claim a call could still have acted. Resends go on for an hour.
const LATEST_EFFECT: Period = Period::hours(2);
/// An older row is history, as on the first pass, and is booked without a word.
const NEWS_FOR: Period = Period::hours(7 * 24);
const MAX_NAMED: usize = 10;

/// Takes rows of any kind but payments. A row that is booked already only has its status renewed.
pub struct BookTransactions {
    pub source: Source,
    pub rows: Vec<Transaction>,
}

impl Command for BookTransactions {
    type Answer = ();

    fn needs(&self, _: &Policy) -> Vec<Need> {
        let needs = |row: &Transaction| {
            let selections = [Some(Selection::WithProviderId(row.id.clone())), on_payment(row)];
            selections.into_iter().flatten().map(Need::Intents).chain([self.booked(row)])
        };
        self.rows.iter().flat_map(needs).collect()
    }

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        let mut news = Vec::new();
        let mut taken = Vec::new();
        let mut seen = Vec::new();
        for row in &self.rows {
            if (row.kind, row.outcome) == (TransactionKind::Refund, Outcome::Failed) {
                self.take_back(decider, row)?;
            }
            let is_booked = decider.snapshot.exists(self.booked(row))?;
            if seen.contains(&(&row.id, row.kind)) || (!is_booked && row.outcome == Outcome::Failed)
            {
                continue;
            }
            seen.push((&row.id, row.kind));
            let intent = if is_booked { None } else { self.explanation(decider, row, &taken)? };
            if !is_booked && intent.is_none() && row.kind.is_outside() {
                self.log(decider, row);
                news.extend((row.at >= NEWS_FOR.before(decider.now)).then_some(row));
            }
            taken.extend(intent.clone());
            let source = self.source.clone();
            decider.push(Effect::SaveTransaction { source, row: row.clone(), intent });
        }
        if !news.is_empty() {
            announce::news(decider, &self.announcement(&news));
        }
        Ok(())
    }
}

impl BookTransactions {
    fn booked(&self, row: &Transaction) -> Need {
        Need::Booked { environment: self.source.environment, id: row.id.clone(), kind: row.kind }
    }

    /// The intent of ours that made this row. One whose id never reached us explains one row at most.
    fn explanation(
        &self,
        decider: &Decider,
        row: &Transaction,
        taken: &[IntentId],
    ) -> Decided<Option<IntentId>> {
        if !matches!(row.kind, TransactionKind::Refund | TransactionKind::Reversal) {
            return Ok(None);
        }
        if let Some(own) = decider.select(&Selection::WithProviderId(row.id.clone()))?.first() {
            return Ok(Some(own.id.clone()));
        }
        let lately = Span { since: LATEST_EFFECT.before(row.at), until: latest_claim(row) };
        let without_id = decider.select(&Selection::SentWithoutId(lately))?;
        // A request that the provider holds can be carried out days after it was sent.
        let ever = Span { until: lately.until, ..Span::ALWAYS };
        let mut held =
            on_payment(row).map(|it| decider.select(&it)).transpose()?.unwrap_or_default();
        held.retain(|intent| intent.is_id_interim && intent.status().counts());
        let candidates =
            without_id.iter().map(|it| (it, lately)).chain(held.iter().map(|it| (it, ever)));
        for (intent, sent) in candidates {
            if intent.request.account.environment == self.source.environment
                && could_have_made(intent, row, sent)
                && !taken.contains(&intent.id)
                && !decider.snapshot.exists(Need::HasTransaction(intent.id.clone()))?
            {
                return Ok(Some(intent.id.clone()));
            }
        }
        Ok(None)
    }

    /// A refund can fail days after it has succeeded.
    fn take_back(&self, decider: &mut Decider, row: &Transaction) -> Decided<()> {
        for mut own in decider.copies(&Selection::WithProviderId(row.id.clone()))? {
            let is_here = own.request.account.environment == self.source.environment;
            if is_here && own.status() == Status::Confirmed && own.request.is_refund() {
                settle(decider, &mut own, Report::of_late_failure(&row.id))?;
            }
        }
        Ok(())
    }

    fn log(&self, decider: &mut Decider, row: &Transaction) {
        let details = Draft::of("upstream", &self.source.upstream)
            .with("environment", self.source.environment)
            .with("provider_id", &row.id)
            .with("target", &row.payment)
            .with("amount", row.amount)
            .with("made_at", row.at)
            .with("note", row.kind);
        decider.record(None, Event::Outside, details);
    }

    fn announcement(&self, rows: &[&Transaction]) -> String {
        let Source { upstream, environment } = &self.source;
        let mut lines =
            vec![format!("Money moved outside the gateway, on {upstream} ({environment}):")];
        for Transaction { id, kind, amount, at, payment, .. } in rows.iter().take(MAX_NAMED) {
            let on = payment.as_ref().map(|payment| format!(" on {payment}")).unwrap_or_default();
            lines.push(format!(
                "{amount} {}{on} at {at:.0}, as {id}.",
                kind.as_str().replace('_', " ")
            ));
        }
        if rows.len() > MAX_NAMED {
            lines.push(format!("`countersign report` has the other {}.", rows.len() - MAX_NAMED));
        }
        lines.join("\n")
    }
}

impl TransactionKind {
    /// Whether the books count such a row as outside, when no intent of ours explains it.
    pub fn is_outside(self) -> bool {
        !matches!(self, Self::Payment | Self::Fee | Self::FeeReturned)
    }
}

fn on_payment(row: &Transaction) -> Option<Selection> {
    row.payment.as_ref().map(|payment| Selection::OnTarget(payment.to_uppercase()))
}

/// The provider's clock may be behind ours.
fn latest_claim(row: &Transaction) -> jiff::Timestamp {
    row.at.checked_add(PROVIDER_SKEW).unwrap_or(row.at)
}

fn could_have_made(intent: &Intent, row: &Transaction, sent: Span) -> bool {
    let request = &intent.request;
    let payment = row.payment.as_ref().map(|id| id.to_uppercase());
    // An accepted claim can be listed as either kind, and a refund only as a refund.
    let fits_the_kind = match request.payment_kind() {
        PaymentKind::Dispute => true,
        PaymentKind::Refund => row.kind == TransactionKind::Refund,
        _ => false,
    };
    fits_the_kind
        && request.amount == Some(row.amount)
        && request.subject() == payment
        && intent.claim.as_ref().is_some_and(|claim| sent.contains(claim.at))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::{
        decide::testing::decide_on,
        payment::intent::{
            Claim,
            tests::{intent, minutes_ago, refund},
        },
    };

    #[test]
    fn a_row_is_outside_unless_one_of_our_calls_made_it() {
        use TransactionKind::*;
        // Our call's status and its id at the provider, the rows, and how many of them are outside.
        let cases: [(_, _, &[_], _); 7] = [
            (Status::Confirmed, Some("R1"), &[("R1", Refund)], 0),
            (Status::Confirmed, Some("R1"), &[("R1", Refund), ("R2", Refund)], 1),
            (Status::Unknown, None, &[("R1", Refund)], 0),
            (Status::Unknown, None, &[("R1", Refund), ("R2", Refund), ("R2", Refund)], 1),
            (Status::Unknown, None, &[("R1", Reversal), ("R2", Chargeback)], 2),
            (Status::Failed, None, &[("R1", Refund)], 1),
            (Status::Confirmed, Some("R1"), &[("F1", Fee)], 0),
        ];
        for (status, provider_id, rows, expected) in cases {
            let mut ours = intent(1, refund("a", None), status, 5);
            ours.provider_id = provider_id.map(str::to_owned);
            ours.claim = Some(Claim::unowned(minutes_ago(5)));
            let row = |(id, kind): &(&str, _)| Transaction {
                id: (*id).to_owned(),
                kind: *kind,
                amount: ours.request.amount.unwrap(),
                fee: 0,
                outcome: Outcome::Confirmed,
                at: minutes_ago(4),
                payment: ours.request.target.clone(),
                origin: None,
            };
            let environment = ours.request.account.environment;
            let source = Source { environment, upstream: "paypal".to_owned() };
            let command = BookTransactions { source, rows: rows.iter().map(row).collect() };
            let ((), effects) = decide_on(&[ours], &Policy::default(), |it| command.decide(it));
            let is_outside =
                |it: &&Effect| matches!(it, Effect::Record { event: Event::Outside, .. });
            assert_eq!(effects.iter().filter(is_outside).count(), expected, "{status} {rows:?}");
        }
    }

    #[test]
    fn a_row_can_undo_a_confirmed_refund_or_belong_to_a_request_that_the_provider_held() {
        use Outcome::{Confirmed, Failed};
        // Our call's status, its id and whether that is interim, row R1's outcome, and what is logged.
        let cases = [
            (Status::Confirmed, "R1", false, Failed, Some(Event::Became(Status::Failed))),
            (Status::Confirmed, "guessed", false, Failed, Some(Event::Became(Status::Unknown))),
            (Status::Confirmed, "R2", false, Failed, None),
            (Status::Confirmed, "R1", false, Confirmed, None),
            (Status::Failed, "R1", false, Failed, None),
            (Status::Pending, "A1", true, Confirmed, None),
            (Status::Pending, "R2", false, Confirmed, Some(Event::Outside)),
            (Status::Failed, "A1", true, Confirmed, Some(Event::Outside)),
        ];
        for (status, provider_id, is_id_interim, outcome, expected) in cases {
            let mut ours = intent(1, refund("a", None), status, 5000);
            ours.provider_id = Some(provider_id.replace("guessed", "R1"));
            ours.is_id_guessed = provider_id == "guessed";
            ours.is_id_interim = is_id_interim;
            ours.claim = Some(Claim::unowned(minutes_ago(5000)));
            let row = Transaction {
                id: "R1".to_owned(),
                kind: TransactionKind::Refund,
                amount: ours.request.amount.unwrap(),
                fee: 0,
                outcome,
                at: minutes_ago(4),
                payment: ours.request.target.clone(),
                origin: None,
            };
            let environment = ours.request.account.environment;
            let source = Source { environment, upstream: "paypal".to_owned() };
            let command = BookTransactions { source, rows: vec![row] };
            let ((), effects) = decide_on(&[ours], &Policy::default(), |it| command.decide(it));
            let logged = effects.iter().find_map(|effect| match effect {
                Effect::Record { event, .. } => Some(*event),
                _ => None,
            });
            assert_eq!(logged, expected, "{status} {provider_id} {outcome}");
        }
    }
}
