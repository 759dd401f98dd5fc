//! Payment cards: authorizing, booking and closing.

use serde::Deserialize;

use super::{
    Ledger, Result,
    store::{Mode, params},
    tx::Tx,
};
use crate::{
    audit::Draft,
    call::Realm,
    intent::{Intent, Status},
    spending::{Authorization, Charge, PaymentCard, Response, Terms},
};

impl Ledger {
    /// The answer is on disk before it is given. A card that we did not open is declined.
    pub async fn authorize(
        &self,
        realm: &Realm,
        card: &str,
        id: String,
        asked: Authorization,
    ) -> Result<Response> {
        let answer = self.change_card(realm, card, move |tx, intent, card| {
            let is_halted = tx.halt_on(&intent.request.agent)?.is_some();
            let draft = Draft::default().with("charge", &id).with("asked", &asked);
            let response = card.authorize(&id, asked, is_halted, tx.now);
            tx.record_about(intent, "card_authorization", draft.with("note", response))?;
            Ok(response)
        });
        Ok(answer.await?.unwrap_or(Response::NotLive))
    }

    /// False if the snapshot was no news, or the card is not ours.
    pub async fn book_charge(&self, realm: &Realm, card: &str, snapshot: Charge) -> Result<bool> {
        let booked = self.change_card(realm, card, move |tx, intent, card| {
            let draft = Draft::default().with("charge", &snapshot);
            if !card.book(snapshot) {
                return Ok(false);
            }
            tx.record_about(intent, "card_charge", draft.with("note", card.describe()))?;
            for text in card.new_alerts(tx.now) {
                tx.record_about(intent, "alert", Draft::default().with("note", &text))?;
                tx.alert(intent, text)?;
            }
            Ok(true)
        });
        Ok(booked.await? == Some(true))
    }

    /// For when the provider has closed it, and its charges have been booked.
    pub async fn card_closed(&self, realm: &Realm, card: &str) -> Result<()> {
        let closed = self.change_card(realm, card, |tx, intent, card| {
            if std::mem::replace(&mut card.is_closed, true) {
                return Ok(());
            }
            tx.record_about(intent, "card_closed", Draft::default().with("note", card.describe()))
        });
        closed.await.map(drop)
    }

    /// The provider's ids of cards whose time has run out unused.
    pub async fn cards_to_close(&self, realm: &Realm) -> Result<Vec<String>> {
        let realm = realm.clone();
        self.writer.run(Mode::Read, move |tx| {
            let sql = "SELECT card FROM intents WHERE due_at <= ?1 AND card IS NOT NULL AND environment = ?2 AND account = ?3 LIMIT 32";
            let rows = tx.query(sql, params![tx.now, realm.environment.as_str(), &realm.account])?;
            rows.iter().map(|row| row.text(0).map(str::to_owned)).collect()
        })
        .await
    }

    async fn change_card<T: Send + 'static>(
        &self,
        realm: &Realm,
        card: &str,
        change: impl FnOnce(&mut Tx, &Intent, &mut PaymentCard) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (realm, card) = (realm.clone(), card.to_owned());
        self.writer
            .run(Mode::Durable, move |tx| {
                let clause = "card = ?1 AND environment = ?2 AND account = ?3";
                let found = tx
                    .intents_where(
                        clause,
                        params![&card, realm.environment.as_str(), &realm.account],
                    )?
                    .pop();
                let Some((mut card, mut intent)) =
                    found.and_then(|mut intent| Some((intent.card.take()?, intent)))
                else {
                    return Ok(None);
                };
                let value = change(tx, &intent, &mut card)?;
                tx.execute("DELETE FROM charges WHERE intent = ?1", params![&intent.id])?;
                for (charge, counted) in card.counted().filter(|(_, counted)| *counted > 0) {
                    let counted_at =
                        if charge.held > 0 { i64::MAX } else { charge.at.as_millisecond() };
                    tx.execute(
                        "INSERT INTO charges VALUES (?1, ?2, ?3)",
                        params![&intent.id, counted, counted_at],
                    )?;
                }
                intent.card = Some(card);
                tx.save(&intent)?;
                Ok(Some(value))
            })
            .await
    }
}

impl Tx<'_> {
    /// A confirmed call whose hash covers a card's terms has opened that card.
    pub fn open_card(&self, intent: &mut Intent) {
        let terms = intent
            .request
            .call
            .resolved
            .get("card")
            .and_then(|terms| Terms::deserialize(terms).ok());
        if let (Status::Confirmed, Some(terms), Some(cap), Some(_)) =
            (intent.status, terms, intent.request.amount, &intent.provider_id)
        {
            intent.card = Some(PaymentCard::open(terms, cap, self.now));
        }
    }
}
