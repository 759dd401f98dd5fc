//! Erases one customer's personal data. Each step logs the entries whose attachments it removes, in
//! the same transaction, so the chain verifies at every step.

use std::sync::Arc;

use crate::domain::{
    Actor, Draft, Event, Intent, IntentId, Notice, index::query::SearchTerm,
    payment::customer::Customer,
};
use crate::ledger::{
    Holdings, Ledger, Result,
    admin::acts::{announce, record_act},
    store::{Tx, params},
    tables::{charges, entries, intents, keys, terms, transactions},
};

const INTENTS_PER_STEP: usize = 32;
const ENTRIES_PER_STEP: usize = 256;

impl Ledger {
    /// Returns the intents that are kept, because they have not ended.
    pub async fn erase(&self, holdings: &Holdings, by: Actor) -> Result<Vec<IntentId>> {
        let customer = Arc::new(holdings.customer.clone());
        for step in holdings.entries.chunks(ENTRIES_PER_STEP).map(<[i64]>::to_vec) {
            let by = by.clone();
            self.write(move |tx| erase_entries(tx, &step, &by)).await?;
        }
        let mut all = Vec::from_iter(holdings.mentions.iter().chain(&holdings.calls));
        // Those with an address come last, since they lead to the rest if this has to be run again.
        all.sort_by_key(|intent| intent.sale().email.is_some());
        let mut kept = Vec::new();
        for step in
            Vec::from_iter(all.iter().map(|intent| intent.id.clone())).chunks(INTENTS_PER_STEP)
        {
            let (step, customer, by) = (step.to_vec(), customer.clone(), by.clone());
            kept.extend(self.write(move |tx| erase_intents(tx, step, &customer, &by)).await?);
        }
        let open = kept.clone();
        self.write_durably(move |tx| erase_the_rest(tx, &customer, &open, &by)).await?;
        Ok(kept)
    }
}

fn erase_entries(tx: &mut Tx, numbers: &[i64], by: &Actor) -> Result<()> {
    numbers.iter().try_for_each(|seq| entries::erase_attachments(tx, *seq))?;
    record_act(tx, by, Event::Erased, Draft::of("entries", numbers))
}

fn erase_intents(
    tx: &mut Tx,
    ids: Vec<IntentId>,
    customer: &Customer,
    by: &Actor,
) -> Result<Vec<IntentId>> {
    let mut numbers = Vec::new();
    let mut kept = Vec::new();
    for id in ids {
        let sql = "SELECT record, seq FROM intents WHERE id = ?1";
        let Some(row) = tx.query_one(sql, params![&id])? else { continue };
        let intent: Intent = row.json(0)?;
        if !intent.has_ended(tx.now) {
            kept.push(id);
            continue;
        }
        erase_intent(tx, row.int(1)?, &intent, customer)?;
        for row in tx.query("SELECT seq FROM entries WHERE intent = ?1", params![&id])? {
            numbers.push(row.int(0)?);
        }
    }
    if !numbers.is_empty() {
        erase_entries(tx, &numbers, by)?;
    }
    Ok(kept)
}

fn erase_intent(tx: &mut Tx, seq: i64, intent: &Intent, customer: &Customer) -> Result<()> {
    let request = &intent.request;
    let mut erased = intent.clone();
    erased.erase();
    if customer.owns(intent) {
        erased.forget_customer();
    }
    let mut gone = &intent.search_terms() - &erased.search_terms();
    gone.extend(request.known_terms_where(|value| customer.is_named_in_text(value)));
    terms::delete(tx, seq, &gone)?;
    if let (Some(old), Some(new)) = (&request.idempotency_key, &erased.request.idempotency_key) {
        keys::rename(tx, &request.agent, old, new, &intent.id)?;
    }
    intents::save_pruned(tx, &erased)?;
    if intent.card.is_some() {
        charges::replace(tx, &erased)?;
    }
    Ok(())
}

/// Ends their agents' keys, and takes them out of the index and of the notices that still wait.
fn erase_the_rest(tx: &mut Tx, customer: &Customer, open: &[IntentId], by: &Actor) -> Result<()> {
    for who in
        tx.query_texts("SELECT DISTINCT customer FROM short_keys WHERE customer IS NOT NULL", &[])?
    {
        if customer.is(&who) {
            tx.execute("DELETE FROM short_keys WHERE customer = ?1", params![&who])?;
        }
    }
    for term in customer.identifiers().map(SearchTerm::of) {
        transactions::erase_term(tx, &term.digest(tx.key))?;
    }
    for row in tx.query("SELECT id, notice, intent FROM outbox", &[])? {
        let is_open = open.iter().any(|id| row.maybe_text(2) == Some(id.as_str()));
        if !is_open && customer.is_named_in(&row.json(1)?) {
            tx.execute("DELETE FROM outbox WHERE id = ?1", params![row.text(0)?])?;
        }
    }
    record_act(tx, by, Event::Erased, Draft::default())?;
    let text = format!("{} has erased one customer's personal data.", tx.policy.person(by).name);
    announce(tx, &Notice::News { text })
}
