//! Words how long something has taken, for pages and terminals.

use jiff::Timestamp;

/// Formats a length of time in its largest one or two units.
pub fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ 0..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn age(since: Timestamp) -> String {
    span(Timestamp::now().duration_since(since).as_secs())
}
