//! Words the chat messages. Labels are the gateway's own, and other text is never read as markup.

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::domain::{
    Environment, Finding, Intent, IntentId, Notice, OutgoingNotice, Status, Verdict, clipped,
    finding::Kind, people_needed, pretty_json, visible,
};

/// The services count in UTF-16 units. Six full fields fit in Discord's 6,000 for a message.
const FIELD_UNITS: usize = 780;
/// Slack's limit for one block is 3,000.
const PART_UNITS: usize = 2900;
const NEWS_UNITS: usize = 700;
/// Slack has refused messages of about 11,000 characters in all.
const BLOCKS_PER_PART: usize = 3;
/// One call may not take up the channel for more messages than this.
const MAX_PARTS: usize = 13;
const CUT: &str = "\n… CUT SHORT HERE. The console and countersign show have the whole text.";
const CONTINUED: &str =
    "\n… CUT SHORT HERE. The whole text comes with this card, in its thread or a file.";

#[derive(Clone, Debug, Default)]
pub struct ApprovalMessage {
    pub title: String,
    pub fields: Vec<Field>,
    /// The intent, and the round of asking, that the buttons decide.
    pub buttons: Option<(IntentId, u32)>,
    /// The whole text of the fields that were cut short.
    pub overflow: Option<String>,
    /// The message is shown in the channel itself, even if it is a reply in a thread.
    pub needs_attention: bool,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub label: &'static str,
    pub text: String,
}

impl ApprovalMessage {
    pub fn asking(outgoing: &OutgoingNotice, intent: &Intent, has_buttons: bool) -> Self {
        let mut message = Self::titled(intent, "");
        message.add_call(intent);
        message.add("Expires", format!("{:.0}", intent.expires_at));
        message.add("Id and hash", identity(intent));
        let needs_two = people_needed(&intent.findings) > 1;
        if needs_two {
            let so_far = intent.approvers().map(|names| format!("Approved by {names}"));
            message.add("Needs two people", so_far.unwrap_or("Nobody has approved yet".to_owned()));
        }
        if has_buttons {
            let code = outgoing.code.as_ref().map(|code| code.reveal());
            message.add("One-time code (copy it first)", code);
            message.buttons = Some((intent.id.clone(), intent.round));
        } else if needs_two {
            let how = "Use the bot's card: a terminal cannot be one of two.";
            message.add("To approve", how.to_owned());
        } else {
            message.add("To approve, run this with its one-time code", outgoing.command());
        }
        message.add_reason(intent);
        Self { needs_attention: true, ..message }
    }

    /// Replaces an approval request that is no longer open, so it has no buttons and no code.
    pub fn following(intent: &Intent) -> Self {
        if intent.status() == Status::AwaitingApproval {
            let mut message = Self::titled(intent, "Replaced: ");
            message.add("Status", "This card is out of date. Decide on the newer one.".to_owned());
            message.add("Id and hash", identity(intent));
            return message;
        }
        let mut message = Self::brief(intent);
        message.add("Exact arguments", arguments(intent));
        message.add_reason(intent);
        message.without_overflow()
    }

    pub fn brief(intent: &Intent) -> Self {
        let status = intent.status().as_str().to_uppercase().replace('_', " ");
        let mut message = Self::titled(intent, &format!("{status}: "));
        let approved =
            intent.approvers().map(|names| format!("Approved by {names}. ")).unwrap_or_default();
        message.add("Status", format!("{approved}{}. {}", intent.summary(), intent.effect()));
        message.add("Note", intent.note.as_deref().map(visible));
        if intent.status() == Status::Refused {
            message.add("Why", lines(intent, |finding| finding.verdict == Verdict::Refuse));
        }
        message.add("Target", intent.request.target.clone());
        message.add("Id and hash", identity(intent));
        message.without_overflow()
    }

    pub fn checkpoint(text: &str) -> Self {
        let mut message = Self { title: "Audit checkpoint".to_owned(), ..Self::default() };
        message
            .add("Nothing to do. An auditor can hold the log against this line", text.to_owned());
        message
    }

    /// Announces an alert, a reminder, or a code that is not for an approval.
    pub fn announcing(outgoing: &OutgoingNotice) -> Self {
        let intent = outgoing.intent.as_ref();
        let (prefix, text) = match &outgoing.notice {
            Notice::Alert { text } => ("ALERT: ", text.as_str()),
            Notice::News { text } => ("News: ", text.as_str()),
            Notice::Resumption { .. } => {
                ("Lift the halt? ", "Someone at a terminal wants to let writes run again.")
            }
            Notice::Resolution => (
                "Declare failed? ",
                "Someone at a terminal says that this did not happen. If it did, it could be paid twice.",
            ),
            _ if intent.is_some_and(|intent| !intent.approvals.is_empty()) => {
                ("Still waiting: ", "One person has approved this, and it needs a second.")
            }
            _ => ("Still waiting: ", "Nobody has decided on this yet."),
        };
        let untitled = || Self { title: format!("{prefix}Countersign"), ..Self::default() };
        let mut message = intent.map_or_else(untitled, |intent| Self::titled(intent, prefix));
        let text = text.split('\n').map(visible).collect::<Vec<_>>().join("\n");
        let (start, rest) = split_at_units(&text, NEWS_UNITS);
        let ending = if rest.is_empty() { "" } else { "\n… The audit log has the rest." };
        message.add("What happened", format!("{start}{ending}"));
        message.add("Target", intent.and_then(|intent| intent.request.target.clone()));
        message.add("Id and hash", intent.map(identity));
        message.add("If you agree, run or pass on this command", outgoing.command());
        Self { needs_attention: true, ..message }
    }

    /// Returns one message of the text that was cut short, and whether it is the last.
    pub fn overflow_part(intent: &Intent, part: usize) -> Option<(Self, bool)> {
        let mut whole = Self::default();
        whole.add_call(intent);
        whole.add_reason(intent);
        let (mut rest, mut blocks) = (whole.overflow.as_deref()?, Vec::new());
        while !rest.is_empty() {
            let (block, after) = split_at_units(rest, PART_UNITS);
            blocks.push(block);
            rest = after;
        }
        let parts = blocks.len().div_ceil(BLOCKS_PER_PART);
        let label = "Continued (the agent's text, unverified)";
        let field = |text: &&str| Field { label, text: (*text).to_owned() };
        let fields = blocks.chunks(BLOCKS_PER_PART).nth(part)?.iter().map(field).collect();
        let title = format!("{} in full, part {} of {parts}", intent.id, part + 1);
        Some((Self { title, fields, ..Self::default() }, part + 1 == parts))
    }

    pub fn test() -> Self {
        let mut message = Self { title: "Countersign can post here".to_owned(), ..Self::default() };
        let text = "Someone ran countersign check. There is nothing to decide.";
        message.add("What happened", text.to_owned());
        message.overflow = Some("Long arguments arrive in a file like this one.".to_owned());
        message
    }

    /// Repeats the call in a few lines, because a dialog hides the message behind it.
    pub fn restating(intent: &Intent) -> Self {
        let mut message = Self::titled(intent, "");
        message.add("Target", intent.request.target.clone());
        message.add("Agent", intent.request.agent.clone());
        message.add("Exact arguments", arguments(intent));
        message.add("Id and hash", identity(intent));
        message
    }

    fn titled(intent: &Intent, prefix: &str) -> Self {
        let warning = match intent.request.account.environment {
            Environment::Live => "",
            Environment::Sandbox => " (SANDBOX, no real money)",
            Environment::Simulator => " (SIMULATOR, no real money)",
        };
        let call = clipped(&inert(&intent.request.headline()), 48);
        Self { title: format!("{prefix}{call}{warning}"), ..Self::default() }
    }

    fn add_call(&mut self, intent: &Intent) {
        let request = &intent.request;
        let look_alikes = [Kind::HeldLookAlike, Kind::PaidLookAlike, Kind::FailedLookAlike];
        let is_look_alike = |finding: &Finding| look_alikes.contains(&finding.kind());
        self.add("Target", request.target.clone());
        self.add("Agent", format!("{}, through {}", request.agent, request.call.upstream));
        self.add("Exact arguments", arguments(intent));
        let facts = request.facts.as_ref().map(|facts| facts.lines(intent.changed_at).join("\n"));
        self.add("What the provider says", facts);
        let holds_it = |it: &Finding| it.verdict == Verdict::Ask && !is_look_alike(it);
        self.add("Why it is held", lines(intent, holds_it));
        self.add("What it resembles", lines(intent, is_look_alike));
    }

    fn add_reason(&mut self, intent: &Intent) {
        let reason = intent.request.reason.as_deref().map(visible);
        self.add("The agent's own words, unverified", reason);
    }

    /// Adds a field. Line breaks in `text` must be the gateway's own, or an agent could fake lines.
    fn add(&mut self, label: &'static str, text: impl Into<Option<String>>) {
        let Some(text) = text.into().filter(|text| !text.trim().is_empty()) else { return };
        let text = inert(&text);
        if fits(&text, FIELD_UNITS) {
            return self.fields.push(Field { label, text });
        }
        let (start, _) = split_at_units(&text, FIELD_UNITS - CONTINUED.len());
        self.fields.push(Field { label, text: format!("{start}{CONTINUED}") });
        self.add_overflow(&format!("{label}:\n{text}\n\n"));
    }

    fn add_overflow(&mut self, text: &str) {
        let overflow = self.overflow.get_or_insert_default();
        overflow.push_str(text);
        // A block can fall one unit short, where a character takes two.
        let limit = MAX_PARTS * BLOCKS_PER_PART * (PART_UNITS - 1);
        if !fits(overflow, limit) {
            overflow.truncate(split_at_units(overflow, limit - CUT.len()).0.len());
            overflow.push_str(CUT);
        }
    }

    /// Drops the overflow, and the promise of it, from a message that nothing will follow.
    fn without_overflow(mut self) -> Self {
        self.fields.iter_mut().for_each(|field| field.text = field.text.replace(CONTINUED, CUT));
        Self { overflow: None, ..self }
    }
}

/// Formats a call's arguments. If they will be cut, the short ones come first, so that padding
/// cannot push the recipient out of sight.
fn arguments(intent: &Intent) -> String {
    let contents = intent.request.call.contents();
    let text = pretty_json(&contents);
    if fits(&inert(&text), FIELD_UNITS) {
        return text;
    }
    pretty_json(&ShortestFirst { value: &contents, levels: 3 })
}

struct ShortestFirst<'a> {
    value: &'a Value,
    levels: usize,
}

impl Serialize for ShortestFirst<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Value::Object(fields), Some(levels)) = (self.value, self.levels.checked_sub(1)) else {
            return self.value.serialize(serializer);
        };
        let mut fields = Vec::from_iter(fields);
        fields.sort_by_cached_key(|(name, value)| inert(&visible(&format!("{name}{value}"))).len());
        serializer
            .collect_map(fields.into_iter().map(|(name, value)| (name, Self { value, levels })))
    }
}

/// Spells out, as JSON would, the characters that could close a code block, mention someone or be
/// read as an entity.
pub fn inert(text: &str) -> String {
    let escapes = [
        ("`", "\\u0060"),
        ("<", "\\u003c"),
        ("&lt;", "\\u0026lt;"),
        ("&gt;", "\\u0026gt;"),
        ("&amp;", "\\u0026amp;"),
    ];
    escapes.iter().fold(text.to_owned(), |text, (from, to)| text.replace(from, to))
}

fn identity(intent: &Intent) -> String {
    let digest = intent.request.hash.trim_start_matches("sha256:");
    format!("{}  {}", intent.id, digest.get(..12).unwrap_or(digest))
}

fn lines(intent: &Intent, wanted: impl Fn(&Finding) -> bool) -> String {
    let line = |finding: &Finding| format!("• {}", visible(&finding.message));
    let findings = intent.findings.iter().filter(|finding| wanted(finding));
    findings.map(line).collect::<Vec<_>>().join("\n")
}

fn fits(text: &str, limit: usize) -> bool {
    split_at_units(text, limit).1.is_empty()
}

fn split_at_units(text: &str, limit: usize) -> (&str, &str) {
    let mut units = 0;
    let over = text.char_indices().find(|(_, c)| {
        units += c.len_utf16();
        units > limit
    });
    text.split_at(over.map_or(text.len(), |(index, _)| index))
}
