//! What people, and the agent, can do to an intent: approve, deny, resolve and cancel.

use super::codes::{Question, Redemption};
use crate::domain::{
    Actor, Code, Draft, Event, Intent, IntentId, MAX_TRIES, NotAllowed, Notice, Outcome, Remark,
    Status, Step, clipped, people_needed,
};
use crate::ledger::{Decisions, Ledger, Result, db::Tx};

const MAX_NOTE_CHARS: usize = 1000;

/// Why an action was not taken. The attempt itself may still have been recorded.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("there is no such intent")]
    NotFound,
    #[error("nothing was changed, because its status is {0}. {1}")]
    WrongStatus(Status, String),
    #[error("it has changed since you were shown it; look at it again")]
    Stale,
    #[error(
        "a gateway is sending it again right now, so it may yet be paid; try again in a minute"
    )]
    BeingResent,
    #[error("there is no such halt to lift.{0}")]
    NotHalted(String),
    #[error(
        "THIS STOPS NOTHING, because no agent is named {0}. {1} To halt everyone, use `halt` with no name"
    )]
    NoSuchAgent(String, String),
    #[error(
        "no console is running; start one with `countersign console` or `countersign serve --http`"
    )]
    NoConsole,
    #[error("too many sign-in links are unused; try again in ten minutes")]
    TooManyLinks,
    #[error(transparent)]
    NotAllowed(#[from] NotAllowed),
    #[error("the first approver has used that code; use the fresh one that was sent since")]
    CodeSpent,
    #[error("this needs a one-time code")]
    CodeSent,
    #[error("that code is wrong; tries left: {0}")]
    WrongCode(u32),
    #[error("that code is wrong, and it was the last try; every code sent for this is now void")]
    OutOfTries,
    #[error("that code is wrong, and it was the last try; the call is denied")]
    DeniedByTries,
}

impl Objection {
    pub fn wrong_status(intent: &Intent) -> Self {
        let approvers = intent.approvers().map(|names| format!(" (approved by {names})"));
        Self::WrongStatus(intent.status(), intent.summary() + &approvers.unwrap_or_default())
    }
}

/// What comes of a person's request when the ledger itself works.
pub type Ruling<T = Intent> = std::result::Result<T, Objection>;

pub struct Approve {
    pub by: Actor,
    pub code: Option<Code>,
    /// The round that the person was shown. A code stands in for it: each round has its own.
    pub round: Option<u32>,
}

impl Decisions {
    /// Adds one person's yes. The intent still waits if it needs a second.
    pub async fn approve(&self, id: &IntentId, approve: Approve) -> Result<Ruling> {
        self.act(id, Step::Approve, Some(approve.by.clone()), move |tx, intent| {
            tx.approve(intent, approve)
        })
        .await
    }

    pub async fn deny(&self, id: &IntentId, by: Actor, note: Option<String>) -> Result<Ruling> {
        self.act(id, Step::Deny(Remark::default()), Some(by.clone()), move |tx, intent| {
            tx.end_by(intent, Step::Deny, &by, note).map(Ok)
        })
        .await
    }

    /// Declares what became of a call. `failed` frees money, so it needs a code where codes exist.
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
            if outcome == Outcome::Failed
                && tx.policy.needs_code(&by)
                && let Err(objection) =
                    tx.demand_code(Some(&intent), &Notice::Resolution, &by, code.as_ref())?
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
            let amount = intent.as_ref().and_then(|intent| intent.request.amount);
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
    fn approve(&mut self, mut intent: Intent, approve: Approve) -> Result<Ruling> {
        let Approve { by, code, round } = approve;
        if let Err(why) = self.policy.may_approve(&by, &intent) {
            return self.turn_away(&by, Some(&intent), why).map(Err);
        }
        let mut code_from = None;
        if code.is_some() || self.policy.needs_code(&by) {
            match self.demand_code(Some(&intent), &Notice::Approval, &by, code.as_ref())? {
                Ok(channel) => code_from = Some(channel),
                Err(Objection::OutOfTries) => {
                    let note = format!("{MAX_TRIES} wrong codes were entered");
                    let step = Step::Deny(Remark { by: None, note: Some(note.clone()) });
                    self.apply(&mut intent, step, Draft::of("note", note))?;
                    return Ok(Err(Objection::DeniedByTries));
                }
                Err(objection) => return Ok(Err(objection)),
            }
        } else if round != Some(intent.round) {
            return Ok(Err(Objection::Stale));
        }
        let by = self.policy.person(&by);
        let details = Draft::of("by", &by)
            .with("code_from", &code_from)
            .attach("shown", &intent.findings)
            .attach("facts", &intent.request.facts);
        intent.approvals.push(self.policy.approval_of(&intent, by, code_from, self.now));
        if intent.approvals.len() >= people_needed(&intent.findings) {
            self.apply(&mut intent, Step::Approve, details)?;
        } else {
            self.record_about(&intent, Event::FirstApproval, details)?;
            self.save(&intent)?;
            self.spend_codes(&Question::approve(&intent.id))?;
            self.announce(Some(&intent.id), &Notice::Approval)?;
        }
        Ok(Ok(intent))
    }

    pub fn turn_away(
        &mut self,
        actor: &Actor,
        about: Option<&Intent>,
        why: NotAllowed,
    ) -> Result<Objection> {
        self.record_act(actor, about, Event::TurnedAway, Draft::of("note", why.to_string()))?;
        Ok(why.into())
    }

    pub fn record_act(
        &mut self,
        by: &Actor,
        about: Option<&Intent>,
        event: Event,
        details: Draft,
    ) -> Result<()> {
        let details = details.with("by", self.policy.person(by));
        match about {
            Some(intent) => self.record_about(intent, event, details),
            None => self.record(event, details),
        }
    }

    /// Checks a code and returns the channel that carried it. With no code, sends a fresh one.
    pub fn demand_code(
        &mut self,
        about: Option<&Intent>,
        notice: &Notice,
        by: &Actor,
        code: Option<&Code>,
    ) -> Result<Ruling<String>> {
        let id = about.map(|intent| &intent.id);
        let (Some(code), Some(question)) = (code, Question::of(notice, id)) else {
            self.record_act(by, about, Event::CodeRequested, Draft::default())?;
            self.announce(id, notice)?;
            return Ok(Err(Objection::CodeSent));
        };
        Ok(match self.redeem(&question, code)? {
            Redemption::Right(channel) => Ok(channel),
            Redemption::Spent => Err(Objection::CodeSpent),
            Redemption::Wrong { tries_left } => {
                self.record_act(by, about, Event::WrongCode, Draft::of("tries_left", tries_left))?;
                Err(match tries_left {
                    0 => Objection::OutOfTries,
                    left => Objection::WrongCode(left),
                })
            }
        })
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
        let details = Draft::of("by", &by).attach("note", &note);
        self.apply(&mut intent, step(Remark { by: Some(by.name), note }), details)?;
        Ok(intent)
    }
}
