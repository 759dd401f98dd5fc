//! Why a person's request is turned down.

use super::set::MAX_MEMBERS;
use crate::domain::{
    passkey::Flaw,
    payment::intent::{Intent, Status},
    policy::NotAllowed,
    values::{
        problem::{Problem, nearest},
        text::quoted,
    },
};

const LISTED_AGENTS: usize = 10;
const LAST_TRY: &str = ". One more wrong code voids them all, and denies a call that waits alone";

/// Why an action was not taken. The attempt itself may still have been recorded.
#[derive(Debug, thiserror::Error)]
pub enum Objection {
    #[error("there is no such intent")]
    NotFound,
    #[error("nothing was changed, because its status is {0}. {1}")]
    WrongStatus(Status, String),
    /// It holds what has changed, in whole sentences.
    #[error("it has changed since you were shown it. {0}Look at it again")]
    Stale(String),
    #[error("it was not on the card that you answered; decide on it alone")]
    NotShown,
    #[error("what must be read about these calls does not fit on one card; decide on each alone")]
    TooLongForASet,
    #[error(
        "a gateway is sending it again right now, so it may yet be paid; try again in a minute"
    )]
    BeingResent,
    #[error("there is no such halt to lift.{0}")]
    NotHalted(String),
    #[error("that agent's breaker is not open.{0}")]
    NotTripped(String),
    #[error("nothing was changed, because {0}")]
    Answered(String),
    #[error("no agent named {0} has a key or a sign-in")]
    NoAccess(String),
    #[error("an agent named {0} is in use already")]
    NameInUse(String),
    #[error(
        "THIS STOPS NOTHING, because no agent is named {0}. {1} To halt everyone, use `halt` with no name"
    )]
    NoSuchAgent(String, String),
    #[error(
        "no console is running; start one with `countersign console` or `countersign serve --http`"
    )]
    NoConsole,
    #[error("too many sessions and sign-in links are open; try again in ten minutes")]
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
    #[error("no channel is set up, so no code can be sent; use a passkey, or set up a channel")]
    NoChannel,
    #[error("nothing was changed, because {0}; try again")]
    Signature(#[from] Flaw),
    #[error("this request to sign has been answered already, or has run out; try again")]
    ChallengeGone,
    #[error(
        "this approver has no such passkey in gateway.toml; make one on the console's Access page, \
         and have it added"
    )]
    NoPasskey,
    #[error("you may not approve it, so your signature did not cover it")]
    NotSigned,
    #[error("that code is wrong; tries left: {0}{warning}", warning = if *.0 == 1 { LAST_TRY } else { "" })]
    WrongCode(u32),
    #[error("that code is wrong, and it was the last try; every code sent for this is now void")]
    OutOfTries,
    #[error("that code is wrong, and it was the last try; the call is denied")]
    DeniedByTries,
}

impl Objection {
    pub fn no_such_agent(name: &str, known: &[String]) -> Self {
        let known = Vec::from_iter(known.iter().map(String::as_str));
        let listed = &known[..known.len().min(LISTED_AGENTS)];
        let hint = match nearest(name, &known) {
            Some(nearest) => format!("Did you mean {nearest}?"),
            None if known.is_empty() => "None has used this ledger yet.".to_owned(),
            None => format!("These are known: {}.", listed.join(", ")),
        };
        Self::NoSuchAgent(quoted(name), hint)
    }

    pub fn stale(intent: &Intent) -> Self {
        Self::Stale(intent.changes().iter().map(|change| format!("{change} ")).collect())
    }

    pub fn wrong_status(intent: &Intent) -> Self {
        let approvers = intent.approved_by().map(|names| format!(" (approved by {names})"));
        let mut standing = intent.summary() + &approvers.unwrap_or_default();
        if let Some(amount) = intent.request.amount.filter(|_| intent.approved_by().is_some()) {
            let part = if intent.request.original.is_some() { "a lowered" } else { "the full" };
            standing += &format!(", for {part} {amount}");
        }
        Self::WrongStatus(intent.status(), standing)
    }
}

/// What comes of a person's request when the ledger itself works.
pub type Ruling<T = Intent> = std::result::Result<T, Objection>;
