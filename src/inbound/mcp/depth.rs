//! Blanks JSON that is nested too deeply to parse.
//!
//! The parser gives up at 128 levels, and rmcp then drops the line without a word, so the agent
//! would wait for ever. Cut to 100 levels, the call parses and the gate refuses it for its depth.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::{AsyncRead, ReadBuf};

use crate::domain::json::StringScanner;

const KEPT_LEVELS: usize = 100;

#[derive(Default)]
pub struct Trimmer {
    depth: usize,
    strings: StringScanner,
}

impl Trimmer {
    /// Turns each value that starts too deep into `0` and spaces.
    pub fn trim(&mut self, bytes: &mut [u8]) {
        for byte in bytes {
            let was_too_deep = self.depth > KEPT_LEVELS;
            match (*byte, self.strings.is_outside(*byte)) {
                (b'\n', _) => {
                    *self = Self::default();
                    continue;
                }
                (b'[' | b'{', true) => self.depth += 1,
                (b']' | b'}', true) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if was_too_deep {
                *byte = b' ';
            } else if self.depth > KEPT_LEVELS {
                *byte = b'0';
            }
        }
    }
}

pub struct Trimmed<R>(R, Trimmer);

impl<R> Trimmed<R> {
    pub fn new(input: R) -> Self {
        Self(input, Trimmer::default())
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for Trimmed<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        self.1.trim(&mut buffer.filled_mut()[start..]);
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_in_strings_are_left_alone() {
        let line = format!(r#"{{"a":"\"{}"}}"#, "[".repeat(500));
        let mut bytes = line.clone().into_bytes();
        Trimmer::default().trim(&mut bytes);
        assert_eq!(bytes, line.as_bytes());
    }
}
