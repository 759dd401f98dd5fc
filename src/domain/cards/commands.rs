//! What a card issuer reports about a card that we opened: a charge is asked for, has changed, or
//! the card is closed. Each answers `None` for a card that we did not open.

use super::{Authorization, Charge, Response, VirtualCard};
use crate::domain::{
    audit::{Draft, Event},
    call::{Request, account::Account},
    decide::{Command, decider::Decider, effect::Effect, need::Decided, selection::Selection},
    notices::announce,
    payment::{history, intent::Intent},
};

/// A card, by its account and its id at the provider.
pub struct CardId {
    pub account: Account,
    pub id: String,
}

pub struct Authorize {
    pub card: CardId,
    pub charge: String,
    pub asked: Authorization,
    /// The provider has been told no by now, so that is what is booked.
    pub is_late: bool,
}

impl Command for Authorize {
    type Answer = Option<Response>;

    fn decide(&self, decider: &mut Decider) -> Decided<Option<Response>> {
        let Some((intent, mut card)) = find(decider, &self.card)? else { return Ok(None) };
        let amount = self.asked.amount;
        // The first charge takes the place of the cap, which the budgets hold already.
        let mut over_budget = None;
        if card.is_used() && amount.minor() > 0 {
            let request = Request { amount: Some(amount), ..intent.request.clone() };
            let history = history::of_stored(decider, &request, &intent.id)?;
            over_budget = decider.policy.budget_against(&request, &history);
        }
        let halted = decider.snapshot.halt_on(&intent.request.agent)?.map(|_| Response::Halted);
        let obstacle = halted
            .or(self.is_late.then_some(Response::TooLate))
            .or(over_budget.as_ref().map(|_| Response::OverBudget));
        let response = card.authorize(&self.charge, self.asked.clone(), obstacle, decider.now);
        if let Some(finding) = over_budget.filter(|_| response == Response::OverBudget) {
            let text = format!("A recurring card's charge was declined: {}", finding.message);
            announce::log_alert(decider, &intent, text);
        }
        let details =
            Draft::of("charge", &self.charge).with("asked", &self.asked).with("note", response);
        decider.record(Some(&intent), Event::CardAuthorization, details);
        save(decider, intent, card);
        Ok(Some(response))
    }
}

/// Books the provider's view of a charge, and answers whether that changed what is held, captured
/// or returned.
pub struct BookCharge {
    pub card: CardId,
    pub charge: Charge,
}

impl Command for BookCharge {
    type Answer = Option<bool>;

    fn decide(&self, decider: &mut Decider) -> Decided<Option<bool>> {
        let Some((intent, mut card)) = find(decider, &self.card)? else { return Ok(None) };
        let before = card.totals();
        if card.book(self.charge.clone()) {
            let details = Draft::of("charge", &self.charge).with("note", card.describe());
            decider.record(Some(&intent), Event::CardCharge, details);
            for text in card.new_alerts(decider.now) {
                announce::log_alert(decider, &intent, text);
            }
        }
        let has_changed = card.totals() != before;
        save(decider, intent, card);
        Ok(Some(has_changed))
    }
}

/// Releases a card's cap, once the provider has closed it and its charges have been booked.
pub struct CloseCard(pub CardId);

impl Command for CloseCard {
    type Answer = ();

    fn decide(&self, decider: &mut Decider) -> Decided<()> {
        if let Some((intent, mut card)) = find(decider, &self.0)?
            && !card.is_closed
        {
            card.is_closed = true;
            decider.record(Some(&intent), Event::CardClosed, Draft::of("note", card.describe()));
            save(decider, intent, card);
        }
        Ok(())
    }
}

fn find(decider: &Decider, card: &CardId) -> Decided<Option<(Intent, VirtualCard)>> {
    let selection = Selection::Card { account: card.account.clone(), card: card.id.clone() };
    let Some(mut intent) = decider.copies(&selection)?.pop() else { return Ok(None) };
    Ok(intent.card.take().map(|card| (intent, card)))
}

fn save(decider: &mut Decider, mut intent: Intent, card: VirtualCard) {
    intent.card = Some(card);
    let saved = decider.save(&intent);
    decider.push(Effect::SaveCharges(saved));
}
