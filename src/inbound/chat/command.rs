//! Parses what an approver asks for, with a button or in words.

use crate::config::is_plain_name;
use crate::domain::{Assent, Code, IntentId, Outcome, set_key};
use crate::outbound::chat::{Button, Verb};

const USAGE: &str = "pending, find TEXT, approve ID… CODE [--amount 40], deny ID… [--suspicious] NOTE, \
    resolve ID confirmed|failed CODE, ask-again ID, away [UNTIL], back, console, agents, revoke AGENT, \
    halt [AGENT], resume [AGENT] or clear-breaker AGENT";
/// Phones turn the two dashes before a flag into one long one.
const DASHES: [char; 3] = ['-', '–', '—'];

/// What was typed into a dialog.
#[derive(Default)]
pub struct Typed {
    /// The code, or a denial's note.
    pub text: String,
    pub amount: String,
}

pub enum Command {
    Approve {
        id: IntentId,
        assent: Assent,
        amount: Option<String>,
    },
    Deny {
        ids: Vec<IntentId>,
        note: String,
        is_suspicious: bool,
    },
    Resolve {
        id: IntentId,
        outcome: Outcome,
        code: Option<Code>,
    },
    RequestSet(Vec<IntentId>),
    Review {
        key: String,
    },
    ApproveSet {
        key: String,
        assent: Assent,
    },
    DenySet {
        key: String,
        card: String,
        note: String,
    },
    AskAgain(IntentId),
    Away {
        until: Option<String>,
    },
    Back,
    Pending,
    Find(String),
    Console,
    Agents,
    Revoke {
        agent: String,
    },
    Halt {
        agent: Option<String>,
    },
    Resume {
        agent: Option<String>,
    },
    ClearBreaker {
        agent: String,
    },
    /// The only action is to show this text to the sender.
    Reply(String),
}

impl Command {
    /// Makes a command from a click, and from what was typed into its dialog if it has one.
    pub fn submitted(button: Button, Typed { text, amount }: Typed) -> Self {
        let Button { verb, subject: key, card } = button;
        let code = code_in(&text);
        let assent = code.clone().map_or(Assent::Click(card.clone()), Assent::Code);
        match (verb, key.parse()) {
            (Verb::Review, _) => Command::Review { key },
            (Verb::ApproveSet, _) => Command::ApproveSet { key, assent },
            (Verb::DenySet, _) => Command::DenySet { key, card, note: text },
            (_, Err(_)) => Command::Reply("That button is not known.".to_owned()),
            (Verb::Approve | Verb::Lower, Ok(id)) => {
                Command::Approve { id, assent, amount: (verb == Verb::Lower).then_some(amount) }
            }
            (Verb::Deny | Verb::Suspect, Ok(id)) => {
                Command::Deny { ids: vec![id], note: text, is_suspicious: verb == Verb::Suspect }
            }
            (Verb::AskAgain, Ok(id)) => Command::AskAgain(id),
            (Verb::Paid, Ok(id)) => Command::Resolve { id, outcome: Outcome::Confirmed, code },
            (Verb::Unpaid, Ok(id)) => Command::Resolve { id, outcome: Outcome::Failed, code },
        }
    }

    /// Reads what follows the slash command `name`, which each app can choose. People paste the
    /// terminal's form of it, and Slack passes on their bold or code marks.
    pub fn parse(name: &str, text: &str) -> Self {
        let words = text.trim().trim_matches(['*', '`']).split_whitespace();
        let words =
            Vec::from_iter(words.skip_while(|it| it.trim_start_matches('/') == "countersign"));
        let command =
            words.split_first().and_then(|(verb, rest)| Self::of(&verb.to_lowercase(), rest));
        command.unwrap_or_else(|| {
            Self::Reply(format!("Use {name} {USAGE}. An id is cs_ and 16 letters and digits."))
        })
    }

    fn of(verb: &str, words: &[&str]) -> Option<Self> {
        let ids = Vec::from_iter(
            words.iter().map_while(|it| it.trim_matches(['`', '*', ',']).parse::<IntentId>().ok()),
        );
        let Flags { text, amount, is_suspicious } = Flags::of(&words[ids.len()..]);
        // A mistyped id must not be taken for a code, and use up a try.
        let has_stray_id = text.to_lowercase().contains("cs_");
        Some(match (verb, &ids[..]) {
            ("pending", _) if words.is_empty() => Self::Pending,
            ("find", _) if !words.is_empty() => {
                Self::Find(words.iter().map(|it| without_link(it)).collect::<Vec<_>>().join(" "))
            }
            ("console", _) if words.is_empty() => Self::Console,
            ("agents", _) if words.is_empty() => Self::Agents,
            ("revoke", _) => Self::Revoke { agent: agent_in(words)?? },
            ("ask-again", [id]) => Self::AskAgain(id.clone()),
            ("away", _) => Self::Away { until: Some(words.join(" ")).filter(|it| !it.is_empty()) },
            ("back", _) if words.is_empty() => Self::Back,
            ("halt", _) => Self::Halt { agent: agent_in(words)? },
            ("resume", _) => Self::Resume { agent: agent_in(words)? },
            ("clear-breaker", _) => Self::ClearBreaker { agent: agent_in(words)?? },
            ("approve", [id]) if !has_stray_id => {
                let assent = code_in(&text).map_or(Assent::None, Assent::Code);
                Self::Approve { id: id.clone(), assent, amount }
            }
            ("approve", [_, _, ..]) if !has_stray_id && amount.is_none() => match code_in(&text) {
                None => Self::RequestSet(ids),
                Some(code) => Self::ApproveSet { key: set_key(&ids), assent: Assent::Code(code) },
            },
            ("deny", [_, ..]) => Self::Deny { ids, note: text, is_suspicious },
            ("resolve", [id]) => {
                let (outcome, code) = text.split_once(' ').unwrap_or((&text, ""));
                let outcome = outcome
                    .parse()
                    .ok()
                    .filter(|it| matches!(it, Outcome::Confirmed | Outcome::Failed))?;
                Self::Resolve { id: id.clone(), outcome, code: code_in(code) }
            }
            _ => return None,
        })
    }
}

/// The words after the ids. A code and a note need no flag.
#[derive(Default)]
struct Flags {
    text: String,
    amount: Option<String>,
    is_suspicious: bool,
}

impl Flags {
    fn of(words: &[&str]) -> Self {
        let (mut flags, mut is_amount) = (Self::default(), false);
        for word in words {
            let (name, value) = word
                .trim_start_matches(DASHES)
                .split_once('=')
                .unwrap_or((word.trim_start_matches(DASHES), ""));
            let mut word = *word;
            if word.starts_with(DASHES)
                && ["code", "reason", "amount", "suspicious"].contains(&name)
            {
                (is_amount, word) = (name == "amount", value);
                flags.is_suspicious |= name == "suspicious";
            }
            let place =
                if is_amount { flags.amount.get_or_insert_default() } else { &mut flags.text };
            *place = format!("{place} {word}").trim().trim_matches(['"', '“', '”']).to_owned();
        }
        flags
    }
}

/// Slack can send an email address as `<mailto:a@b.c|a@b.c>`.
fn without_link(word: &str) -> &str {
    word.strip_suffix('>').and_then(|it| it.rsplit_once('|')).map_or(word, |(_, shown)| shown)
}

fn code_in(text: &str) -> Option<Code> {
    (!text.trim().is_empty()).then(|| Code::from_typed(text))
}

/// Reads an optional agent name. `Some(None)` means all agents, and `None` means invalid words.
fn agent_in(words: &[&str]) -> Option<Option<String>> {
    let name = match *words {
        [] => return Some(None),
        [name] if !name.starts_with(DASHES) => name,
        [flag, name] if flag.starts_with(DASHES) => name,
        _ => return None,
    };
    is_plain_name(name).then(|| Some(name.to_owned()))
}
