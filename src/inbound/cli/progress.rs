//! Reports progress on stderr once a command has run for a few seconds.

use std::{
    io::{IsTerminal, Write, stderr},
    time::{Duration, Instant},
};

const FIRST_REPORT: Duration = Duration::from_secs(2);
const ON_A_TERMINAL: Duration = Duration::from_millis(250);
const IN_A_LOG: Duration = Duration::from_secs(10);

pub struct Progress {
    what: &'static str,
    total: Option<i64>,
    next: Instant,
    is_drawn: bool,
}

impl Progress {
    pub fn new(what: &'static str, total: Option<i64>) -> Self {
        Self { what, total, next: Instant::now() + FIRST_REPORT, is_drawn: false }
    }

    /// For a command whose output would run into the report, if both went to the terminal.
    pub fn beside_output(what: &'static str, total: Option<i64>) -> Option<Self> {
        (!std::io::stdout().is_terminal()).then(|| Self::new(what, total))
    }

    pub fn reach(&mut self, done: i64) {
        if Instant::now() < self.next {
            return;
        }
        self.is_drawn = stderr().is_terminal();
        let (pause, end) = if self.is_drawn { (ON_A_TERMINAL, '\r') } else { (IN_A_LOG, '\n') };
        let total = self.total.map(|total| format!(" of {}", total.max(done))).unwrap_or_default();
        let _ = write!(stderr(), "{}: {done}{total}{end}", self.what);
        self.next = Instant::now() + pause;
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = write!(stderr(), "\x1b[2K");
        }
    }
}
