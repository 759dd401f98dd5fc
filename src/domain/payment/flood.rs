//! How much room in the log an agent gets for large calls, and for those of which nothing comes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::domain::{
    audit::Event,
    call::{
        Access, Request,
        finding::{Finding, Kind, Verdict},
    },
    values::digest::sha256,
};

/// The allowance holds this much, and fills up again in an hour.
const ALLOWANCE_BYTES: i64 = 4 << 20;
const REFILL_MILLIS: i64 = 3_600_000;
/// A call is stored in its entry and in its intent, each with about half of this around it.
const OVERHEAD_BYTES: i64 = 2048;

const LARGE_READ_BYTES: usize = 2 << 10;
const LARGE_WRITE_BYTES: usize = 16 << 10;

pub fn size_if_large(request: &Request) -> Option<usize> {
    let usual = if request.access == Access::Read { LARGE_READ_BYTES } else { LARGE_WRITE_BYTES };
    Some(request.call.size()).filter(|bytes| *bytes > usual)
}

pub fn no_room() -> Finding {
    let message = "this call is large, and this agent has used up its room in the log for the hour; \
        shorten its arguments, or wait";
    Finding::new(Verdict::Refuse, Kind::NoRoomInLog, message)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flood {
    spent_bytes: i64,
    spent_at: Timestamp,
    pub unlogged: Option<Summary>,
}

/// Calls that got no entry of their own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub since: Timestamp,
    pub counts: BTreeMap<String, u64>,
    /// Each call's hash in turn is appended to this, which is then hashed again.
    pub digest: String,
}

impl Flood {
    /// Whether a call of this size may be logged in full. If not, it is added to the summary.
    pub fn admit(&mut self, event: Event, hash: &str, bytes: usize, now: Timestamp) -> bool {
        let elapsed =
            (now.as_millisecond() - self.spent_at.as_millisecond()).clamp(0, REFILL_MILLIS);
        self.spent_bytes = (self.spent_bytes - ALLOWANCE_BYTES * elapsed / REFILL_MILLIS).max(0);
        self.spent_at = now;
        let cost = i64::try_from(bytes).unwrap_or(ALLOWANCE_BYTES).min(ALLOWANCE_BYTES) * 2
            + OVERHEAD_BYTES;
        if self.spent_bytes + cost <= ALLOWANCE_BYTES {
            self.spent_bytes += cost;
            return true;
        }
        let empty = Summary { since: now, counts: BTreeMap::new(), digest: String::new() };
        let summary = self.unlogged.get_or_insert(empty);
        let name = serde_json::json!(event).as_str().unwrap_or_default().to_owned();
        *summary.counts.entry(name).or_default() += 1;
        summary.digest = sha256(format!("{}{hash}", summary.digest).as_bytes());
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_runs_out_and_fills_up_with_time_but_not_when_the_clock_goes_back() {
        // The second at which a call of 1 MB comes, and whether it is logged in full.
        let calls =
            [(9000, true), (9000, true), (9001, false), (5000, false), (7000, true), (7001, false)];
        let mut flood = Flood::default();
        for (second, is_logged) in calls {
            let now = Timestamp::from_second(second).unwrap();
            assert_eq!(flood.admit(Event::DryRun, "h", 1_000_000, now), is_logged, "{second}");
        }
        let summary = flood.unlogged.unwrap();
        assert_eq!(summary.counts["dry_run"], 3);
        let digest =
            (0..3).fold(String::new(), |digest, _| sha256(format!("{digest}h").as_bytes()));
        assert_eq!(summary.digest, digest);
    }
}
