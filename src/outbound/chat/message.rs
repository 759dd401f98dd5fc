//! The shape of a chat message, and its limits. Labels are the gateway's own, and other text is never read as markup.

use secrecy::SecretString;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::button::{Button, Verb};
use crate::domain::{Intent, Money, Zone, inert, pretty_json, visible};

/// The services count in UTF-16 units. Six full fields fit in Discord's 6,000 for a message.
const FIELD_UNITS: usize = 780;
/// Slack's limit for one block is 3,000.
pub const PART_UNITS: usize = 2900;
/// Slack has refused messages of about 11,000 characters in all.
const BLOCKS_PER_PART: usize = 3;
/// One call may not take up the channel for more messages than this.
const MAX_PARTS: usize = 13;
const CUT: &str = "\n… CUT SHORT HERE. The console and countersign show have the whole text.";
const CONTINUED: &str =
    "\n… CUT SHORT HERE. The whole text comes with this card, in its thread or a file.";

/// The fields with these labels hold an agent's text or a signed one, which is shown exactly as it is.
pub const ARGUMENTS: &str = "Exact arguments";
pub const AGENTS_WORDS: &str = "The agent's own words, unverified";
pub const CHECKPOINT: &str = "Nothing to do. An auditor can hold the log against this line";
const REST: &str = "Continued (the agent's text, unverified)";

pub const SIGN_LABEL: &str = "Decide with a passkey";

#[derive(Clone, Debug, Default)]
pub struct ApprovalMessage {
    pub title: String,
    pub fields: Vec<Field>,
    pub buttons: Vec<Button>,
    /// How many of the fields stand above the buttons.
    pub above_buttons: usize,
    /// The page on which a passkey can answer the message's question.
    pub sign_url: Option<String>,
    /// The provider's own page about the call.
    pub link: Option<String>,
    /// Ids and hashes, in small print. None of it is outside text.
    pub footer: Option<String>,
    /// The ids of the approvers who are to be notified.
    pub mentions: Vec<String>,
    /// This picks the channel, where there are routes.
    pub amount: Option<Money>,
    /// The whole text of the fields that were cut short.
    pub overflow: Option<String>,
    /// The message is shown in the channel itself, even if it is a reply in a thread.
    pub needs_attention: bool,
}

pub struct Dialog {
    pub button: Button,
    pub call: ApprovalMessage,
    /// Whether it asks for a code, or for a denial's note.
    pub takes_text: bool,
}

/// A reply that only the command's sender sees.
pub struct Reply {
    pub text: String,
    /// This link signs the sender in to the console.
    pub link: Option<SecretString>,
}

#[derive(Clone, Debug)]
pub struct Field {
    /// This is empty for a field that goes on from the one before it.
    pub label: String,
    pub text: String,
}

impl ApprovalMessage {
    /// Returns one message of the text that was cut short, and whether it is the last.
    pub fn overflow_part(intent: &Intent, part: usize) -> Option<(Self, bool)> {
        let whole = Self::in_full(intent)?;
        let (mut rest, mut blocks) = (whole.as_str(), Vec::new());
        while !rest.is_empty() {
            let (block, after) = split_at_units(rest, PART_UNITS);
            blocks.push(block);
            rest = after;
        }
        let parts = blocks.len().div_ceil(BLOCKS_PER_PART);
        let field = |text: &&str| Field { label: REST.to_owned(), text: (*text).to_owned() };
        let fields = blocks.chunks(BLOCKS_PER_PART).nth(part)?.iter().map(field).collect();
        let title = format!("{} in full, part {} of {parts}", intent.id, part + 1);
        Some((Self { title, fields, ..Self::default() }, part + 1 == parts))
    }

    /// The same message, with the gateway's own times on the shop's clock.
    pub fn localized(&self, zone: &Zone) -> Self {
        let mut message = self.clone();
        let is_exact =
            |field: &Field| [ARGUMENTS, AGENTS_WORDS, REST, CHECKPOINT].contains(&&*field.label);
        for field in message.fields.iter_mut().filter(|field| !is_exact(field)) {
            let local = zone.localize(&field.text);
            if fits(&local, FIELD_UNITS) {
                field.text = local;
            }
        }
        Self { footer: message.footer.as_ref().map(|footer| zone.localize(footer)), ..message }
    }

    pub(super) fn offer(
        &mut self,
        verbs: impl IntoIterator<Item = Verb>,
        subject: &str,
        card: &str,
    ) {
        self.buttons = verbs
            .into_iter()
            .map(|verb| Button { verb, subject: subject.to_owned(), card: card.to_owned() })
            .collect();
        self.above_buttons = self.fields.len();
    }

    /// Spreads lines over as many fields as they need.
    pub(super) fn add_list(&mut self, label: &str, lines: impl Iterator<Item = String>) {
        let (mut label, mut text) = (label, String::new());
        for line in lines {
            if !fits(&inert(&format!("{text}{line}")), FIELD_UNITS) && !text.is_empty() {
                self.add(
                    std::mem::take(&mut label),
                    std::mem::take(&mut text).trim_end().to_owned(),
                );
            }
            text += &format!("{line}\n");
        }
        self.add(label, text.trim_end().to_owned());
    }

    /// Adds a field. Line breaks in `text` must be the gateway's own, or an agent could fake lines.
    pub(super) fn add(&mut self, label: &str, text: impl Into<Option<String>>) {
        let Some(text) = text.into().filter(|text| !text.trim().is_empty()) else { return };
        let text = inert(&text);
        if fits(&text, FIELD_UNITS) {
            return self.fields.push(Field { label: label.to_owned(), text });
        }
        let (start, _) = split_at_units(&text, FIELD_UNITS - CONTINUED.len());
        self.fields.push(Field { label: label.to_owned(), text: format!("{start}{CONTINUED}") });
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
    pub(super) fn without_overflow(mut self) -> Self {
        self.fields.iter_mut().for_each(|field| field.text = field.text.replace(CONTINUED, CUT));
        Self { overflow: None, ..self }
    }
}

/// Formats a call's arguments. If they will be cut, the short ones come first, so that padding
/// cannot push the recipient out of sight.
pub fn arguments(intent: &Intent) -> String {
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

pub fn identity(intent: &Intent) -> String {
    let digest = intent.request.hash.trim_start_matches("sha256:");
    format!("{}  {}", intent.id, digest.get(..12).unwrap_or(digest))
}

pub fn fits(text: &str, limit: usize) -> bool {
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
