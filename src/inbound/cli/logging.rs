//! Sets up the process's own log, which goes to stderr.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Only our own events are let through, at any level: libraries log whole messages, which hold
/// codes and tokens.
pub fn start(format: Format, is_service: bool) {
    let level = std::env::var("COUNTERSIGN_LOG").ok().and_then(|level| level.parse().ok());
    let ours =
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level.unwrap_or(LevelFilter::INFO));
    let lines =
        fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        Format::Json => lines.json().flatten_event(true).boxed(),
        Format::Text if is_service => lines.boxed(),
        Format::Text => lines.without_time().with_level(false).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
