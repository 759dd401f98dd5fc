//! The process's own log, on stderr.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Only our own events are let through, at any level: libraries log whole messages, which hold
/// codes and tokens.
pub fn start(is_service: bool) {
    let level = std::env::var("COUNTERSIGN_LOG").ok().and_then(|level| level.parse().ok());
    let ours =
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level.unwrap_or(LevelFilter::INFO));
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines =
        if is_service { lines.boxed() } else { lines.without_time().with_level(false).boxed() };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
