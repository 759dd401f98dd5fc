//! Finds the ledger on which to halt writes or revoke a key. That must work even if an edit has
//! broken the configuration or changed `[store]`, because running gateways carry on as they were.

use std::{fs, path::PathBuf};

use super::{Context, terminal};
use crate::config::{Config, Source};
use crate::domain::sha256;
use crate::ledger::{Ledger, LedgerError};

impl Context {
    /// A gateway notes, as it starts, which ledger its configuration has led it to.
    pub fn note_ledger_in_use(&self, config: &Config) -> anyhow::Result<()> {
        let note = self.note_of_ledger()?;
        fs::create_dir_all(note.with_file_name(""))?;
        Ok(fs::write(note, config.source.ledger_tables().text)?)
    }

    fn note_of_ledger(&self) -> anyhow::Result<PathBuf> {
        let digest = sha256(self.config.canonicalize()?.as_os_str().as_encoded_bytes());
        Ok(self.state_folder()?.join("ledgers").join(&digest["sha256:".len()..][..32]))
    }

    pub(super) async fn ledger_to_stop(&self) -> anyhow::Result<(Config, Ledger)> {
        let loaded = self.load();
        if let Some(in_use) = self.other_ledger_in_use(loaded.as_ref().ok()).await {
            terminal::warn(&format!(
                "warning: {} has changed, and a gateway still runs on {}, so that ledger is used",
                self.config.display(),
                in_use.0.location()?
            ));
            return Ok(in_use);
        }
        let broken = match loaded {
            Ok(config) => return self.open_to_stop(config),
            Err(broken) => broken,
        };
        let Ok(source) = Source::read(&self.config) else { return Err(broken.into()) };
        // A missing or empty ledger suggests that the broken file led us to one that no gateway uses.
        let (config, ledger) = match self.open_to_stop(Config::from_ledger_tables(&source)?) {
            Err(error) if matches!(error.downcast_ref(), Some(LedgerError::Missing(_))) => {
                return Err(broken.into());
            }
            opened => opened?,
        };
        if ledger.queries.head().await?.seq == 0 {
            return Err(broken.into());
        }
        terminal::warn(&format!("warning: the channels are not told, because of {broken}"));
        Ok((config, ledger))
    }

    /// The ledger that a living gateway was started on, if `[store]` no longer says the same.
    async fn other_ledger_in_use(&self, loaded: Option<&Config>) -> Option<(Config, Ledger)> {
        let text = fs::read_to_string(self.note_of_ledger().ok()?).ok()?;
        let noted = Config::from_ledger_tables(&Source { path: self.config.clone(), text }).ok()?;
        let today = loaded
            .cloned()
            .or_else(|| Config::from_ledger_tables(&Source::read(&self.config).ok()?).ok());
        if today.is_some_and(|today| today.store == noted.store) {
            return None;
        }
        let (config, ledger) = self.open_to_stop(noted).ok()?;
        ledger.queries.has_gateway_for(None).await.ok()?.then_some((config, ledger))
    }

    fn open_to_stop(&self, config: Config) -> anyhow::Result<(Config, Ledger)> {
        let ledger = self.open_ledger(&config, config.audit_key().unwrap_or_default())?;
        Ok((config, ledger))
    }
}
