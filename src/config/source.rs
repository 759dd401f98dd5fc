//! Reads a TOML file in any common encoding, and makes errors that point to a line in it.

use std::{
    fs::File,
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use regex::Regex;
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::domain::{Problem, visible};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A fault in the configuration or on the command line. It ends the program with status 2.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

impl ConfigError {
    /// The error as the ledger and the channels get it. A value that it quotes may be a secret.
    pub fn without_values(&self) -> String {
        let quoted =
            Regex::new(r#""(\\.|[^"\\])*"|`[^`\s][^`]{2,}`"#).expect("the pattern is a constant");
        let (cause, fix) = self.0.split_at(self.0.find("\nhelp: ").unwrap_or(self.0.len()));
        format!("{}{fix}", quoted.replace_all(cause, "\"…\""))
    }
}

impl From<Problem> for ConfigError {
    fn from(problem: Problem) -> Self {
        Self(problem.to_string())
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Problem> {
        Ok(Self { path: path.to_owned(), text: read_text(path, &path.display().to_string())? })
    }

    /// The same file with every line blank, but those of `[store]` and `[audit]`.
    pub fn ledger_tables(&self) -> Self {
        let mut is_wanted = false;
        let wanted_or_blank = |line| {
            if let Some(table) = str::trim_start(line).strip_prefix('[') {
                is_wanted =
                    ["store", "audit"].iter().any(|name| table.trim_start().starts_with(name));
            }
            if is_wanted { line } else { "" }
        };
        let text = Vec::from_iter(self.text.lines().map(wanted_or_blank)).join("\n");
        Self { path: self.path.clone(), text }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| {
            let span = error.span().unwrap_or(0..0);
            let line = self.text.get(..span.start).map_or(0, |before| before.matches('\n').count());
            self.error(span, &explain(error.message(), self.text.lines().nth(line).unwrap_or("")))
        })
    }

    /// Makes an error at the deepest of `keys` that the file has. A number picks from a list.
    pub fn error_at(&self, keys: &[&str], problem: &Problem) -> ConfigError {
        let mut span = 0..0;
        if let Ok(table) = DeTable::parse(&self.text) {
            let root = DeValue::Table(table.into_inner());
            let mut value = &root;
            for key in keys {
                let by_position = key.parse::<usize>().ok().and_then(|index| value.get(index));
                let Some(next) = by_position.or_else(|| value.get(*key)) else { break };
                (span, value) = (next.span(), next.get_ref());
            }
        }
        self.error(span, problem)
    }

    /// Rejects a URL with a password, even in a comment.
    pub fn check_for_passwords(&self) -> Result<(), ConfigError> {
        let url = Regex::new(r#"://([^/:@\s]*:[^/@\s]+@|[^\s"]*[?&]password=)"#)
            .expect("the pattern is a constant");
        let Some(found) = url.find(&self.text) else { return Ok(()) };
        let problem = Problem::new(
            "a password cannot be written in this file, which gets copied and shared",
            "write { env = \"NAME\" } or { file = \"path\" }",
        );
        Err(self.error(found.range(), &problem))
    }

    fn error(&self, span: Range<usize>, problem: &Problem) -> ConfigError {
        let before = self.text.get(..span.start).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        ConfigError(format!("{}:{line}:{column}: {problem}", self.path.display()))
    }
}

/// Reads a small text file with any line endings: UTF-8, or UTF-16 as Windows saves it.
/// An error calls it `name`.
pub fn read_text(path: &Path, name: &str) -> Result<String, Problem> {
    let fail = |cause: String, fix: &str| Problem::new(format!("{name}: {cause}"), fix);
    let unreadable = |error: std::io::Error| {
        fail(error.to_string(), "check the path and its permissions, and that it is saved as UTF-8")
    };
    let (file, mut text) = (File::open(path).map_err(unreadable)?, String::new());
    let decoded = DecodeReaderBytesBuilder::new().strip_bom(true).utf8_passthru(true).build(file);
    let size = decoded.take(MAX_FILE_BYTES + 1).read_to_string(&mut text).map_err(unreadable)?;
    if size as u64 > MAX_FILE_BYTES {
        let fix = "check that it is the right file";
        return Err(fail("the file is larger than 1 MiB".into(), fix));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Turns the parser's message into a cause and a fix.
fn explain(message: &str, line: &str) -> Problem {
    if let Some((cause, fix)) = message.split_once("\nhelp: ") {
        return Problem::new(cause, fix);
    }
    let mut named = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field") {
        let key = named.next().unwrap_or_default();
        let cause = format!("\"{}\" is not a key here", visible(key));
        return Problem::unknown_word(cause, key, named);
    }
    if message.starts_with("missing field") {
        let key = named.next().unwrap_or_default();
        let fix = format!("add a line that sets {key}");
        return Problem::new(format!("this table has no {key}"), fix);
    }
    let is_invisible =
        |c: char| !c.is_ascii() && (c.is_whitespace() || visible(&c.to_string()).len() > 4);
    let fix = if line.contains('\0') {
        "save the file as UTF-8"
    } else if line.contains(['“', '”', '‘', '’', '„']) {
        "replace the curly quotes with straight ones: \""
    } else if line.contains(is_invisible) {
        "this line holds an invisible or non-breaking space; type it again"
    } else if message.contains("duplicate key") {
        "keep one of the two; a repeated table needs double brackets, as in [[rules]]"
    } else if message.contains("expected a sequence") {
        "a list goes in square brackets, and a repeated table in double ones, as in [[rules]]"
    } else if message.contains("expected a boolean") {
        "write true or false, without quotes"
    } else if message.contains("expected u") {
        "write a whole number, without quotes"
    } else {
        "write key = value, with text and amounts in straight quotes, as in amount = \"25.00 USD\""
    };
    // The parser quotes a misplaced value back, and that value may be a secret.
    let cause = match message.split_once(", expected") {
        Some((_, expected)) if message.starts_with("invalid type") => {
            format!("expected{expected} here")
        }
        _ => visible(message.trim()),
    };
    Problem::new(cause, fix)
}
