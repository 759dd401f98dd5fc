//! Parses what an approver asks for, with a button or in words.

use std::fmt;

use crate::config::is_plain_name;
use crate::domain::{Code, IntentId, Problem, parse::keywords, sentence};

const USAGE: &str = "use /countersign pending, approve ID CODE, deny ID NOTE, console, halt [AGENT] or resume [AGENT]";

keywords! {
    pub enum Verb {
        Approve = "approve",
        Deny = "deny",
    }
}

/// The decision behind a button or its dialog. The chat service hands it back as text.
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

    /// Makes a command from the text that was typed into this button's dialog.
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
        match self.verb {
            Verb::Approve => "One-time code from the card",
            Verb::Deny => "A note for the agent",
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
    /// The only action is to show this text to the sender.
    Reply(String),
}

impl Command {
    /// Reads what follows `/countersign`.
    pub fn parse(text: &str) -> Self {
        let words: Vec<&str> = text.split_whitespace().collect();
        let Some((verb, rest)) = words.split_first() else { return Self::Reply(sentence(USAGE)) };
        let parse_id = |id: &str| id.trim_matches(['`', '*']).parse::<IntentId>();
        let command = match (verb.to_lowercase().as_str(), rest, agent_in(rest)) {
            ("pending", [], _) => Ok(Self::Pending),
            ("console", [], _) => Ok(Self::Console),
            ("halt", _, Some(agent)) => Ok(Self::Halt { agent }),
            ("resume", _, Some(agent)) => Ok(Self::Resume { agent }),
            ("approve", [id, code @ ..], _) if !code.is_empty() => parse_id(id).map(|id| {
                Self::Approve { id, code: Some(Code::from_typed(&code.join(" "))), round: None }
            }),
            ("deny", [id, note @ ..], _) => {
                parse_id(id).map(|id| Self::Deny { id, note: note.join(" ") })
            }
            _ => Ok(Self::Reply(sentence(USAGE))),
        };
        command
            .unwrap_or_else(|Problem { fix, .. }| Self::Reply(format!("That is not an id: {fix}.")))
    }
}

/// Reads an optional agent name. `Some(None)` means all agents, and `None` means invalid words.
fn agent_in(words: &[&str]) -> Option<Option<String>> {
    let is_flag = |word: &str| word.starts_with(['-', '—']);
    let name = match *words {
        [] => return Some(None),
        [name] if !is_flag(name) => name,
        // `--agent NAME` is how a terminal says it, and phones turn the dashes into one.
        [flag, name] if is_flag(flag) => name,
        _ => return None,
    };
    is_plain_name(name).then(|| Some(name.to_owned()))
}
