//! Starts a program with a cleared environment, in a process group that cannot outlive us.

use std::{
    collections::VecDeque,
    ffi::OsString,
    path::PathBuf,
    process::Stdio,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, anyhow};
use rustix::process::{Pid, Signal, kill_process_group};
use secrecy::SecretString;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::{Child, ChildStderr, Command},
};

use super::reader::redacted;
use crate::domain::{clipped, visible};
use crate::gate::CHILD_OUTPUT;

/// A child inherits only these variables, so that it cannot read the gateway's secrets.
const INHERITED: &[&str] = &[
    "PATH",
    "HOME",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "all_proxy",
    "no_proxy",
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];
/// This script leads the child's process group. Its input closes when the gateway ends, even by
/// `kill -9`, and it then kills the whole group.
const WATCHDOG: &str = "read -r line; kill -s KILL 0";
const MAX_LINE_BYTES: u64 = 8192;
const KEPT_LINES: usize = 6;
const EXIT_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Program {
    pub path: OsString,
    pub arguments: Vec<OsString>,
    pub folder: PathBuf,
    pub env: Vec<(String, OsString)>,
    /// The secrets among the values above, which are redacted from all that the program prints.
    pub secrets: Vec<SecretString>,
}

pub struct Process {
    pub child: Child,
    watchdog: Child,
    group: Pid,
    last_lines: Arc<Mutex<VecDeque<String>>>,
    stderr: tokio::task::JoinHandle<()>,
}

impl Program {
    pub fn spawn(&self, label: &str) -> anyhow::Result<Process> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().process_group(0);
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = watchdog.spawn().context("cannot start /bin/sh")?;
        let group = watchdog.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let group = group.context("/bin/sh ended at once")?;

        let mut command = Command::new(&self.path);
        command.args(&self.arguments).current_dir(&self.folder);
        command.process_group(group.as_raw_pid()).env_clear();
        command.envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(self.env.iter().cloned());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            let path = redacted(self.path.display().to_string(), &self.secrets);
            anyhow!("cannot start {path}: {error}; install it, or give its full path")
        })?;

        let last_lines = Arc::default();
        let secrets = self.secrets.clone();
        let stderr = child.stderr.take().context("the child has no stderr")?;
        let stderr =
            tokio::spawn(drain(stderr, label.to_owned(), secrets, Arc::clone(&last_lines)));
        Ok(Process { child, watchdog, group, last_lines, stderr })
    }
}

impl Process {
    /// Kills the group directly, since the watchdog may have been suspended along with the child.
    pub fn kill(&self) {
        let _ = kill_process_group(self.group, Signal::KILL);
    }

    /// Gives the child a moment to exit, kills its whole group, and says how it ended.
    pub async fn end(mut self) -> String {
        let status = tokio::time::timeout(EXIT_GRACE, self.child.wait()).await;
        self.kill();
        // There is nothing to do about a failure to wait.
        let _ = tokio::join!(self.watchdog.wait(), self.child.kill());
        let _ = tokio::time::timeout(EXIT_GRACE, self.stderr).await;
        let how = match status {
            Ok(Ok(status)) => format!("it ended with {status}"),
            _ => "it was stopped".to_owned(),
        };
        let mut lines = self.last_lines.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.is_empty() {
            how
        } else {
            format!("{how}{CHILD_OUTPUT}{}", lines.make_contiguous().join(" | "))
        }
    }
}

/// Logs a child's stderr and keeps its last lines. Secrets are redacted, because PayPal's server
/// prints whole failed requests with their `Authorization` header.
async fn drain(
    stderr: ChildStderr,
    label: String,
    secrets: Vec<SecretString>,
    kept: Arc<Mutex<VecDeque<String>>>,
) {
    let (mut reader, mut bytes) = (BufReader::new(stderr), Vec::new());
    let mut mid_line = false;
    while let Ok(1..) = (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes).await {
        // The rest of a long line is dropped: a secret could be cut in two where it starts.
        if !std::mem::replace(&mut mid_line, !bytes.ends_with(b"\n")) {
            let line = redacted(String::from_utf8_lossy(&bytes).trim().to_owned(), &secrets);
            let line = visible(&clipped(&line, 200));
            tracing::debug!(child = label, "{line}");
            let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
            kept.extend((!line.is_empty()).then_some(line));
            if kept.len() > KEPT_LINES {
                kept.pop_front();
            }
        }
        bytes.clear();
    }
}
