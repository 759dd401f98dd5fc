//! What people, and the agent, can do to an intent: approve, deny, resolve and cancel.

use super::codes::{Question, Redemption};
use crate::domain::{
    Actor, Code, Draft, Event, Intent, IntentId, MAX_TRIES, NotAllowed, Notice, Outcome, Problem,
    Remark, Status, Step, batch::MAX_MEMBERS, clipped, people_needed,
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
    #[error(
        "that code is out of date, since the call has changed or a first approver has used it; use the fresh one"
    )]
    CodeSpent,
    #[error("{}", .0.one_line())]
    BadAmount(Problem),
    #[error("no code is out for exactly this set; ask for one by giving none")]
    NoSuchSet,
    #[error("a set can have 1 to {MAX_MEMBERS} calls that still wait")]
    SetSize,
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
    /// A lower amount, as the person typed it.
    pub amount: Option<String>,
}

#[derive(Clone)]
pub struct Deny {
    pub by: Actor,
    pub note: Option<String>,
    pub is_suspicious: bool,
}

impl Decisions {
    /// Adds one person's yes. The intent still waits if it needs a second.
    pub async fn approve(&self, id: &IntentId, approve: Approve) -> Result<Ruling> {
        let id = id.clone();
        self.write_durably(move |tx| tx.approve(&id, approve)).await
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
    /// An amount that cannot be used is turned down before the code is looked at.
    fn approve(
        &mut self,
        id: &IntentId,
        Approve { by, code, round, amount }: Approve,
    ) -> Result<Ruling> {
        let found = self.current_intent(id)?;
        if let Err(why) = self.policy.may_decide(&by, None) {
            return self.turn_away(&by, found.as_ref(), why).map(Err);
        }
        let mut shown = match found {
            Some(intent) if intent.status() == Status::AwaitingApproval => intent,
            other => {
                return Ok(Err(other
                    .as_ref()
                    .map_or(Objection::NotFound, Objection::wrong_status)));
            }
        };
        let intent = match amount.map(|typed| self.policy.lowered(&shown, &typed, self.now)) {
            Some(Ok(lowered)) => lowered,
            Some(Err(problem)) => return Ok(Err(Objection::BadAmount(problem))),
            None => shown.clone(),
        };
        if let Err(why) = self.policy.may_approve(&by, &intent) {
            return self.turn_away(&by, Some(&shown), why).map(Err);
        }
        let mut code_from = None;
        if code.is_some() || self.policy.needs_code(&by) {
            match self.demand_code(Some(&shown), &Notice::Approval, &by, code.as_ref())? {
                Ok(channel) => code_from = Some(channel),
                Err(Objection::OutOfTries) => {
                    let note = format!("{MAX_TRIES} wrong codes were entered");
                    let step = Step::Deny(Remark { by: None, note: Some(note.clone()) });
                    shown.looks_like_attack = true;
                    self.apply(&mut shown, step, Draft::of("note", note))?;
                    return Ok(Err(Objection::DeniedByTries));
                }
                Err(objection) => return Ok(Err(objection)),
            }
        } else if round != Some(shown.round) {
            return Ok(Err(Objection::Stale));
        }
        if intent.request.hash != shown.request.hash {
            let details =
                Draft::of_call(&intent.request.call).with("replaces", &shown.request.hash);
            self.record_act(
                &by,
                Some(&intent),
                Event::Lowered,
                details.with("lowered_from", shown.request.amount),
            )?;
        }
        self.add_approval(intent, &by, code_from, Draft::default()).map(Ok)
    }

    /// The caller has checked the person and their code.
    pub(super) fn add_approval(
        &mut self,
        mut intent: Intent,
        by: &Actor,
        code_from: Option<String>,
        details: Draft,
    ) -> Result<Intent> {
        let by = self.policy.person(by);
        let details = details
            .with("by", &by)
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
            self.ask_about(&intent)?;
        }
        Ok(intent)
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
        let details = Draft::of("by", &by)
            .with("suspicious", intent.looks_like_attack.then_some(true))
            .attach("note", &note);
        self.apply(&mut intent, step(Remark { by: Some(by.name), note }), details)?;
        Ok(intent)
    }
}
