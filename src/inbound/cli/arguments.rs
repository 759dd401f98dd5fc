//! Parses the kinds of argument that several commands take.

use std::{path::Path, str::FromStr};

use jiff::Timestamp;

use crate::config::{Source, is_plain_name};
use crate::domain::{Period, Problem, quoted};

pub const DEFAULT_AGENT: &str = "agent";

pub fn agent_name(name: &str) -> Result<String, Problem> {
    if name.is_empty() || !is_plain_name(name) {
        let fix = "use up to 64 letters, digits, _ and -";
        return Err(Problem::new("this is not a name for an agent", fix));
    }
    Ok(name.to_owned())
}

/// Reads an email address or a payer id. Neither depends on letter case.
pub fn customer(text: &str) -> Result<String, Problem> {
    let who = text.trim().to_lowercase();
    if who.is_empty()
        || who.len() > 254
        || who.contains(|c: char| c.is_whitespace() || c.is_control() || c == ':')
    {
        return Err(Problem::new(
            "this is not a customer",
            "give one email address or one payer id",
        ));
    }
    Ok(who)
}

/// Parses a time, a date in UTC, or a period back from now.
pub fn moment(text: &str) -> Result<Timestamp, Problem> {
    let ago = || Some(text.parse::<Period>().ok()?.before(Timestamp::now()));
    let exact = || text.parse().or_else(|_| format!("{text}T00:00Z").parse()).ok();
    let fix = "write 2026-12-01, 2026-12-01T09:00Z or 24h";
    exact().or_else(ago).ok_or_else(|| Problem::new(format!("{} is not a time", quoted(text)), fix))
}

/// Parses the file that the argument names, or the argument itself if there is no such file.
pub fn text_or_file<T: FromStr<Err = Problem>>(argument: &str) -> Result<T, Problem> {
    match Path::new(argument) {
        path if path.is_file() => Source::read(path)?.text.parse(),
        _ => argument.parse().map_err(|Problem { cause, fix }| {
            Problem::new(format!("{cause}, and no file has this name"), fix)
        }),
    }
}
