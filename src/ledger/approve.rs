//! What people, and the agent, can do to an intent: approve, deny, resolve and cancel.

use super::{
    Ledger, Result,
    codes::{Question, Redemption},
    store::Mode,
    tx::Tx,
};
use crate::{
    audit::Draft,
    code::{Code, MAX_TRIES},
    intent::{Intent, IntentId, Outcome, Status, Step},
    notice::Notice,
    policy::{Approval, Person},
    text::clipped,
};

const MAX_NOTE_CHARS: usize = 1000;

/// Why an action was not taken. The attempt itself may still have been recorded.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("there is no such intent")]
    NotFound,
    #[error("that is not possible now: its status is {0}")]
    WrongStatus(Status),
    #[error("it has changed since you were shown it; look at it again")]
    Stale,
    #[error("this needs a one-time code")]
    CodeSent,
    #[error("that code is wrong; tries left: {0}")]
    WrongCode(u32),
    #[error("that code is wrong, and it was the last try; the request is denied")]
    OutOfTries,
}

pub type Ruling = std::result::Result<Intent, Objection>;

pub struct Approve {
    pub by: Person,
    pub code: Option<Code>,
    /// The round that the person was shown. A code stands in for it: each round has its own.
    pub round: Option<u32>,
}

impl Ledger {
    pub async fn approve(&self, id: &IntentId, approve: Approve) -> Result<Ruling> {
        self.act(id, Step::Approve, move |tx, intent| tx.approve(intent, approve)).await
    }

    pub async fn deny(&self, id: &IntentId, by: Person, note: Option<String>) -> Result<Ruling> {
        self.act(id, Step::Deny, move |tx, intent| tx.end_by(intent, Step::Deny, &by, note).map(Ok))
            .await
    }

    /// Declares what became of a call. `failed` frees money, so it needs a code where codes exist.
    pub async fn resolve(
        &self,
        id: &IntentId,
        outcome: Outcome,
        by: Person,
        code: Option<Code>,
        note: Option<String>,
    ) -> Result<Ruling> {
        let step = Step::Declare(outcome);
        self.act(id, step, move |tx, intent| {
            if outcome == Outcome::Failed
                && tx.policy.needs_code()
                && let Err(objection) =
                    tx.demand_code(&intent, &Notice::Resolution, &by, code.as_ref())?
            {
                return Ok(Err(objection));
            }
            tx.end_by(intent, step, &by, note).map(Ok)
        })
        .await
    }

    /// The caller has checked that the intent is this agent's own.
    pub async fn cancel(&self, id: &IntentId) -> Result<Ruling> {
        self.act(id, Step::Cancel, |tx, mut intent| {
            tx.advance(&mut intent, Step::Cancel, Draft::default())?;
            Ok(Ok(intent))
        })
        .await
    }

    async fn act(
        &self,
        id: &IntentId,
        step: Step,
        action: impl FnOnce(&mut Tx, Intent) -> Result<Ruling> + Send + 'static,
    ) -> Result<Ruling> {
        let id = id.clone();
        self.writer
            .run(Mode::Durable, move |tx| match tx.current_intent(&id)? {
                None => Ok(Err(Objection::NotFound)),
                Some(intent) if intent.after(step).is_none() => {
                    Ok(Err(Objection::WrongStatus(intent.status)))
                }
                Some(intent) => action(tx, intent),
            })
            .await
    }
}

impl Tx<'_> {
    fn approve(&mut self, mut intent: Intent, approve: Approve) -> Result<Ruling> {
        let Approve { by, code, round } = approve;
        let mut code_from = None;
        if code.is_some() || self.policy.needs_code() {
            match self.demand_code(&intent, &Notice::Approval, &by, code.as_ref())? {
                Ok(channel) => code_from = Some(channel),
                Err(Objection::OutOfTries) => {
                    let note = format!("{MAX_TRIES} wrong codes were entered");
                    intent.note = Some(note.clone());
                    self.advance(&mut intent, Step::Deny, Draft::default().with("note", note))?;
                    return Ok(Err(Objection::OutOfTries));
                }
                Err(objection) => return Ok(Err(objection)),
            }
        } else if round != Some(intent.round) {
            return Ok(Err(Objection::Stale));
        }
        let details = Draft::default()
            .with("by", &by)
            .with("code_from", &code_from)
            .attach("shown", &intent.findings);
        intent.approvals.push(Approval {
            by,
            at: self.now,
            call: intent.request.call.hash(),
            code_from,
        });
        self.advance(&mut intent, Step::Approve, details)?;
        Ok(Ok(intent))
    }

    /// Checks a code and returns the channel that carried it. With no code, sends a fresh one.
    fn demand_code(
        &mut self,
        intent: &Intent,
        notice: &Notice,
        by: &Person,
        code: Option<&Code>,
    ) -> Result<std::result::Result<String, Objection>> {
        let who = Draft::default().with("by", by);
        let (Some(code), Some(question)) = (code, Question::of(notice, Some(&intent.id))) else {
            self.record_about(intent, "code_requested", who)?;
            self.announce(Some(&intent.id), notice)?;
            return Ok(Err(Objection::CodeSent));
        };
        match self.redeem(&question, code)? {
            Redemption::Right(channel) => Ok(Ok(channel)),
            Redemption::Wrong { tries_left } => {
                self.record_about(intent, "wrong_code", who.with("tries_left", tries_left))?;
                Ok(Err(if tries_left == 0 {
                    Objection::OutOfTries
                } else {
                    Objection::WrongCode(tries_left)
                }))
            }
        }
    }

    fn end_by(
        &mut self,
        mut intent: Intent,
        step: Step,
        by: &Person,
        note: Option<String>,
    ) -> Result<Intent> {
        intent.ended_by = Some(by.name.clone());
        intent.note =
            note.filter(|note| !note.trim().is_empty()).map(|note| clipped(&note, MAX_NOTE_CHARS));
        let details = Draft::default().with("by", by).attach("note", &intent.note);
        self.advance(&mut intent, step, details)?;
        Ok(intent)
    }
}
