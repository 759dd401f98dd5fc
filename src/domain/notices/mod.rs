//! What the gateway tells people through its channels.

pub mod announce;
pub mod bursts;
pub mod changes;
pub mod compose;
mod events;

use serde::{Deserialize, Serialize};

use crate::domain::{
    approval::code::{Code, Question},
    call::finding::needs_passkey,
    health::Part,
    payment::{
        intent::{Intent, Status},
        intent_id::IntentId,
    },
    policy::Policy,
    wording::set_card::SetCard,
};

/// The outbox of the shop's own systems. It is not a channel, so it never gets a code.
pub const EVENTS: &str = "events";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Notice {
    /// An intent waits for approval. It comes with a code.
    Approval,
    /// A set of intents waits for approval, and comes with its code. Or it has been decided.
    Batch { key: String },
    /// The calls of a burst have changed. They share one message, which has no code.
    Burst { key: String },
    /// An intent's outcome is unknown, and people can settle it in chat. It comes with a code.
    Unknown,
    /// Someone at a terminal wants to declare an intent failed. It comes with a code.
    Resolution,
    /// Someone at a terminal wants to lift a halt. It comes with a code.
    Resumption { agent: Option<String> },
    /// Someone at a terminal wants to clear an agent's breaker. It comes with a code.
    BreakerClearing { agent: String },
    /// Something that people should know, and need not act on.
    News { text: String },
    /// An intent that was held has moved on.
    Update,
    /// An intent has waited a long time.
    Reminder,
    /// An intent's time has run out before it could run.
    Expired,
    /// Tells some approvers, by name, what waits for them.
    Briefing { approvers: Vec<String>, text: String },
    /// One part of what did not fit on an intent's message.
    Overflow { part: usize },
    /// Something needs a person's attention.
    Alert { text: String },
    /// A signed head of the audit chain, which the channel keeps off this machine.
    Checkpoint { text: String },
    /// The figures of a day that has ended.
    Digest { text: String },
    /// A write is held, or has ended. `body` is fixed when that happens, so every attempt sends the same.
    Outcome { body: String },
}

impl Notice {
    /// The decision whose code this notice carries, if it carries one.
    pub fn question(&self, about: Option<&IntentId>) -> Option<Question> {
        match self {
            Self::Approval => about.cloned().map(Question::Approve),
            Self::Batch { key } => Some(Question::ApproveSet(key.clone())),
            Self::Resolution | Self::Unknown => about.cloned().map(Question::Resolve),
            Self::BreakerClearing { agent } => Some(Question::ClearBreaker(agent.clone())),
            Self::Resumption { agent } => Some(Question::Resume(agent.clone())),
            _ => None,
        }
    }

    /// What giving its code would do, for a question that is about no call.
    pub fn request(&self) -> Option<String> {
        let wish = match self {
            Self::Resumption { agent: None } => "lift the halt on all writes".to_owned(),
            Self::Resumption { agent: Some(agent) } => format!("lift the halt on {agent}"),
            Self::BreakerClearing { agent } => format!("let {agent} pay without a person again"),
            _ => return None,
        };
        Some(format!("Someone at a terminal wants to {wish}."))
    }

    /// The notice that asks a question afresh.
    pub fn asking(question: &Question) -> Self {
        match question {
            Question::Approve(_) => Self::Approval,
            Question::ApproveSet(key) => Self::Batch { key: key.clone() },
            Question::Resolve(_) => Self::Resolution,
            Question::ClearBreaker(agent) => Self::BreakerClearing { agent: agent.clone() },
            Question::Resume(agent) => Self::Resumption { agent: agent.clone() },
        }
    }

    pub fn fault_in(part: &Part) -> Self {
        Self::Alert { text: part.to_string() }
    }

    pub fn return_of(title: &str) -> Self {
        Self::News { text: format!("{title}: back to normal.") }
    }
}

/// A notice on its way to one channel.
#[derive(Debug)]
pub struct OutgoingNotice {
    /// This is the same on every attempt, so that a receiver can tell a retry.
    pub id: String,
    pub attempt: u32,
    pub notice: Notice,
    pub intent: Option<Intent>,
    pub code: Option<Code>,
    /// What the buttons beside the code carry. See `SentCode::card`.
    pub card: String,
    /// The page on which its question can be signed, if anyone has a passkey.
    pub sign_url: Option<String>,
    /// What the message of an open set must display.
    pub set: Option<SetCard>,
    /// This channel's messages for the intent, oldest first.
    pub messages: Vec<String>,
    /// The intents of a set or a burst.
    pub members: Vec<Intent>,
    /// The ids, on this channel's service, of the people who should look.
    pub mentions: Vec<String>,
    /// The provider's own page about the intent.
    pub link: Option<String>,
}

/// What a channel reports when it has taken a notice.
#[derive(Debug, Default)]
pub struct Receipt {
    /// The handle of a new message, which is to follow the intent.
    pub message: Option<String>,
    /// What this channel is to send next. Each step is retried alone, so none is sent twice.
    pub then: Vec<Notice>,
}

impl OutgoingNotice {
    pub fn new(id: String, notice: Notice) -> Self {
        Self {
            id,
            attempt: 1,
            notice,
            intent: None,
            code: None,
            card: String::new(),
            sign_url: None,
            set: None,
            messages: Vec::new(),
            members: Vec::new(),
            mentions: Vec::new(),
            link: None,
        }
    }

    /// Gives the notice its code, and the link that stands for the same message. A code that could
    /// approve nothing is left out.
    pub fn ask(&mut self, question: &Question, code: Code, card: String, policy: &Policy) {
        let subject = match question {
            Question::Approve(id) | Question::Resolve(id) => Some(id.as_str()),
            Question::ApproveSet(key) => Some(key.as_str()),
            Question::Resume(_) | Question::ClearBreaker(_) => None,
        };
        let origin = policy.origin.as_ref().filter(|_| policy.signers().next().is_some());
        self.sign_url =
            origin.zip(subject).map(|(origin, it)| format!("{origin}/console/sign/{it}/{card}"));
        let is_signed_only = |intent: &Intent| needs_passkey(&intent.findings);
        let is_useless = match question {
            Question::Approve(_) => self.intent.iter().any(is_signed_only),
            Question::ApproveSet(_) => !self.set.iter().any(SetCard::takes_a_code),
            _ => false,
        };
        self.code = (!is_useless).then_some(code);
        self.card = card;
    }

    /// The terminal command that uses this notice's code, or that has an expired call asked again.
    pub fn command(&self) -> Option<String> {
        if let (Notice::Update, Some(intent)) = (&self.notice, &self.intent) {
            let has_expired = intent.status() == Status::Expired;
            return has_expired.then(|| format!("countersign ask-again {}", intent.id));
        }
        let words = match (&self.notice, &self.intent) {
            (Notice::Approval, Some(intent)) => format!("approve {}", intent.id),
            (Notice::Batch { .. }, _) => self
                .members
                .iter()
                .fold("approve".to_owned(), |words, it| format!("{words} {}", it.id)),
            (Notice::Resolution, Some(intent)) => format!("resolve {} failed", intent.id),
            (Notice::Resumption { agent: Some(agent) }, _) => format!("resume --agent {agent}"),
            (Notice::BreakerClearing { agent }, _) => format!("clear-breaker --agent {agent}"),
            (Notice::Resumption { agent: None }, _) => "resume".to_owned(),
            _ => return None,
        };
        Some(format!("countersign {words} --code {}", self.code.as_ref()?.reveal()))
    }
}
