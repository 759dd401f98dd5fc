//! The shop's time zone, its office hours, and the periods that it reports on.

use std::{fmt, str::FromStr, sync::LazyLock};

use jiff::{
    Timestamp, ToSpan,
    civil::{Date, DateTime, Time},
    tz::TimeZone,
};
use regex::{Captures, Regex};

use super::{parse::serde_as_text, problem::Problem, text::quoted};

const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The zones' rules are built in, so that every gateway has the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(TimeZone::UTC)
    }
}

impl Zone {
    pub fn is_utc(&self) -> bool {
        self.to_string() == "UTC"
    }

    pub fn clock(&self, at: Timestamp) -> DateTime {
        self.0.to_datetime(at)
    }

    /// A time that the clocks skip is taken as the one just after the change.
    pub fn instant(&self, clock: DateTime) -> Timestamp {
        self.0.to_timestamp(clock).unwrap_or(Timestamp::MAX)
    }

    /// This is how a person is shown any time.
    pub fn show(&self, at: Timestamp) -> String {
        at.to_zoned_datetime(self.0.clone()).strftime("%Y-%m-%d %H:%M:%S %Z").to_string()
    }

    /// The core words its sentences in UTC, since they are stored and agents read them too. This
    /// puts their times on the shop's clock.
    pub fn localize(&self, text: &str) -> String {
        static TIME: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,18}Z")
                .expect("the pattern is a constant")
        });
        let local = |found: &Captures| match found[0].parse() {
            Ok(at) => self.show(at),
            Err(_) => found[0].to_owned(),
        };
        TIME.replace_all(text, local).into_owned()
    }

    /// The number of the local day, counted from 1970.
    pub fn day_number(&self, at: Timestamp) -> i64 {
        (at.as_second() + i64::from(self.0.to_offset(at).seconds())).div_euclid(86_400)
    }

    /// From the start of the first day to the end of the last.
    pub fn days(&self, first: Date, last: Date) -> Span {
        Span {
            since: self.instant(first.into()),
            until: self.instant(last.saturating_add(1.day()).into()),
        }
    }

    pub fn month_of(&self, day: Date) -> Span {
        self.days(day.first_of_month(), day.last_of_month())
    }

    /// Reads a time with its offset, or as `show` writes it, or a date or a time on the shop's clock.
    pub fn moment(&self, text: &str) -> Result<Timestamp, Problem> {
        let text = text.trim();
        if let Some((clock, name)) = text.rsplit_once(' ')
            && let Ok(clock) = clock.parse::<DateTime>()
        {
            // When the clocks go back, only the zone's name tells the two hours apart.
            let both = self.0.to_ambiguous_timestamp(clock);
            let is_named = |at: &Timestamp| self.show(*at).ends_with(&name.to_uppercase());
            let named = [both.earlier(), both.later()].into_iter().flatten().find(is_named);
            let in_utc =
                || name.eq_ignore_ascii_case("UTC").then(|| Self::default().instant(clock));
            if let Some(at) = named.or_else(in_utc) {
                return Ok(at);
            }
        }
        let clock =
            || text.parse().or_else(|_| date(text).map(DateTime::from)).map(|it| self.instant(it));
        text.parse().or_else(|_| clock())
    }
}

impl FromStr for Zone {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let zone = TimeZone::get(&text.trim().replace(' ', "_")).ok().filter(|it| !it.is_unknown());
        zone.map(Self).ok_or_else(|| {
            Problem::new(
                format!("{} is not a time zone", quoted(text)),
                "write a region and a city, as in \"Europe/Berlin\", or \"UTC\"",
            )
        })
    }
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.iana_name().unwrap_or("UTC"))
    }
}
serde_as_text!(Zone);

/// It includes `since`, and ends just before `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Span {
    pub const ALWAYS: Self = Self { since: Timestamp::UNIX_EPOCH, until: Timestamp::MAX };

    pub fn new(since: Timestamp, until: Timestamp) -> Result<Self, Problem> {
        let cause = "the period ends before it starts, or just as it starts";
        let backwards = || Problem::new(cause, "give an end that is later than the start");
        (since < until).then_some(Self { since, until }).ok_or_else(backwards)
    }

    pub fn contains(self, at: Timestamp) -> bool {
        (self.since..self.until).contains(&at)
    }
}

/// A date with slashes and the year last is left out, since countries read it in two ways.
pub fn date(text: &str) -> Result<Date, Problem> {
    let forms =
        ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"];
    let typed = text.trim().replace(',', "");
    let mut dates = forms.iter().filter_map(|form| Date::strptime(form, &typed).ok());
    dates.find(|it| it.year() >= 1970).ok_or_else(|| {
        Problem::new(
            format!("{} is not a date, or could mean two", quoted(text)),
            "write 2026-12-01",
        )
    })
}

/// The first day of the month that `text` names.
pub fn month(text: &str) -> Result<Date, Problem> {
    let typed = text.trim().replace(['/', '.', '–'], "-");
    let forms = [
        format!("{typed}-1"),
        format!("1.{}", typed.replace('-', ".")),
        format!("1 {}", typed.replace('-', " ")),
    ];
    forms.iter().find_map(|it| date(it).ok()).ok_or_else(|| {
        Problem::new(format!("{} is not a month", quoted(text)), "write 2026-12 or Dec 2026")
    })
}

/// Also reads `this month`, `last month`, and a month's name, which is the latest that has begun.
pub fn month_seen_from(today: Date, text: &str) -> Result<Date, Problem> {
    let first = today.first_of_month();
    match Vec::from_iter(text.to_lowercase().split_whitespace())[..] {
        ["this", "month"] => Ok(first),
        ["last", "month"] => Ok(first.yesterday().unwrap_or(first).first_of_month()),
        [name] if name.chars().all(char::is_alphabetic) => {
            let mut months = [today.year(), today.year() - 1]
                .into_iter()
                .map(|year| month(&format!("{name} {year}")));
            months.find_map(|it| it.ok().filter(|it| *it <= today)).map_or_else(|| month(text), Ok)
        }
        _ => month(text),
    }
}

/// A time of day, such as `9:00`.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct TimeOfDay(pub Time);

impl FromStr for TimeOfDay {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let typed = text.replace(' ', "").replace('.', ":").replace("24:00", "0:00");
        let time = ["%H:%M", "%H", "%I:%M%p", "%I%p"]
            .iter()
            .find_map(|form| Time::strptime(form, &typed).ok());
        time.map(Self).ok_or_else(|| {
            Problem::new(
                format!("{} is not a time of day", quoted(text)),
                "write it as in \"08:00\"",
            )
        })
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.strftime("%H:%M").fmt(f)
    }
}
serde_as_text!(TimeOfDay, {"type": "string", "examples": ["08:00"]});

/// Office hours. Hours that run past midnight belong to the day on which they start.
#[derive(Clone, Debug)]
pub struct Hours {
    days: [bool; 7],
    opens: TimeOfDay,
    closes: TimeOfDay,
}

impl Hours {
    pub fn contain(&self, clock: DateTime) -> bool {
        let (day, time) =
            (clock.weekday().to_monday_zero_offset() as usize, TimeOfDay(clock.time()));
        if self.opens < self.closes {
            return self.days[day] && self.opens <= time && time < self.closes;
        }
        (self.days[day] && self.opens <= time) || (self.days[(day + 6) % 7] && time < self.closes)
    }
}

impl FromStr for Hours {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        static FORM: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^(\D*)(\d[^-]*)-([^-]+)$").expect("the pattern is a constant")
        });
        let wrong = || {
            Problem::new(
                format!("{} is not office hours", quoted(text)),
                "write them as in \"Mon-Fri 09:00-17:00\", or give a list of those",
            )
        };
        let typed = text.to_lowercase().replace(['–', '—', '−'], "-").replace(" to ", "-");
        let (_, [names, opens, closes]) = FORM.captures(typed.trim()).ok_or_else(wrong)?.extract();
        let day = |name: &str| {
            DAYS.iter()
                .position(|day| name.trim().len() >= 2 && day.starts_with(name.trim()))
                .ok_or_else(wrong)
        };
        let mut days = [names.trim().is_empty(); 7];
        for range in names.split(',').filter(|it| !it.trim().is_empty()) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last) = (day(first)?, day(last)?);
            (0..=(last + 7 - first) % 7).for_each(|step| days[(first + step) % 7] = true);
        }
        Ok(Self { days, opens: opens.parse()?, closes: closes.parse()? })
    }
}

impl fmt::Display for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |day: usize| DAYS[day][..1].to_uppercase() + &DAYS[day][1..3];
        let open = Vec::from_iter((0..7).filter(|day| self.days[*day]));
        let runs = open.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{}-{}", name(*first), name(*last)),
            _ => name(run[0]),
        });
        write!(f, "{} {}-{}", Vec::from_iter(runs).join(","), self.opens, self.closes)
    }
}
serde_as_text!(Hours);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_shown_on_the_shops_clock_and_can_be_typed_back() {
        let zone: Zone = "Europe/Berlin".parse().unwrap();
        for (utc, shown) in [
            ("2026-12-31T23:31:51Z", "2027-01-01 00:31:51 CET"),
            ("2026-10-25T00:30:00Z", "2026-10-25 02:30:00 CEST"),
            ("2026-10-25T01:30:00Z", "2026-10-25 02:30:00 CET"),
        ] {
            assert_eq!(zone.localize(&format!("at {utc}, by a")), format!("at {shown}, by a"));
            assert_eq!(zone.moment(shown).unwrap(), utc.parse().unwrap());
        }
    }

    fn berlin() -> Zone {
        " europe/berlin".parse().unwrap()
    }

    #[test]
    fn office_hours_follow_midnight_and_the_clocks() {
        let cases = [
            ("mon-fri 9:00-17:00", "2026-03-27T08:00Z", true),
            ("Mon – Fri 09:00 – 17:00", "2026-03-27T07:59Z", false),
            ("Monday to Friday 9am-5pm", "2026-03-30T07:00Z", true),
            ("Mon-Fri 9-17", "2026-03-30T15:00Z", false),
            ("Fri 22:00-06:00", "2026-12-26T04:59Z", true),
            ("Fri 22:00-06:00", "2026-12-25T04:59Z", false),
            ("Sat-Mon, Wed 00:00-24:00", "2026-12-27T22:59Z", true),
            ("Sat-Mon, Wed 00:00-24:00", "2026-12-28T23:00Z", false),
            ("02:00-03:00", "2026-10-25T01:30Z", true),
        ];
        for (hours, at, is_open) in cases {
            let hours: Hours = hours.parse::<Hours>().unwrap().to_string().parse().unwrap();
            assert_eq!(hours.contain(berlin().clock(at.parse().unwrap())), is_open, "{hours} {at}");
        }
        for typed in ["Mon-Fri", "T 9-17", "Mon 9:00", "Mon 9-25", "weekdays 9-17"] {
            assert!(typed.parse::<Hours>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_month_ends_at_the_shops_midnight() {
        let expected =
            Span::new("2026-09-30T22:00Z".parse().unwrap(), "2026-10-31T23:00Z".parse().unwrap());
        for typed in ["2026-10", "oct 2026", "October 2026", "10/2026", " 2026/10 ", "Oct-2026"] {
            assert_eq!(
                berlin().month_of(month(typed).unwrap()),
                expected.clone().unwrap(),
                "{typed}"
            );
        }
        assert!(
            month("2026-13").is_err() && month("10/26").is_err() && date("01/02/2026").is_err()
        );
        assert!("Berlin".parse::<Zone>().is_err());
    }
}
