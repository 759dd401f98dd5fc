//! Approves a set of held calls with one code. Each member is still checked on its own.

use futures_util::future::try_join_all;

use super::codes::Question;
use crate::domain::{
    Actor, Batch, Code, Draft, Event, Intent, IntentId, Notice, Period, Status,
    batch::{MAX_MEMBERS, outline},
};
use crate::ledger::{
    Decisions, Deny, Objection, Queries, Result, Ruling,
    db::{Tx, params},
};

/// A set is forgotten this long after it was shown.
const BATCH_LIFE: Period = Period::hours(7 * 24);

#[derive(Default)]
pub struct BatchRuling {
    pub approved: Vec<IntentId>,
    pub left_out: Vec<(IntentId, Objection)>,
}

impl Queries {
    /// The members of a set that is open.
    pub async fn batch(&self, key: &str) -> Result<Option<Vec<IntentId>>> {
        let key = key.to_owned();
        let ids = |Batch(members)| members.into_iter().map(|(id, _)| id).collect();
        self.read(move |tx| {
            Ok(tx.batch(&key)?.filter(|(_, is_open)| *is_open).map(|(it, _)| ids(it)))
        })
        .await
    }

    /// These intents, abridged and in this order. An id that names none is passed over.
    pub async fn these(&self, ids: &[IntentId]) -> Result<Vec<Intent>> {
        let ids = ids.to_vec();
        self.read(move |tx| tx.these(&ids)).await
    }
}

impl Decisions {
    /// Sends the channels one code, which is bound to exactly these intents as they are now.
    pub async fn request_batch(
        &self,
        ids: Vec<IntentId>,
        by: Actor,
    ) -> Result<Ruling<Vec<Intent>>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let ids = Vec::from_iter(std::collections::BTreeSet::from_iter(ids));
            let mut waiting = if ids.len() <= MAX_MEMBERS { tx.these(&ids)? } else { Vec::new() };
            waiting.retain(|it| it.status() == Status::AwaitingApproval && !it.is_overdue(tx.now));
            if waiting.is_empty() {
                return Ok(Err(Objection::SetSize));
            }
            let round = |id: &IntentId| waiting.iter().find(|it| it.id == *id).map(|it| it.round);
            let (key, batch) =
                (Batch::key(&ids), Batch(ids.iter().map(|id| (id.clone(), round(id))).collect()));
            // A code that was sent for these intents as they were must not approve them as they are.
            if tx.batch(&key)?.is_none_or(|(earlier, _)| earlier != batch) {
                tx.spend_codes(&Question::batch(&key))?;
            }
            tx.execute(
                "DELETE FROM batches WHERE name = ?1 OR at < ?2",
                params![&key, BATCH_LIFE.before(tx.now)],
            )?;
            tx.execute(
                "INSERT INTO batches VALUES (?1, ?2, 1, ?3)",
                params![&key, &serde_json::to_string(&batch)?, tx.now],
            )?;
            let calls: serde_json::Value =
                waiting.iter().map(|it| (it.id.as_str(), &*it.request.hash)).collect();
            tx.record_act(
                &by,
                None,
                Event::BatchRequested,
                Draft::of("batch", &key).with("calls", calls),
            )?;
            tx.announce(None, &Notice::Batch { key }).map(|()| Ok(waiting))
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

    pub async fn approve_batch(
        &self,
        key: String,
        by: Actor,
        code: Option<Code>,
    ) -> Result<Ruling<BatchRuling>> {
        self.write_durably(move |tx| {
            if let Err(why) = tx.policy.may_decide(&by, None) {
                return tx.turn_away(&by, None, why).map(Err);
            }
            let Some((batch, true)) = tx.batch(&key)? else { return Ok(Err(Objection::NoSuchSet)) };
            let (notice, mut code_from) = (Notice::Batch { key: key.clone() }, None);
            if code.is_some() || tx.policy.needs_code(&by) {
                match tx.demand_code(None, &notice, &by, code.as_ref())? {
                    Ok(channel) => code_from = Some(channel),
                    Err(objection) => return Ok(Err(objection)),
                }
            }
            let mut ruling = BatchRuling::default();
            for (id, _) in &batch.0 {
                match tx.member_for(id, &batch, &by)? {
                    Ok(intent) => ruling.approved.push(
                        tx.add_approval(intent, &by, code_from.clone(), Draft::of("batch", &key))?
                            .id,
                    ),
                    Err(objection) => ruling.left_out.push((id.clone(), objection)),
                }
            }
            // The code stays good for someone else if this person could approve nothing with it.
            if !ruling.approved.is_empty() {
                tx.void_codes(&Question::batch(&key))?;
                tx.execute("UPDATE batches SET is_open = 0 WHERE name = ?1", params![&key])?;
                tx.announce_to_bots(None, &notice)?;
            }
            Ok(Ok(ruling))
        })
        .await
    }
}

impl Tx<'_> {
    /// The set, and whether it is still open.
    pub fn batch(&mut self, key: &str) -> Result<Option<(Batch, bool)>> {
        let row =
            self.query_one("SELECT record, is_open FROM batches WHERE name = ?1", params![key])?;
        row.map(|row| Ok((row.json(0)?, row.int(1)? == 1))).transpose()
    }

    pub fn these(&mut self, ids: &[IntentId]) -> Result<Vec<Intent>> {
        // An id has only letters, digits and `_`.
        let listed = ids.iter().fold("''".to_owned(), |list, id| format!("{list}, '{id}'"));
        let mut intents = self.abridged_where(&format!("id IN ({listed})"), &[])?;
        intents.sort_by_key(|it| ids.iter().position(|id| *id == it.id));
        Ok(intents)
    }

    fn member_for(&mut self, id: &IntentId, batch: &Batch, by: &Actor) -> Result<Ruling> {
        Ok(match self.current_intent(id)? {
            None => Err(Objection::NotFound),
            Some(it) if it.status() != Status::AwaitingApproval => {
                Err(Objection::wrong_status(&it))
            }
            Some(it) if !batch.shows(&it) => Err(Objection::Stale),
            Some(it) => match self.policy.may_approve(by, &it) {
                Ok(()) => Ok(it),
                Err(why) => Err(self.turn_away(by, Some(&it), why)?),
            },
        })
    }
}
