//! Keeps the index of the shop's payments. One gateway does it, however many run.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use crate::domain::{
    Environment, PartKind, Period, Problem, Span, State,
    index::{Listed, Source, progress::Progress},
};
use crate::gate::{Gate, Search, SearchError, Upstream};
use crate::ledger::{Holder, LedgerError};

/// Rows are stored so many at a time, so that a payment never waits long for the ledger.
const ROWS_AT_ONCE: usize = 50;
/// After storing some rows, the worker rests for this many times as long as that took.
const REST: u32 = 3;
const FIRST_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(2);
/// A failure is a warning in the health only once the index is this stale.
const PATIENCE: Period = Period::hours(1);
const MAX_PAGES: u32 = 1000;

struct Indexer<'a> {
    gate: &'a Gate,
    search: &'a dyn Search,
    source: Source,
    progress: Progress,
}

impl From<LedgerError> for SearchError {
    fn from(error: LedgerError) -> Self {
        Self::Failed(error.into())
    }
}

/// How often the provider is asked for new rows.
fn interval(environment: Environment) -> Duration {
    Duration::from_secs(match environment {
        Environment::Simulator => 10,
        Environment::Sandbox | Environment::Live => 300,
    })
}

/// How often it is asked what has changed in older ones.
fn review_interval(environment: Environment) -> Duration {
    match environment {
        Environment::Simulator => interval(environment),
        Environment::Sandbox | Environment::Live => Duration::from_secs(3600),
    }
}

impl Gate {
    pub(super) async fn keep_index(self: Arc<Self>, upstream: Arc<dyn Upstream>) {
        let Some(search) = upstream.search() else { return };
        let settings = upstream.settings();
        let every = interval(settings.account.environment);
        let mut pause_after_error = FIRST_PAUSE_AFTER_ERROR;
        let mut last_success = Timestamp::now();
        let mut next_review = Instant::now();
        loop {
            let name = format!("index {} {}", settings.account.environment, settings.name);
            if !matches!(self.ledger.hold_channel(&name, &self.lease, None).await, Ok(Holder::Us)) {
                self.monitor.forget(PartKind::Index, &settings.name);
                sleep(self.lease.length.0.min(every)).await;
                continue;
            }
            let round = async {
                self.bring_up_to_date(upstream.as_ref(), search).await?;
                if next_review <= Instant::now() {
                    self.store_rows(&settings.source(), &search.late_changes().await?).await?;
                    next_review = Instant::now() + review_interval(settings.account.environment);
                }
                Ok(())
            };
            match round.await {
                Ok(()) => {
                    last_success = Timestamp::now();
                    pause_after_error = FIRST_PAUSE_AFTER_ERROR;
                    sleep(every).await;
                }
                Err(error) => {
                    self.report_index_failure(&settings.name, error, last_success);
                    sleep(pause_after_error).await;
                    pause_after_error = every.min(pause_after_error * 2);
                }
            }
        }
    }

    async fn bring_up_to_date(
        &self,
        upstream: &dyn Upstream,
        search: &dyn Search,
    ) -> Result<(), SearchError> {
        let settings = upstream.settings();
        let source = settings.source();
        let progress = self.ledger.index_progress(source.clone(), settings.account.clone()).await?;
        let mut indexer = Indexer { gate: self, search, source, progress };
        let mut next_check = Instant::now();
        if indexer.progress.since == indexer.progress.until {
            next_check += interval(settings.account.environment);
        }
        loop {
            // New rows do not wait for a long first pass.
            if next_check <= Instant::now() {
                indexer.read_new_rows().await?;
                next_check = Instant::now() + interval(settings.account.environment);
            }
            if indexer.progress.has_reached_back() {
                return Ok(());
            }
            indexer.read(indexer.progress.older()).await?;
        }
    }

    async fn store_rows(&self, source: &Source, rows: &[Listed]) -> Result<(), SearchError> {
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let began = Instant::now();
            self.ledger.index(source, rows).await?;
            sleep(began.elapsed() * REST).await;
        }
        Ok(())
    }

    /// Payments go on without the index, so a failure is a warning at most.
    fn report_index_failure(&self, upstream: &str, error: SearchError, last_success: Timestamp) {
        let (state, problem) = match error {
            SearchError::NotPermitted(problem) => (State::Warning, problem),
            error => {
                let is_stale = PATIENCE.after(last_success) < Timestamp::now();
                let cause = format!("the provider's search cannot be read: {error}");
                let problem = Problem::new(cause, "it is being tried again, and ids still work");
                (if is_stale { State::Warning } else { State::Ok }, problem)
            }
        };
        self.monitor.set(PartKind::Index, upstream, state, Some(problem));
    }
}

impl Indexer<'_> {
    async fn read_new_rows(&mut self) -> Result<(), SearchError> {
        loop {
            let now = Timestamp::now();
            let window = self.progress.newer(now);
            let is_read = self.read(window).await?;
            let is_cut_short = self.progress.until < window.until;
            if is_read && (is_cut_short || window.until.as_second() >= now.as_second()) {
                break;
            }
        }
        for pending in self.gate.ledger.pending_transactions(self.source.clone()).await? {
            let now = Vec::from_iter(self.search.reread(&pending).await?);
            self.gate.ledger.index(&self.source, &now).await?;
        }
        Ok(())
    }

    /// Returns false if the window is too large. The next one is then shorter.
    async fn read(&mut self, window: Span) -> Result<bool, SearchError> {
        let mut listed_until = window.until;
        let mut page = None;
        for _ in 0..MAX_PAGES {
            let listing = match self.search.list(window, page.as_deref()).await {
                Err(SearchError::TooLarge) if self.progress.shorten(window) => return Ok(false),
                listing => listing?,
            };
            listed_until = listed_until.min(listing.listed_until);
            self.gate.store_rows(&self.source, &listing.rows).await?;
            page = listing.next_page;
            if page.is_none() {
                self.progress.advance(window, listed_until, Timestamp::now());
                self.gate
                    .ledger
                    .save_index_progress(self.source.clone(), self.progress.clone())
                    .await?;
                self.report();
                return Ok(true);
            }
        }
        if self.progress.shorten(window) { Ok(false) } else { Err(SearchError::TooLarge) }
    }

    fn report(&self) {
        let Progress { since, until, .. } = self.progress;
        let mut reach = format!("it holds the payments from {since:.0} until {until:.0}");
        if !self.progress.has_reached_back() {
            reach += &format!(", and has {} days more to read", self.progress.days_left());
        }
        let note = Some(Problem::new(reach, ""));
        self.gate.monitor.set(PartKind::Index, &self.source.upstream, State::Ok, note);
    }
}
