//! Prints to the terminal, and asks the person at it.

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use crate::domain::{Actor, clipped, visible};

/// Our output was closed early, as by `| head`. The command still counts as a success.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct ReaderLeft;

/// Prints like `println!`, but returns an error instead of panicking.
macro_rules! say {
    ($($format:tt)*) => { $crate::inbound::cli::terminal::print_line(format_args!($($format)*))? };
}
pub(crate) use say;

/// Ignores a closed output, so that the command runs to its end and its exit status is true.
pub fn print_line(line: std::fmt::Arguments) -> anyhow::Result<()> {
    stream(&line.to_string()).or_else(|error| error.downcast().map(|ReaderLeft| ()))
}

/// Prints one line of a long output. It fails with `ReaderLeft` once nobody is reading.
pub fn stream(line: &str) -> anyhow::Result<()> {
    writeln!(io::stdout(), "{line}").map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ReaderLeft.into(),
        _ => anyhow::anyhow!("cannot write the output: {error}"),
    })
}

/// Formats one line of JSON, with characters that could control a terminal escaped.
pub fn json_line(value: &impl serde::Serialize) -> String {
    visible(&crate::domain::values::json::canonical(&serde_json::json!(value)))
}

/// Prints to stderr. On a terminal, the word that says what kind of line it is gets a colour.
pub fn warn(text: &str) {
    let labels =
        [("error:", AnsiColor::Red), ("warning:", AnsiColor::Yellow), ("help:", AnsiColor::Cyan)];
    let mut stderr = anstream::stderr().lock();
    for line in text.split('\n') {
        let found = labels.iter().find(|(label, _)| line.starts_with(label));
        let (label, style) = found
            .map_or(("", Style::new()), |(label, colour)| (*label, colour.on_default().bold()));
        // There is nowhere left to report a failure of stderr.
        let _ = writeln!(stderr, "{style}{label}{style:#}{}", &line[label.len()..]);
    }
}

pub fn has_colour() -> bool {
    AutoStream::choice(&io::stdout()) != ColorChoice::Never
}

pub fn heading(text: &str) -> String {
    let style = if has_colour() { Style::new().bold() } else { Style::new() };
    format!("{style}{text}{style:#}")
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

/// Returns the line that the person types, or `None` at the end of input.
pub async fn ask(question: &str) -> anyhow::Result<Option<String>> {
    write!(io::stdout(), "{question} ")?;
    io::stdout().flush()?;
    let read = || {
        let mut line = String::new();
        let read = io::stdin().lock().take(1024).read_line(&mut line)?;
        anyhow::Ok((read > 0).then(|| line.trim().to_owned()))
    };
    tokio::task::spawn_blocking(read).await?
}

/// Asks without showing what is typed.
pub async fn ask_secret(question: &str) -> anyhow::Result<String> {
    use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
    let shown = tcgetattr(io::stdin())?;
    let mut hidden = shown.clone();
    hidden.local_modes = (hidden.local_modes - LocalModes::ECHO) | LocalModes::ECHONL;
    tcsetattr(io::stdin(), OptionalActions::Now, &hidden)?;
    let typed = ask(question).await;
    tcsetattr(io::stdin(), OptionalActions::Now, &shown)?;
    typed?.filter(|it| !it.is_empty()).ok_or_else(|| anyhow::anyhow!("nothing was typed"))
}

pub async fn confirm(question: &str) -> anyhow::Result<bool> {
    let answer = ask(&format!("{question} Type yes:")).await?;
    Ok(answer.is_some_and(|answer| answer.eq_ignore_ascii_case("yes")))
}

/// Names whoever runs this command. The name comes from their environment, so it is unverified.
pub fn operator() -> Actor {
    let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok());
    let user = user.or_else(|| uzers::get_current_username()?.into_string().ok());
    let user = user.unwrap_or_else(|| format!("user {}", uzers::get_current_uid()));
    Actor::Terminal(visible(&clipped(&user, 64)))
}

pub fn indented(text: &str, spaces: usize) -> String {
    text.lines().map(|line| format!("{:spaces$}{line}", "")).collect::<Vec<_>>().join("\n")
}
