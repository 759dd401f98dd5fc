//! Parses what an approver asks for, with a button or in words.

use std::fmt;

use crate::config::is_plain_name;
use crate::domain::{Code, IntentId, Problem, parse::keywords};

const USAGE: &str =
    "pending, approve ID CODE, deny ID NOTE, console, halt [AGENT] or resume [AGENT]";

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
    /// Reads what follows the slash command `name`, which each app can choose. People paste the
    /// terminal's form of it, and Slack passes on their bold or code marks.
    pub fn parse(name: &str, text: &str) -> Self {
        let usage = || Self::Reply(format!("Use {name} {USAGE}."));
        let words = text.trim().trim_matches(['*', '`']).split_whitespace();
        let words =
            Vec::from_iter(words.skip_while(|it| it.trim_start_matches('/') == "countersign"));
        let Some((verb, rest)) = words.split_first() else { return usage() };
        let parse_id = |id: &str| id.trim_matches(['`', '*']).parse::<IntentId>();
        let command = match (verb.to_lowercase().as_str(), rest, agent_in(rest)) {
            ("pending", [], _) => Ok(Self::Pending),
            ("console", [], _) => Ok(Self::Console),
            ("halt", _, Some(agent)) => Ok(Self::Halt { agent }),
            ("resume", _, Some(agent)) => Ok(Self::Resume { agent }),
            ("approve", [id, code @ ..], _) if !code.is_empty() => {
                parse_id(id).map(|id| Self::Approve {
                    id,
                    code: Some(Code::from_typed(without_flag(&code.join(" "), "code"))),
                    round: None,
                })
            }
            ("deny", [id, note @ ..], _) => parse_id(id).map(|id| Self::Deny {
                id,
                note: without_flag(&note.join(" "), "reason").to_owned(),
            }),
            _ => Ok(usage()),
        };
        command
            .unwrap_or_else(|Problem { fix, .. }| Self::Reply(format!("That is not an id: {fix}.")))
    }
}

/// Phones turn the two dashes before a flag into one long one.
const DASHES: [char; 3] = ['-', '–', '—'];

fn without_flag<'a>(text: &'a str, flag: &str) -> &'a str {
    let rest =
        text.strip_prefix(DASHES).and_then(|it| it.trim_start_matches(DASHES).strip_prefix(flag));
    rest.map_or(text, |it| it.trim_start_matches(['=', ' ']))
}

/// Reads an optional agent name. `Some(None)` means all agents, and `None` means invalid words.
fn agent_in(words: &[&str]) -> Option<Option<String>> {
    let is_flag = |word: &str| word.starts_with(DASHES);
    let name = match *words {
        [] => return Some(None),
        [name] if !is_flag(name) => name,
        [flag, name] if is_flag(flag) => name,
        _ => return None,
    };
    is_plain_name(name).then(|| Some(name.to_owned()))
}
