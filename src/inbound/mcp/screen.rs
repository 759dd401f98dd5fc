//! Looks over an agent's message before it is parsed, since the tree of a message can take a
//! hundred times the room of its text.

use rmcp::model::{ErrorData, RequestId};
use serde::Deserialize;

use serde_json::Value;

use crate::domain::values::json::{StringScanner, mend_surrogates};

const MAX_BYTES: usize = 16 << 20;
const MAX_VALUES: usize = 50_000;
/// The parser gives up at 128 levels. Cut to this many, a call parses and is refused for its depth.
const KEPT_LEVELS: usize = 100;
const MAX_OUTLINE_BYTES: usize = 4096;

/// Takes one message, piece by piece.
#[derive(Default)]
pub struct Screen {
    strings: StringScanner,
    depth: usize,
    /// How many keys and values there have been.
    values: usize,
    /// Whether `params`, or a field of it, may be null.
    has_null: bool,
    text: Vec<u8>,
    /// The top level alone, from which even a message that is too large can be answered.
    outline: Vec<u8>,
}

#[derive(Default, Deserialize)]
pub struct Outline {
    pub id: Option<RequestId>,
    pub method: Option<String>,
}

pub struct Screened {
    pub outline: Outline,
    /// This is an error if the message is past a limit.
    pub text: Result<Vec<u8>, ErrorData>,
    /// About how much memory it takes while it is being handled.
    pub cost: usize,
}

impl Screen {
    pub fn push(&mut self, bytes: &[u8]) {
        // Windows shells put a byte order mark before what they pipe.
        let unmarked = bytes.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.text.is_empty());
        for &byte in unmarked.unwrap_or(bytes) {
            let before = self.depth;
            if self.strings.is_outside(byte) {
                match byte {
                    b'[' | b'{' => self.depth += 1,
                    b']' | b'}' => self.depth = self.depth.saturating_sub(1),
                    _ => {}
                }
                self.has_null |= byte == b'n' && self.depth <= 2;
                self.values += usize::from(before <= KEPT_LEVELS && b"[{,:".contains(&byte));
            }
            // A value that starts below the last level becomes `0`.
            let cut = |levels| {
                (before <= levels).then_some(if self.depth > levels { b'0' } else { byte })
            };
            if let Some(byte) = cut(KEPT_LEVELS)
                && self.text.len() <= MAX_BYTES
            {
                self.text.push(byte);
            }
            if let Some(byte) = cut(1)
                && self.outline.len() < MAX_OUTLINE_BYTES
            {
                self.outline.push(byte);
            }
        }
    }

    pub fn finish(mut self) -> Screened {
        mend_surrogates(&mut self.outline);
        mend_surrogates(&mut self.text);
        let outline: Outline = serde_json::from_slice(&self.outline).unwrap_or_default();
        let answer =
            if outline.method.as_deref() == Some("tools/list") { 512 << 10 } else { 24 << 10 };
        let cost = answer + 8 * self.text.len() + 512 * self.values;
        let excess = match () {
            () if self.text.len() > MAX_BYTES => "take 16 MiB",
            () if self.values > MAX_VALUES => "hold 50,000 keys and values",
            () => {
                let mended =
                    (self.has_null && outline.method.is_some()).then(|| without_nulls(&self.text));
                return Screened { outline, text: Ok(mended.flatten().unwrap_or(self.text)), cost };
            }
        };
        let why = format!("Not sent: a message may {excess}, and this one is larger");
        Screened { outline, text: Err(ErrorData::invalid_request(why, None)), cost: 0 }
    }
}

/// Some clients send null for what they leave out, as in `"arguments": null`, and rmcp refuses that.
fn without_nulls(text: &[u8]) -> Option<Vec<u8>> {
    let mut message: Value = serde_json::from_slice(text).ok()?;
    match message.get_mut("params")? {
        Value::Object(params) => params.retain(|_, value| !value.is_null()),
        _ => drop(message.as_object_mut()?.remove("params")),
    }
    serde_json::to_vec(&message).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn screened(message: &str) -> Screened {
        let mut screen = Screen::default();
        message.as_bytes().chunks(7).for_each(|piece| screen.push(piece));
        screen.finish()
    }

    #[test]
    fn punctuation_in_strings_is_left_alone() {
        let line = format!(r#"{{"a":"\"{}"}}"#, "[,".repeat(MAX_VALUES));
        assert_eq!(screened(&line).text.ok(), Some(line.into_bytes()));
    }

    #[test]
    fn the_id_of_a_message_that_is_too_large_is_found_even_at_its_end() {
        let line = format!(r#"{{"params":{{"id":1,"a":[{}0]}},"id":7}}"#, "0,".repeat(MAX_VALUES));
        let Screened { outline, text, .. } = screened(&line);
        assert_eq!((outline.id, text.is_err()), (Some(RequestId::Number(7)), true));
    }
}
