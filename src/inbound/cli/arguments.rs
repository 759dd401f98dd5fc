//! Parses the kinds of argument that several commands take.

use std::{path::Path, str::FromStr};

use jiff::{Timestamp, civil::Date};

use crate::config::{ConfigError, Source, is_plain_name};
use crate::domain::{Period, Problem, Span, Zone, values::calendar};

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
    /// One month, such as 2026-12 or "Dec 2026"
    #[arg(long, value_parser = calendar::month, conflicts_with_all = ["since", "until"])]
    month: Option<Date>,
    /// From this time on, on the shop's clock: 2026-12-01, 2026-12-01T09:00, or 24h for so long ago
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Before this time
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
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
    ) -> Result<Span, ConfigError> {
        if let Some(month) = self.month {
            return Ok(zone.month_of(month));
        }
        let until = time_on(&self.until, zone)?;
        let until = until.unwrap_or(Period::seconds(60).after(Timestamp::now()));
        let since = time_on(&self.since, zone)?;
        Ok(Span::new(since.unwrap_or(start(until)), until)?)
    }
}

/// A time as it was typed. What it means depends on the shop's clock, which is not known yet.
#[derive(Clone)]
pub struct Moment(String);

impl From<String> for Moment {
    fn from(typed: String) -> Self {
        Self(typed)
    }
}

impl Moment {
    /// For a command that would do harm if `6m` had been meant as six months.
    pub fn is_in_bare_minutes(&self) -> bool {
        self.0
            .trim()
            .strip_suffix(['m', 'M'])
            .is_some_and(|number| number.trim().parse::<u32>().is_ok())
    }

    /// It is a time, a date, or a period back from now.
    pub fn on(&self, zone: &Zone) -> Result<Timestamp, ConfigError> {
        let ago = self.0.parse::<Period>().map(|length| length.before(Timestamp::now()));
        let fix = "write 2026-12-01, 2026-12-01T09:00, or 24h for so long ago";
        Ok(ago.or_else(|_| zone.moment(&self.0)).map_err(|it| Problem::new(it.cause, fix))?)
    }
}

/// Reads an option that may have been left out.
pub fn time_on(moment: &Option<Moment>, zone: &Zone) -> Result<Option<Timestamp>, ConfigError> {
    moment.as_ref().map(|moment| moment.on(zone)).transpose()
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
