//! Picks up edits to `gateway.toml` while the gateway runs.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::sleep;

use crate::config::{Config, ConfigError, Source};
use crate::domain::Problem;
use crate::gate::Gate;
use crate::ledger::{self, Ledger};

const POLL: Duration = Duration::from_millis(250);

/// Applies each edit for as long as it runs. `started` is the configuration that the gateway's
/// connections were made from. A console that runs by itself has no gate.
pub async fn watch(ledger: Ledger, gate: Option<Arc<Gate>>, started: Config) {
    let read = || Source::read(&started.source.path).map(|source| source.text);
    let mut handled = Ok(started.source.text.clone());
    let mut previous = handled.clone();
    loop {
        sleep(POLL).await;
        let (read_at, current) = (Timestamp::now(), read());
        // A half-saved file can be valid and laxer, so apply only text that was read twice.
        if current == previous && current != handled {
            match apply(&ledger, gate.as_deref(), &started, current.clone()).await {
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

async fn apply(
    ledger: &Ledger,
    gate: Option<&Gate>,
    started: &Config,
    text: Result<String, Problem>,
) -> ledger::Result<()> {
    let loaded = text.map_err(ConfigError::from).and_then(|text| {
        let edited = Config::from_source(Source { path: started.source.path.clone(), text })?;
        let policy = started.policy_after_edit(&edited);
        gate.map_or(Ok(()), |gate| gate.lint(&policy)).map_err(|lint| edited.locate(&lint))?;
        Ok((policy, started.needs_restart(&edited)))
    });
    match loaded {
        Ok((policy, waiting)) => {
            if !waiting.is_empty() {
                let tables = waiting.join("], [");
                tracing::warn!("the changes to [{tables}] take effect only after a restart");
            }
            ledger.change_policy(Arc::new(policy), waiting).await?;
            // A rule can hide a tool, so clients may need to list the tools again.
            gate.inspect(|gate| gate.changes.send_replace(()));
            tracing::info!(digest = ledger.policy().digest, "the edited policy is in force");
            Ok(())
        }
        Err(error) => {
            tracing::error!(
                "THE EDITED CONFIGURATION IS BROKEN. The last good policy stays in force.\n{error}"
            );
            ledger.reject_policy(error.without_values()).await
        }
    }
}
