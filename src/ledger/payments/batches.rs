//! The sets of held calls for which one code has been asked.

use std::collections::BTreeSet;

use futures_util::future::try_join_all;
use jiff::Timestamp;

use crate::domain::{
    Actor, Draft, Event, Intent, IntentId, Notice, Objection, Period, Question, Ruling, SetCard,
    approval::set::{MAX_MEMBERS, outline},
    set_key,
};
use crate::ledger::{
    Decisions, Deny, Queries, Result,
    store::{Tx, params},
};

/// A set is forgotten this long after it was shown.
const SET_LIFE: Period = Period::hours(7 * 24);

impl Queries {
    /// These intents, abridged and in this order. An id that names none is passed over.
    pub async fn these(&self, ids: &[IntentId]) -> Result<Vec<Intent>> {
        let ids = ids.to_vec();
        self.read(move |tx| tx.these(&ids)).await
    }
}

impl Decisions {
    /// Sends the channels one card, with one code, for exactly these intents.
    pub async fn request_set(&self, ids: Vec<IntentId>, by: Actor) -> Result<Ruling<SetCard>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let ids = Vec::from_iter(BTreeSet::from_iter(ids));
            let mut intents = if ids.len() <= MAX_MEMBERS { tx.these(&ids)? } else { Vec::new() };
            intents.retain(|intent| !intent.is_overdue(tx.now));
            let card = SetCard::of(&intents);
            if card.members.is_empty() {
                let is_empty = card.left_out.is_empty();
                return Ok(Err(if is_empty {
                    Objection::SetSize
                } else {
                    Objection::TooLongForASet
                }));
            }
            let key = set_key(&ids);
            tx.forget_sets(SET_LIFE.before(tx.now))?;
            let sql = "INSERT INTO batches (name, record, is_open, at) VALUES (?1, ?2, 1, ?3)
                ON CONFLICT (name) DO UPDATE SET is_open = 1, at = ?3";
            tx.execute(sql, params![&key, &serde_json::to_string(&ids)?, tx.now])?;
            let calls: serde_json::Value =
                card.members.iter().map(|it| (it.id.as_str(), &*it.request.hash)).collect();
            let details = Draft::of("batch", &key).with("calls", calls);
            tx.record_act(&by, None, Event::BatchRequested, details)?;
            tx.announce(None, &Notice::Batch { key }).map(|()| Ok(card))
        })
        .await
    }

    /// Says how many were denied and names the others, a line each, and whether all of them were.
    pub async fn deny_all(&self, ids: &[IntentId], deny: Deny) -> Result<(Vec<String>, bool)> {
        let (mut denied, mut lines) = (Vec::new(), Vec::new());
        let rulings = try_join_all(ids.iter().map(|id| self.deny(id, deny.clone()))).await?;
        for (id, ruling) in ids.iter().zip(rulings) {
            match ruling {
                Ok(intent) => denied.push(intent),
                Err(why) => lines.push(format!("{id} was left out: {why}.")),
            }
        }
        lines.insert(0, format!("Denied: {}.", outline(&denied)));
        Ok((lines, denied.len() == ids.len()))
    }
}

impl Tx<'_> {
    /// The set's members, and whether it is still open.
    pub fn set(&mut self, key: &str) -> Result<Option<(Vec<IntentId>, bool)>> {
        let row =
            self.query_one("SELECT record, is_open FROM batches WHERE name = ?1", params![key])?;
        row.map(|row| Ok((row.json(0)?, row.int(1)? == 1))).transpose()
    }

    pub fn close_set(&mut self, key: String) -> Result<()> {
        self.execute("UPDATE batches SET is_open = 0 WHERE name = ?1", params![&key])?;
        self.announce_to_bots(None, &Notice::Batch { key })
    }

    /// Their codes go with them, since those hold what was shown.
    pub fn forget_sets(&mut self, before: Timestamp) -> Result<()> {
        let sql = "DELETE FROM batches WHERE at < ?1 RETURNING name";
        let keys = self.query_texts(sql, params![before])?;
        keys.into_iter().try_for_each(|key| self.void_codes(&Question::ApproveSet(key)))
    }

    pub fn these(&mut self, ids: &[IntentId]) -> Result<Vec<Intent>> {
        // An id has only letters, digits and `_`.
        let listed = ids.iter().fold("''".to_owned(), |list, id| format!("{list}, '{id}'"));
        let mut intents = self.abridged_where(&format!("id IN ({listed})"), &[])?;
        intents.sort_by_key(|it| ids.iter().position(|id| *id == it.id));
        Ok(intents)
    }
}
