//! What people, and the agent, can do to an intent: approve, deny, resolve and cancel.

use crate::domain::{
    Actor, Approve, Approved, Code, Draft, Event, Intent, IntentId, NotAllowed, Objection, Outcome,
    Question, Remark, Ruling, Step, approval, clipped,
};
use crate::ledger::{Decisions, Ledger, Result, store::Tx};

const MAX_NOTE_CHARS: usize = 1000;

#[derive(Clone)]
pub struct Deny {
    pub by: Actor,
    pub note: Option<String>,
    pub is_suspicious: bool,
}

impl Decisions {
    /// Adds one person's yes to one call, or to each call of a set.
    pub async fn approve(&self, question: Question, command: Approve) -> Result<Ruling<Approved>> {
        self.write_durably(move |tx| {
            let ids = match &question {
                Question::Approve(id) => vec![id.clone()],
                Question::ApproveSet(key) if let Some((ids, true)) = tx.set(key)? => ids,
                _ => return Ok(Err(Objection::NoSuchSet)),
            };
            let members = ids.iter().filter_map(|id| tx.current_intent(id).transpose());
            let members = members.collect::<Result<Vec<_>>>()?;
            let codes = tx.codes(&question)?;
            tx.decide(|effects| approval::approve(&command, &members, &codes, effects))
        })
        .await
    }

    pub async fn approve_one(&self, id: &IntentId, command: Approve) -> Result<Ruling> {
        Ok(self.approve(Question::Approve(id.clone()), command).await?.and_then(Approved::only))
    }

    pub async fn deny(
        &self,
        id: &IntentId,
        Deny { by, note, is_suspicious }: Deny,
    ) -> Result<Ruling> {
        self.act(id, Step::Deny(Remark::default()), Some(by.clone()), move |tx, mut intent| {
            intent.looks_like_attack = is_suspicious;
            tx.end_by(intent, Step::Deny, &by, note).map(Ok)
        })
        .await
    }

    /// Declares what became of a call. `failed` frees money, so it needs a code where codes exist.
    /// Away from a terminal, either outcome takes the same code as an approval does.
    pub async fn resolve(
        &self,
        id: &IntentId,
        outcome: Outcome,
        by: Actor,
        code: Option<Code>,
        note: Option<String>,
    ) -> Result<Ruling> {
        let step = move |remark| Step::Declare(outcome, remark);
        self.act(id, step(Remark::default()), Some(by.clone()), move |tx, intent| {
            if outcome == Outcome::Failed && intent.is_being_resent(tx.now) {
                return Ok(Err(Objection::BeingResent));
            }
            if (outcome == Outcome::Failed || !matches!(by, Actor::Terminal(_)))
                && tx.policy.needs_code(&by)
                && let Err(objection) = tx.demand_code(
                    &Question::Resolve(intent.id.clone()),
                    Some(&intent),
                    &by,
                    code.as_ref(),
                )?
            {
                return Ok(Err(objection));
            }
            tx.end_by(intent, step, &by, note).map(Ok)
        })
        .await
    }

    /// Logs that someone was turned away before they could ask for any change.
    pub async fn turn_away(
        &self,
        actor: Actor,
        about: Option<Intent>,
        why: NotAllowed,
    ) -> Result<()> {
        self.write(move |tx| tx.turn_away(&actor, about.as_ref(), why).map(drop)).await
    }

    async fn act(
        &self,
        id: &IntentId,
        step: Step,
        actor: Option<Actor>,
        action: impl FnOnce(&mut Tx, Intent) -> Result<Ruling> + Send + 'static,
    ) -> Result<Ruling> {
        let id = id.clone();
        self.write_durably(move |tx| {
            let intent = tx.current_intent(&id)?;
            // A denial pays nothing, so it is within every approver's limit.
            let amount = intent.as_ref().and_then(|intent| intent.request.amount);
            let amount = amount.filter(|_| !matches!(step, Step::Deny(_)));
            if let Some(actor) = &actor
                && let Err(why) = tx.policy.may_decide(actor, amount)
            {
                return tx.turn_away(actor, intent.as_ref(), why).map(Err);
            }
            match intent {
                None => Ok(Err(Objection::NotFound)),
                Some(intent) if intent.after(&step).is_none() => {
                    Ok(Err(Objection::wrong_status(&intent)))
                }
                Some(intent) => action(tx, intent),
            }
        })
        .await
    }
}

impl Ledger {
    pub async fn cancel(&self, id: &IntentId) -> Result<Ruling> {
        let cancel = |tx: &mut Tx, mut intent| {
            tx.apply(&mut intent, Step::Cancel, Draft::default()).map(|()| Ok(intent))
        };
        self.decisions.act(id, Step::Cancel, None, cancel).await
    }
}

impl Tx<'_> {
    pub fn turn_away(
        &mut self,
        actor: &Actor,
        about: Option<&Intent>,
        why: NotAllowed,
    ) -> Result<Objection> {
        self.decide(|effects| effects.turn_away(actor, about, why))
    }

    pub fn record_act(
        &mut self,
        by: &Actor,
        about: Option<&Intent>,
        event: Event,
        details: Draft,
    ) -> Result<()> {
        self.decide(|effects| effects.record_act(by, about, event, details))
    }

    /// Checks a code. With none, it sends a fresh one.
    pub fn demand_code(
        &mut self,
        question: &Question,
        about: Option<&Intent>,
        by: &Actor,
        code: Option<&Code>,
    ) -> Result<Ruling<()>> {
        let codes = self.codes(question)?;
        self.decide(|effects| codes.demand(code, by, about, effects).map(drop))
    }

    fn end_by(
        &mut self,
        mut intent: Intent,
        step: impl FnOnce(Remark) -> Step,
        by: &Actor,
        note: Option<String>,
    ) -> Result<Intent> {
        let by = self.policy.person(by);
        let note = note.filter(|it| !it.trim().is_empty()).map(|it| clipped(&it, MAX_NOTE_CHARS));
        let details = Draft::of("by", &by)
            .with("suspicious", intent.looks_like_attack.then_some(true))
            .attach("note", &note);
        self.apply(&mut intent, step(Remark { by: Some(by.name), note }), details)?;
        Ok(intent)
    }
}
