//! Payment cards: authorizing, booking and closing.

use std::time::Instant;

use super::budgets::Sum;
use crate::domain::{
    Account, Authorization, BudgetScope, Charge, Draft, Event, FOREVER, Intent, Request, Response,
    VirtualCard,
};
use crate::ledger::{
    Cards, Result,
    store::{Tx, params},
};

const MAX_LISTED_HOLDS: u32 = 100_000;

impl Cards {
    /// The answer is on disk before it is given. It is `None` for a card that we did not open.
    /// After the `deadline` the provider has been told no, so that is what is booked.
    pub async fn authorize(
        &self,
        account: &Account,
        card: &str,
        id: String,
        asked: Authorization,
        deadline: Instant,
    ) -> Result<Option<Response>> {
        self.change_card(account, card, move |tx, intent, card| {
            let halted = tx.halt_on(&intent.request.agent)?.map(|_| Response::Halted);
            let obstacle = halted.or((Instant::now() >= deadline).then_some(Response::TooLate));
            let (draft, amount) = (Draft::of("charge", &id).with("asked", &asked), asked.amount);
            // The first charge takes the place of the cap, which the budgets hold already.
            let mut over = None;
            if card.is_used() && amount.minor() > 0 {
                let request = Request { amount: Some(amount), ..intent.request.clone() };
                over = tx.policy.budget_against(&request, &tx.history(&request, Some(&intent.id))?);
            }
            let obstacle = obstacle.or(over.as_ref().map(|_| Response::OverBudget));
            let response = card.authorize(&id, asked, obstacle, tx.now);
            if let Some(finding) = over.filter(|_| response == Response::OverBudget) {
                tx.log_alert(
                    intent,
                    format!("A recurring card's charge was declined: {}", finding.message),
                )?;
            }
            tx.record_about(intent, Event::CardAuthorization, draft.with("note", response))?;
            Ok(response)
        })
        .await
    }

    /// Logs a charge that was declined without a look at any card.
    pub async fn log_decline(&self, details: Draft) -> Result<()> {
        self.write(move |tx| tx.record(Event::CardDeclined, details)).await
    }

    /// Books a snapshot of a charge, and says whether that changed what is held, captured or returned.
    pub async fn book_charge(
        &self,
        account: &Account,
        card: &str,
        snapshot: Charge,
    ) -> Result<bool> {
        let booked = self.change_card(account, card, move |tx, intent, card| {
            let (draft, before) = (Draft::of("charge", &snapshot), card.totals());
            if !card.book(snapshot) {
                return Ok(false);
            }
            tx.record_about(intent, Event::CardCharge, draft.with("note", card.describe()))?;
            for text in card.new_alerts(tx.now) {
                tx.log_alert(intent, text)?;
            }
            Ok(card.totals() != before)
        });
        Ok(booked.await? == Some(true))
    }

    /// Releases a card's cap, once the provider has closed it and its charges have been booked.
    pub async fn card_closed(&self, account: &Account, card: &str) -> Result<()> {
        let closed = self.change_card(account, card, |tx, intent, card| {
            if std::mem::replace(&mut card.is_closed, true) {
                return Ok(());
            }
            tx.record_about(intent, Event::CardClosed, Draft::of("note", card.describe()))
        });
        closed.await.map(drop)
    }

    /// The provider's ids of cards whose time has run out unused.
    pub async fn cards_to_close(&self, account: &Account) -> Result<Vec<String>> {
        self.card_ids(account, "due_at <= ?1", |tx| tx.now.as_millisecond(), 32).await
    }

    /// The provider's ids of cards on which money is held.
    pub async fn cards_with_holds(&self, account: &Account) -> Result<Vec<String>> {
        let clause = "id IN (SELECT intent FROM charges WHERE counted_at = ?1)";
        self.card_ids(account, clause, |_| FOREVER, MAX_LISTED_HOLDS).await
    }

    /// `clause` compares with `time` as its first parameter.
    async fn card_ids(
        &self,
        account: &Account,
        clause: &str,
        time: fn(&Tx) -> i64,
        limit: u32,
    ) -> Result<Vec<String>> {
        let account = account.clone();
        let sql = format!(
            "SELECT provider_id FROM intents
             WHERE {clause} AND has_card = 1 AND environment = ?2 AND account = ?3 LIMIT {limit}"
        );
        self.fetch(move |tx| {
            tx.query_texts(&sql, params![time(tx), account.environment.as_str(), &account.id])
        })
        .await
    }

    async fn change_card<T: Send + 'static>(
        &self,
        account: &Account,
        card: &str,
        change: impl FnOnce(&mut Tx, &Intent, &mut VirtualCard) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (account, card) = (account.clone(), card.to_owned());
        self.write_durably(move |tx| {
            let clause = "provider_id = ?1 AND has_card = 1 AND environment = ?2 AND account = ?3";
            let values = params![&card, account.environment.as_str(), &account.id];
            let Some(mut intent) = tx.intents_where(clause, values)?.pop() else { return Ok(None) };
            let Some(mut card) = intent.card.take() else { return Ok(None) };
            let value = change(tx, &intent, &mut card)?;
            tx.count_charges(&intent, &card)?;
            intent.card = Some(card);
            tx.save(&intent)?;
            Ok(Some(value))
        })
        .await
    }
}

impl Tx<'_> {
    fn count_charges(&mut self, intent: &Intent, card: &VirtualCard) -> Result<()> {
        let sql = "DELETE FROM charges WHERE intent = ?1 RETURNING pool, 0, counted, counted_at";
        for old in self.query(sql, params![&intent.id])? {
            self.count(&Sum::from_row(&old)?.negated(), old.maybe_int(3))?;
        }
        let (scope, target) = (BudgetScope::text_of(intent)?, intent.request.comparable_target());
        for (charge, minor) in card.counted().filter(|(_, minor)| *minor > 0) {
            let at = if charge.held > 0 { FOREVER } else { charge.at.as_millisecond() };
            let (sql, customer) =
                ("INSERT INTO charges VALUES (?1, ?2, ?3, ?4, ?5, ?6)", intent.request.customer());
            self.execute(sql, params![&intent.id, target.as_deref(), customer, &scope, minor, at])?;
            self.count(&Sum { scope: scope.clone(), calls: 0, minor }, Some(at))?;
        }
        Ok(())
    }
}
