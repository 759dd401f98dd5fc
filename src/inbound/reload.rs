//! Picks up edits to `gateway.toml` while the gateway runs.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::{task::spawn_blocking, time::sleep};

use crate::config::{Config, ConfigError, Source};
use crate::domain::{PartKind, Policy, Problem, State};
use crate::gate::{ConfigMismatch, Directory, Gate, Monitor};
use crate::ledger::{self, Ledger};

const POLL: Duration = Duration::from_millis(250);

/// Applies each edit for as long as it runs. `started` is the configuration that the gateway's
/// connections were made from. A console that runs by itself has no gate.
pub async fn watch(ledger: Ledger, gate: Option<Arc<Gate>>, monitor: Monitor, started: Config) {
    let started = Arc::new(started);
    monitor.report(PartKind::Configuration, "", Ok(()));
    let read = || Source::read(&started.source.path).map(|source| source.text);
    let mut handled = Ok(started.source.text.clone());
    let mut previous = handled.clone();
    loop {
        sleep(POLL).await;
        let (read_at, current) = (Timestamp::now(), read());
        // A half-saved file can be valid and laxer, so apply only text that was read twice.
        if current == previous && current != handled {
            let (text, for_gate, started) = (current.clone(), gate.clone(), started.clone());
            // Calls go on while a long policy is checked against many tools.
            let Ok(loaded) =
                spawn_blocking(move || load(text, for_gate.as_deref(), &started)).await
            else {
                return;
            };
            match apply(loaded, &ledger, gate.as_deref(), &monitor).await {
                Ok(()) => handled = current.clone(),
                Err(error) => tracing::error!("cannot record the change of policy yet: {error}"),
            }
        }
        if let Some(gate) = gate.as_ref().filter(|_| current == handled) {
            gate.policy_checked.send_replace(Some(read_at));
        }
        previous = current;
    }
}

struct Edit {
    policy: Arc<Policy>,
    directory: Option<Directory>,
    /// The tables whose changes need a restart.
    waiting: Vec<&'static str>,
}

fn load(
    text: Result<String, Problem>,
    gate: Option<&Gate>,
    started: &Config,
) -> Result<Edit, ConfigError> {
    let edited = Config::from_source(Source { path: started.source.path.clone(), text: text? })?;
    let policy = Arc::new(started.policy_after_edit(&edited));
    let directory = gate.map(|gate| Directory::build(&gate.upstreams, policy.clone()));
    if let Some(ConfigMismatch::Rule(lint)) = directory.as_ref().and_then(|it| it.mismatch.as_ref())
    {
        return Err(edited.locate(lint));
    }
    Ok(Edit { policy, directory, waiting: started.needs_restart(&edited) })
}

async fn apply(
    loaded: Result<Edit, ConfigError>,
    ledger: &Ledger,
    gate: Option<&Gate>,
    monitor: &Monitor,
) -> ledger::Result<()> {
    let Edit { policy, directory, waiting } = match loaded {
        Ok(edit) => edit,
        Err(error) => {
            tracing::error!(
                "THE EDITED CONFIGURATION IS BROKEN. The last good policy stays in force.\n{error}"
            );
            let told = error.without_values();
            let cause = format!(
                "an edit did not load, so the last good policy stays in force: {}",
                told.replace("\nhelp: ", "; ")
            );
            monitor.report(
                PartKind::Configuration,
                "",
                Err(Problem::new(cause, "`countersign check` shows the fault")),
            );
            return ledger.reject_policy(told).await;
        }
    };
    let restart = (!waiting.is_empty()).then(|| {
        let cause =
            format!("the changes to [{}] take effect only after a restart", waiting.join("], ["));
        tracing::warn!("{cause}");
        Problem::new(cause, "restart the gateway")
    });
    gate.zip(directory).into_iter().for_each(|(gate, directory)| gate.use_directory(directory));
    ledger.change_policy(policy, waiting).await?;
    monitor.set(
        PartKind::Configuration,
        "",
        if restart.is_some() { State::Warning } else { State::Ok },
        restart,
    );
    // A rule can hide a tool, so clients may need to list the tools again.
    gate.inspect(|gate| gate.changes.send_replace(()));
    tracing::info!(digest = ledger.policy().digest, "the edited policy is in force");
    Ok(())
}
