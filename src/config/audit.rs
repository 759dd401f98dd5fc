//! Reads `[audit]`, which names the keys of the audit chain.

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::{Config, ConfigError, Secret};
use crate::domain::{AuditKey, CheckpointSigner, Keys, Period, Problem, Signer};

const KEY_VARIABLE: &str = "COUNTERSIGN_AUDIT_KEY";
const MIN_KEY_BYTES: usize = 16;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct AuditTable {
    /// The key of the audit chain, from `countersign keygen --audit`.
    key: Option<Secret>,
    /// The keys that it has replaced.
    former_keys: Vec<Secret>,
    /// The key that signs checkpoints, from `countersign keygen`.
    signing_key: Option<Secret>,
    /// How often the chain's head is signed and posted.
    pub checkpoint_every: Period,
}

impl Default for AuditTable {
    fn default() -> Self {
        let checkpoint_every = Period::hours(1);
        Self { key: None, former_keys: Vec::new(), signing_key: None, checkpoint_every }
    }
}

impl Config {
    pub fn audit_key(&self) -> Result<Option<AuditKey>, ConfigError> {
        match &self.audit.key {
            Some(Secret(setting)) => checked_key(self.read(&["audit", "key"], setting)?).map(Some),
            None => audit_key_from_environment(),
        }
    }

    pub fn audit_keys(&self) -> Result<Keys, ConfigError> {
        let read =
            |Secret(setting): &Secret| self.read(&["audit", "former_keys"], setting).map(AuditKey);
        let former = self.audit.former_keys.iter().map(read).collect::<Result<_, _>>()?;
        Ok(Keys { current: self.audit_key()?, former })
    }

    /// Returns `None` if there is no signing key.
    pub fn checkpoint_signer(&self) -> Result<Option<CheckpointSigner>, ConfigError> {
        let Some(Secret(setting)) = &self.audit.signing_key else { return Ok(None) };
        let signer = self.read_as(&["audit", "signing_key"], setting, Signer::from_secret_text)?;
        Ok(Some(CheckpointSigner { signer, keys: self.audit_keys()? }))
    }
}

pub fn audit_key_from_environment() -> Result<Option<AuditKey>, ConfigError> {
    let value = std::env::var(KEY_VARIABLE).ok().filter(|value| !value.trim().is_empty());
    value.map(|value| checked_key(value.trim().into())).transpose()
}

fn checked_key(key: SecretString) -> Result<AuditKey, ConfigError> {
    if key.expose_secret().len() < MIN_KEY_BYTES {
        let cause = format!(
            "the audit key is shorter than {MIN_KEY_BYTES} characters, so it could be guessed"
        );
        return Err(Problem::new(cause, "make one with `countersign keygen --audit`").into());
    }
    Ok(AuditKey(key))
}
