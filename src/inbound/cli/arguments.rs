//! Parses the kinds of argument that several commands take.

use std::{path::Path, str::FromStr};

use jiff::{Timestamp, civil::Date};

use crate::config::{Source, is_plain_name};
use crate::domain::{Period, Problem, Span, Zone, quoted, values::calendar};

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

/// Reads the provider's id for an order, a payment, a subscription or an invoice.
pub fn order(text: &str) -> Result<String, Problem> {
    let id = text.trim();
    if id.is_empty() || !is_plain_name(id) {
        return Err(Problem::new("this is not an order's id", "give the provider's own id for it"));
    }
    Ok(id.to_owned())
}

/// A stretch of time on the shop's clock.
#[derive(clap::Args)]
pub struct When {
    /// 2026-12 or "Dec 2026"
    #[arg(long, value_parser = calendar::month, conflicts_with_all = ["since", "until"])]
    month: Option<Date>,
    /// From this time on, on the shop's clock: 2026-12-01, 2026-12-01T09:00, or 24h for so long ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl When {
    pub fn is_given(&self) -> bool {
        self.month.is_some() || self.since.is_some() || self.until.is_some()
    }

    /// `start` gives the start of a period of which only the end is known.
    pub fn span(
        &self,
        zone: &Zone,
        start: impl Fn(Timestamp) -> Timestamp,
    ) -> Result<Span, Problem> {
        if let Some(month) = self.month {
            return Ok(zone.month_of(month));
        }
        let now = Timestamp::now();
        let read = |flag: &str, text: &Option<String>| {
            let Some(text) = text else { return Ok(None) };
            let ago = text.parse::<Period>().map(|length| length.before(now));
            let time = ago.or_else(|_| zone.moment(text)).map(Some);
            time.map_err(|problem| Problem::new(format!("{flag}: {}", problem.cause), problem.fix))
        };
        let until = read("--until", &self.until)?.unwrap_or(Period::seconds(60).after(now));
        Span::new(read("--since", &self.since)?.unwrap_or(start(until)), until)
    }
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
