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
    done: i64,
    /// The next report is due at this time, or never if it is `None`.
    next: Option<Instant>,
    is_drawn: bool,
}

impl Progress {
    pub fn new(what: &'static str, total: Option<i64>) -> Self {
        Self { what, total, done: 0, next: Some(Instant::now() + FIRST_REPORT), is_drawn: false }
    }

    /// Counts entries as they are printed. It is silent if they go to the terminal, where its
    /// reports would garble them.
    pub fn beside_output(total: i64) -> Self {
        let mut progress = Self::new("Entries read", Some(total));
        progress.next.take_if(|_| std::io::stdout().is_terminal());
        progress
    }

    pub fn advance(&mut self) {
        self.reach(self.done + 1);
    }

    pub fn reach(&mut self, done: i64) {
        self.done = done;
        if self.next.is_none_or(|next| Instant::now() < next) {
            return;
        }
        self.is_drawn = stderr().is_terminal();
        let (pause, end) = if self.is_drawn { (ON_A_TERMINAL, '\r') } else { (IN_A_LOG, '\n') };
        let total = self.total.map(|total| format!(" of {}", total.max(done))).unwrap_or_default();
        let _ = write!(stderr(), "{}: {done}{total}{end}", self.what);
        self.next = Some(Instant::now() + pause);
    }
}

/// Counts the seconds of work that cannot tell how far it is.
pub async fn while_working<T>(what: &'static str, work: impl Future<Output = T>) -> T {
    let mut progress = Progress::new(what, None);
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(Duration::from_secs(1), &mut work).await {
            Ok(done) => return done,
            Err(_) => progress.advance(),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_drawn {
            let _ = write!(stderr(), "\x1b[2K");
        }
    }
}
