//! Printing and prompting.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use crate::domain::Actor;

/// Our output was closed early, as by `| head`. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct ReaderLeft;

/// `println!` that returns an error instead of panicking.
macro_rules! say {
    ($($format:tt)*) => { $crate::inbound::cli::terminal::print_line(format_args!($($format)*))? };
}
pub(crate) use say;

/// A command runs to its end even if its reader has left, so that its status stays true.
pub fn print_line(line: std::fmt::Arguments) -> anyhow::Result<()> {
    stream(&line.to_string()).or_else(|error| error.downcast().map(|ReaderLeft| ()))
}

/// For long output, which stops when its reader leaves.
pub fn stream(line: &str) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::anyhow!("cannot write the output: {error}"),
    })
}

/// One line of JSON that is also safe to look at in a terminal.
pub fn json_line(value: &impl serde::Serialize) -> String {
    crate::domain::text::visible(&serde_json::json!(value).to_string())
}

pub fn warn(line: &str) {
    // There is nowhere left to report a failure of stderr.
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// `None` at the end of input.
pub async fn ask(question: &str) -> anyhow::Result<Option<String>> {
    write!(io::stdout(), "{question} ")?;
    io::stdout().flush()?;
    let read = || {
        let mut line = String::new();
        io::stdin()
            .lock()
            .take(1024)
            .read_line(&mut line)
            .map(|read| (read > 0).then(|| line.trim().to_owned()))
    };
    Ok(tokio::task::spawn_blocking(read).await??)
}

/// Whoever runs this command, by their own account.
pub fn operator() -> Actor {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    Actor::Terminal(crate::domain::text::visible(&crate::domain::text::clipped(
        user.as_deref().unwrap_or("someone"),
        64,
    )))
}

pub fn indented(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}", "")).collect::<Vec<_>>().join("\n")
}
