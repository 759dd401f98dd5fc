//! What an approver can ask for, by a button or in words.

use std::fmt;

use crate::{
    code::Code, config::is_plain_name, intent::IntentId, problem::Problem, text::sentence,
    written::keywords,
};

const USAGE: &str = "use /countersign pending, approve ID CODE, deny ID NOTE, console, halt [AGENT] or resume [AGENT]";

keywords! {
    pub enum Verb {
        Approve = "approve",
        Deny = "deny",
    }
}

/// What a button, or the dialog behind it, decides. It travels as text.
#[derive(Clone, Debug)]
pub struct Button {
    pub verb: Verb,
    pub id: IntentId,
    pub round: u32,
}

impl Button {
    pub fn parse(text: &str) -> Option<Self> {
        let mut parts = text.split(':');
        Some(Self {
            verb: parts.next()?.parse().ok()?,
            id: parts.next()?.parse().ok()?,
            round: parts.next()?.parse().ok()?,
        })
    }

    /// The command that its dialog makes of what was typed into it.
    pub fn submitted(self, typed: String) -> Command {
        match self.verb {
            Verb::Approve => {
                Command::Approve { id: self.id, code: Some(Code::from_typed(&typed)), round: None }
            }
            Verb::Deny => Command::Deny { id: self.id, note: typed },
        }
    }

    pub fn label(&self) -> &'static str {
        if self.verb == Verb::Approve { "Approve" } else { "Deny" }
    }

    pub fn prompt(&self) -> &'static str {
        if self.verb == Verb::Approve {
            "One-time code from the card"
        } else {
            "A note for the agent"
        }
    }
}

impl fmt::Display for Button {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.verb, self.id, self.round)
    }
}

pub enum Command {
    Approve {
        id: IntentId,
        code: Option<Code>,
        round: Option<u32>,
    },
    Deny {
        id: IntentId,
        note: String,
    },
    Pending,
    Console,
    Halt {
        agent: Option<String>,
    },
    Resume {
        agent: Option<String>,
    },
    /// Nothing to do but say this.
    Reply(String),
}

impl Command {
    /// Reads what follows `/countersign`.
    pub fn parse(text: &str) -> Self {
        let mut words = text.split_whitespace();
        let (verb, id) = (words.next().unwrap_or_default().to_lowercase(), words.next());
        let rest = words.collect::<Vec<_>>().join(" ");
        // `--agent NAME` is how a terminal says it, and phones turn the dashes into one.
        let agent = id
            .filter(|word| !word.starts_with(['-', '—']))
            .or(id.and(Some(&rest)))
            .map(str::to_owned);
        let is_agent = agent.as_ref().is_none_or(|name| !name.is_empty() && is_plain_name(name));
        let id = id.map(|id| id.trim_matches(['`', '*']).parse::<IntentId>());
        match (verb.as_str(), id) {
            ("pending", None) => Self::Pending,
            ("console", None) => Self::Console,
            ("halt", _) if is_agent => Self::Halt { agent },
            ("resume", _) if is_agent => Self::Resume { agent },
            ("approve", Some(Ok(id))) if !rest.is_empty() => {
                Self::Approve { id, code: Some(Code::from_typed(&rest)), round: None }
            }
            ("deny", Some(Ok(id))) => Self::Deny { id, note: rest },
            ("approve" | "deny", Some(Err(Problem { fix, .. }))) => {
                Self::Reply(format!("That is not an id: {fix}."))
            }
            _ => Self::Reply(sentence(USAGE)),
        }
    }
}
