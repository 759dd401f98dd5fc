//! Sets up the process's own log, which goes to stderr.

use std::{io::stderr, sync::OnceLock};

use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::{
    filter::Targets,
    fmt::{self, writer::BoxMakeWriter},
    prelude::*,
};

const QUEUED_LINES: usize = 4096;

static DROPPED: OnceLock<ErrorCounter> = OnceLock::new();

/// Dropping this writes out the lines that are still queued.
pub struct Flush(Option<WorkerGuard>);

impl Drop for Flush {
    fn drop(&mut self) {
        // When its queue is full, the guard complains on stdout, which belongs to the protocol.
        if dropped_lines() > 0 {
            std::mem::forget(self.0.take());
        }
    }
}

pub fn dropped_lines() -> usize {
    DROPPED.get().map_or(0, ErrorCounter::dropped_lines)
}

/// Logs how many lines have been dropped, for a reader that has caught up.
pub async fn report_dropped_lines() {
    let mut reported = 0;
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let dropped = dropped_lines();
        if dropped > std::mem::replace(&mut reported, dropped) {
            tracing::warn!(dropped, "log lines have been dropped, because stderr was not read");
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Only our own events are let through, at any level: libraries log whole messages, which hold
/// codes and tokens. A service drops lines sooner than wait for a stderr that nobody reads.
pub fn start(format: Format, is_service: bool) -> Flush {
    let (writer, guard) = if is_service {
        let (queue, guard) =
            NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).finish(stderr());
        let _ = DROPPED.set(queue.error_counter());
        (BoxMakeWriter::new(queue), Some(guard))
    } else {
        (BoxMakeWriter::new(stderr), None)
    };
    let level = std::env::var("COUNTERSIGN_LOG").ok().and_then(|level| level.parse().ok());
    let ours =
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level.unwrap_or(LevelFilter::INFO));
    let lines = fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text if is_service => lines.boxed(),
        Format::Text => lines.without_time().with_level(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
    Flush(guard)
}
