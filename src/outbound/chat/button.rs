//! The buttons on a message, and what a click on one hands back.

use std::fmt;

use crate::domain::{Question, values::parse::keywords};

keywords! {
    pub enum Verb {
        Approve = "approve",
        Lower = "lower",
        Deny = "deny",
        Suspect = "suspect",
        Paid = "paid",
        Unpaid = "unpaid",
        AskAgain = "ask_again",
        /// Makes a set of a burst's calls.
        Review = "review",
        ApproveSet = "approve_set",
        DenySet = "deny_set",
    }
}

/// The decision behind a button or its dialog. The chat service hands it back as text.
#[derive(Clone, Debug)]
pub struct Button {
    pub verb: Verb,
    /// An intent's id, or the key of a set or a burst.
    pub subject: String,
    /// Names what the message displayed. See `SentCode::card`.
    pub card: String,
}

impl Verb {
    pub fn label(self) -> &'static str {
        match self {
            Self::Approve => "Approve",
            Self::Lower => "Approve less",
            Self::Deny => "Deny",
            Self::Suspect => "Deny as suspicious",
            Self::Paid => "It was paid",
            Self::Unpaid => "It was not paid",
            Self::AskAgain => "Ask again",
            Self::Review => "Review them all",
            Self::ApproveSet => "Approve all",
            Self::DenySet => "Deny all",
        }
    }

    pub fn is_denial(self) -> bool {
        matches!(self, Self::Deny | Self::Suspect | Self::DenySet)
    }

    pub fn prompt(self) -> &'static str {
        if self.is_denial() { "A note for the agent" } else { "One-time code from the card" }
    }
}

impl Button {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        Some(Self {
            verb: parts.next()?.parse().ok()?,
            subject: parts.next()?.to_owned(),
            card: parts.next()?.to_owned(),
        })
    }

    /// The approval that its message asks for.
    pub fn question(&self) -> Question {
        self.subject.parse().map_or(Question::ApproveSet(self.subject.clone()), Question::Approve)
    }
}

impl fmt::Display for Button {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.verb, self.subject, self.card)
    }
}
